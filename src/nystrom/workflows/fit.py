"""Fitting from a config: what ``fit``, ``tune`` and ``compare`` all call."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from lightning import Callback

from nystrom.backbones import Backbone
from nystrom.core.checkpoints import BEST, KEY
from nystrom.core.errors import InputError
from nystrom.core.signals import interruptible
from nystrom.core.spec import describe
from nystrom.data.leaks import note_leaks
from nystrom.data.split_checks import note_imbalance
from nystrom.data.tables.table import Table
from nystrom.examples import Examples
from nystrom.model.unusual import report_wild_cells
from nystrom.tasks import Scores
from nystrom.tracking.callback import MlflowCallback, log_data_and_summary
from nystrom.tracking.model import log_model
from nystrom.tracking.records import head_sizes, library_versions, log_config
from nystrom.tracking.store import Run, Store
from nystrom.training import DataModule, KernelModule
from nystrom.training.callbacks.best_model import BestModelCallback
from nystrom.training.callbacks.checkpoints import CheckpointCallback
from nystrom.training.callbacks.epochs import EarlyStoppingCallback, UsualEpochsCallback
from nystrom.training.callbacks.scores import LatestScores
from nystrom.training.callbacks.signals import StopAfterStepCallback
from nystrom.training.checkpoint_io import AtomicCheckpoints
from nystrom.workflows.checkpoints import ACTING, LoadedCheckpoint
from nystrom.workflows.configs import Config, flatten, with_value
from nystrom.workflows.configs.checks import FREE_ON_RESUME, refuse_changes
from nystrom.workflows.configs.files import shipped_folder
from nystrom.workflows.estimating import assess_fit
from nystrom.workflows.setup import Outcome, data_path, prepare, read_for_fit, run_name
from nystrom.workflows.trainers import make_trainer

log = logging.getLogger("nystrom")

OpenRun = Callable[[], AbstractContextManager[Run | None]]


def fit(
    config: Config,
    saved: LoadedCheckpoint | None = None,
    *,
    data: DataModule | None = None,
    frame: Table | None = None,
    backbone: Backbone | None = None,
    open_run: OpenRun | None = None,
    saves: bool = True,
    folder: Path | None = None,
    callbacks: Sequence[Callback] = (),
    allow_import: Sequence[str] = (),
) -> Outcome:
    """Fit a model, or resume ``saved`` in its own run.

    Args:
        data: Stands in for the config's data module, so that many fits read and encode once.
        frame: Stands in for the file that the config names.
        backbone: Stands in for the config's backbone, so that many fits fetch its weights once.
        open_run: Gives a context with the run to log to. Left out, a new run in the store.
        saves: Write checkpoints and pictures, and show progress. Without it a fit costs little beyond its maths.
        folder: Where the checkpoints go if there is no run.
    """
    module, own_data, resolved = prepare(config, saved, allow_import)
    data, own_data.frame = data or own_data, frame
    if backbone:
        module.parts = backbone, module.parts[1]
    if saved:
        _check_resumable(saved, resolved, data, module)
    read_for_fit(data)
    if saves and "train" in data.selections:
        note_leaks(data.dataset)
        if not (module.class_weight or module.metric):
            note_imbalance(data.dataset, data.selections["train"])
    # The module would assess itself on the validation rows alone, where folds may be needed.
    assesses, module.assess, module.refit = module.assess and saves, False, module.refit and (saves or data.is_fold)
    if resolved["model"]["head"] is None and not saved:
        resolved = with_value(resolved, "model.head", describe(module.usual_head(data)))

    settings, latest = resolved["trainer"], LatestScores()
    usual_epochs = "max_epochs" not in settings and settings.get("max_steps", -1) == -1
    if usual_epochs:
        settings, callbacks = {**settings, "max_epochs": -1}, [UsualEpochsCallback(), *callbacks]
    trainer = make_trainer(settings, [latest, *callbacks], allow_import, bars=saves)

    # Only rank 0 has a run. The others go through the same steps, and write nothing.
    opener = (open_run or (lambda: _open_run(data, saved))) if trainer.is_global_zero else nullcontext
    with interruptible(), opener() as run:
        run_id, folder = (run.id, run.folder) if run else (None, folder or Path())
        if run:
            run.log_params({**flatten(resolved), **library_versions()})
        if run and saves:
            run.expect_checkpoints(data.selections)
        provenance = {
            "config": resolved,
            "data_path": data_path(own_data),
            "project": str(Path.cwd()),
            "run_id": run_id,
        }
        trainer.strategy.checkpoint_io = AtomicCheckpoints(provenance)
        trainer.callbacks[:0] = _own_callbacks(run, folder if saves else None)  # type: ignore[attr-defined]

        began = time.perf_counter()
        trainer.fit(module, datamodule=data, ckpt_path=saved.path if saved else None)
        module.prepare_to_score()
        if "val" in data.selections:
            latest.scores["val"] = module.score("val")
        if assesses and data.needs_folds:
            # The folds take longer than the fit did, and stopping them must not lose it.
            trainer.save_checkpoint(folder / BEST, weights_only=True)
        estimate = assess_fit(module, partial(_fit_fold, resolved, module, allow_import)) if assesses else None
        if saves:
            trainer.save_checkpoint(folder / BEST, weights_only=True)

        metrics = {name: value for split, each in latest.scores.items() for name, value in each.named(split).items()}
        metrics |= {**head_sizes(module.network.head), "fit/seconds": time.perf_counter() - began}
        metrics["train/samples"] = len(module.feed.inputs["train"])
        metrics |= estimate.named("estimate") if estimate else {}
        # Encoding takes every rank.
        features = module.feed.encoder.encode(module.feed.inputs["train"])
        if run:
            run.log_metrics((trainer.current_epoch + 1, metrics))
            run.log_params({"backbone": type(module.network.backbone).__name__, "task": module.network.task.name})
        if run and saves:
            log_data_and_summary(run, module.network, data, estimate)
            _record_model(run, module, resolved, features, latest.scores.get("val"))
        if saves and trainer.is_global_zero:
            report_wild_cells(module.network, module.feed.inputs["train"])
    checkpoint = folder / BEST if saves and trainer.is_global_zero else None
    return Outcome(module, metrics, run_id, checkpoint, trainer.is_global_zero, estimate)


def _fit_fold(config: Config, whole: KernelModule, allow_import: Sequence[str], fold: DataModule) -> KernelModule:
    """Fit a fold as ``whole`` was fitted, but without the user's loggers and callbacks, which are about that fit."""
    settings = {key: value for key, value in config["trainer"].items() if key not in (*ACTING, "enable_progress_bar")}
    backbone = whole.network.backbone
    options: dict[str, Any] = {"backbone": backbone if backbone.untouched else None, "allow_import": allow_import}
    return fit({**config, "trainer": settings}, data=fold, open_run=nullcontext, saves=False, **options).module


def _check_resumable(saved: LoadedCheckpoint, config: Config, data: DataModule, module: KernelModule) -> None:
    refuse_changes(saved.config, config, ["seed_everything", "data"], FREE_ON_RESUME)
    if saved.content[KEY].get("data_signature") not in (None, data.read(module.network.schema).signature()):
        raise InputError(
            f"{data.path or data.name} is not the training data that the checkpoint was fitted on. "
            "Give that data, or start a new fit without --ckpt_path."
        )


def _open_run(data: DataModule, saved: LoadedCheckpoint | None) -> Run:
    """Return the run of the checkpoint that is resumed, or else a new one."""
    store = Store()
    if earlier := saved and store.find_run(saved.run_id):
        log.info("Resuming run %s.", earlier.id)
        return earlier.resume()
    return store.start_fit(run_name(data))


def _own_callbacks(run: Run | None, folder: Path | None) -> list[Callback]:
    """Return the callbacks of every fit. Checkpoints go to ``folder``, if there is one."""
    best = BestModelCallback()
    checkpoints = CheckpointCallback(folder, best) if folder else None
    stopping = EarlyStoppingCallback(best), StopAfterStepCallback(checkpoints)
    # A signal that comes as training ends is raised only after the last checkpoint, so stopping comes last.
    return [each for each in (best, checkpoints, run and MlflowCallback(run), *stopping) if each]


def _record_model(run: Run, module: KernelModule, config: Config, features: Examples, scores: Scores | None) -> None:
    """Add the config, the pictures and the MLflow model to a run that holds the module's best checkpoint."""
    # Matplotlib is slow to import, and trials draw nothing.
    from nystrom.reports.run import draw_confusion, draw_landmarks

    log_config(run, config)
    if scores:
        draw_confusion(run.folder, "val", scores, module.network.task)
    draw_landmarks(run.folder, module.network, module.feed.inputs["train"], features)
    log_model(run, shipped_folder())
