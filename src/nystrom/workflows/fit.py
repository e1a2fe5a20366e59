"""A fit from a config: reading the data, calling ``fitting.fit``, and recording the run."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from nystrom.core.checkpoints import BEST, KEY
from nystrom.core.clock import time_limit
from nystrom.core.errors import InputError
from nystrom.core.messages import notice
from nystrom.core.signals import interruptible
from nystrom.core.spec import describe
from nystrom.data.codes import note_codes
from nystrom.data.leaks import note_leaks
from nystrom.data.split_checks import note_imbalance
from nystrom.examples import Examples
from nystrom.fitting import fit as fitting
from nystrom.fitting.data import SplitData
from nystrom.fitting.feed import Feed
from nystrom.model.unusual import report_outlying_cells
from nystrom.tasks import Scores
from nystrom.tracking.model import log_model
from nystrom.tracking.records import head_sizes, library_versions, log_config, log_dataset, log_summary
from nystrom.tracking.store import Run, Store
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, flatten, with_value
from nystrom.workflows.configs.checks import FREE_ON_RESUME, refuse_changes
from nystrom.workflows.configs.files import shipped_folder
from nystrom.workflows.epochs import TrainerEpochs
from nystrom.workflows.setup import Outcome, Prepared, data_path, prepare, read_for_fit, run_name

if TYPE_CHECKING:
    from lightning import Callback

    from nystrom.training import DataModule

OpenRun = Callable[[], AbstractContextManager[Run | None]]


def fit(config: Config, saved: LoadedCheckpoint | None = None, *, allow_import: Sequence[str] = ()) -> Outcome:
    """Do what ``nystrom fit`` does: fit a model under a Trainer in a new run, or resume ``saved`` in its own."""
    module, data, resolved = prepare(config, saved, allow_import)
    if saved:
        refuse_changes(saved.config, resolved, ["seed_everything", "data"], FREE_ON_RESUME)
        if saved.content[KEY].get("data_signature") not in (None, data.read(module.network.schema).signature()):
            raise InputError(
                f"{data.path or data.name} is not the training data that the checkpoint was fitted on. "
                "Give that data, or start a new fit without --ckpt_path."
            )
    return fit_prepared((module, data, resolved), saved=saved, datamodule=data, allow_import=allow_import)


def fit_prepared(
    prepared: Prepared,
    *,
    saved: LoadedCheckpoint | None = None,
    datamodule: DataModule | None = None,
    open_run: OpenRun | None = None,
    trial: bool = False,
    bars: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_import: Sequence[str] = (),
) -> Outcome:
    """Fit a model, and record it in any run.

    Args:
        open_run: Gives a context with the run to log to, or with None. Left out, a run in the store.
        trial: Only the scores are wanted. Such a fit costs little beyond its maths, and saves nothing.
    """
    settings, data, config = prepared
    started = time.perf_counter()
    read_for_fit(data)
    data.rows("train")
    if not saved:
        settings.check_preset(data)
    if trial:
        settings.assess = False
        settings.refit = settings.refit and data.is_fold
    elif data.has_labels:
        note_leaks(data.dataset)
        note_codes(data.dataset, data.choices.kinds)
        if not (settings.class_weight or settings.metric):
            note_imbalance(data.dataset, data.selections["train"])
    if config["model"]["head"] is None and not saved:
        config = with_value(config, "model.head", describe(settings.usual_head(data)))
    epochs = TrainerEpochs(settings, config["trainer"], allow_import, callbacks, bars and not trial, datamodule)

    # Only rank 0 has a run. The others go through the same steps, and write nothing.
    opener = (open_run or (lambda: _open_run(data, saved))) if epochs.is_main else nullcontext
    with interruptible(), opener() as run:
        run_id = run.id if run else None
        if run:
            run.log_params({**flatten(config), **library_versions()})
        if run and not trial:
            run.expect_checkpoints(data.selections)
        began = time.perf_counter()
        network = settings.network if saved else settings.blank_copy(data, settings.shared_backbone)  # type: ignore[attr-defined]
        metric = settings.headline_for(network.task)
        feed = data.serve(epochs.encoder_for(network), settings.class_weight)

        epochs.tracked = run
        epochs.resumed = saved.path if saved else None
        if feed.encoder.world.broadcast(run is not None) and not trial:
            epochs.folder = run.folder if run else Path()
        epochs.provenance = {
            "config": config,
            "data_path": data_path(data),
            "data_signature": data.signature(),
            "project": str(Path.cwd()),
            "run_id": run_id,
        }
        # The limits count from the start of reading.
        with time_limit(min(settings.time_limit or math.inf, epochs.max_seconds) - (time.perf_counter() - started)):
            fitting.fit(settings, feed, data, epochs, resume=saved is not None)
        epochs.save()

        scores = feed.score("val") if "val" in feed.inputs else None
        estimate = network.evidence.estimate(network.task, metric) if settings.assess else None
        metrics = {**epochs.losses, **(scores.named("val") if scores else {}), **head_sizes(network.head)}
        metrics |= {"fit/seconds": time.perf_counter() - began, "train/samples": len(feed.inputs["train"])}
        metrics |= estimate.named("estimate") if estimate else {}
        # Encoding takes every rank.
        features = feed.encoder.encode(feed.inputs["train"])
        if run:
            run.log_metrics((epochs.done + 1, metrics))
            run.log_params({"backbone": type(network.backbone).__name__, "task": network.task.name})
        if run and not trial:
            log_summary(run, network.head, estimate.describe(network.task) if estimate else None)
            _record_model(run, feed, data, config, features, scores)
        if epochs.is_main and not trial:
            report_outlying_cells(network, feed.inputs["train"])
    checkpoint = run.folder / BEST if run and not trial else None
    return Outcome(feed, data, metrics, run_id, checkpoint, epochs.is_main, estimate, epochs.provenance)


def _open_run(data: SplitData, saved: LoadedCheckpoint | None) -> Run:
    """Return the run of the checkpoint that is resumed, or else a new one."""
    store = Store()
    if earlier := saved and store.find_run(saved.run_id):
        notice(f"Resuming run {earlier.id}.")
        return earlier.resume()
    return store.start_fit(run_name(data))


def _record_model(
    run: Run, feed: Feed, data: SplitData, config: Config, features: Examples, scores: Scores | None
) -> None:
    """Add the data set, the config, the pictures and the MLflow model to a run that holds the best checkpoint."""
    # Matplotlib is slow to import, and trials draw nothing.
    from nystrom.reports.run import draw_confusion, draw_landmarks

    rows = {name: len(each.index) for name, each in data.selections.items()}
    log_dataset(run, data.path or data.name or "", data.signature(), rows)
    log_config(run, config)
    if scores:
        draw_confusion(run.folder, "val", scores, feed.network.task)
    draw_landmarks(run.folder, feed.network, feed.inputs["train"], features)
    log_model(run, feed.network.schema, shipped_folder())
