"""Fitting from a config: what ``fit``, ``tune`` and ``compare`` all call."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from lightning import Callback

from nystrom.backbones import Backbone
from nystrom.core.checkpoints import BEST, KEY
from nystrom.core.errors import InputError
from nystrom.core.signals import interruptible
from nystrom.core.spec import describe
from nystrom.data.split_checks import note_imbalance
from nystrom.examples import Examples
from nystrom.model.unusual import report_wild_cells
from nystrom.tasks import Scores
from nystrom.tracking.callback import MlflowCallback
from nystrom.tracking.model import log_model
from nystrom.tracking.records import head_sizes, library_versions, log_config
from nystrom.tracking.run import Run
from nystrom.tracking.store import Store
from nystrom.training import DataModule, KernelModule
from nystrom.training.callbacks.best_model import BestModelCallback
from nystrom.training.callbacks.checkpoints import CheckpointCallback
from nystrom.training.callbacks.epochs import EarlyStoppingCallback, UsualEpochsCallback
from nystrom.training.callbacks.scores import LatestScores
from nystrom.training.callbacks.signals import StopAfterStepCallback
from nystrom.training.checkpoint_io import AtomicCheckpoints
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, flatten, with_value
from nystrom.workflows.configs.checks import FREE_ON_RESUME, refuse_changes
from nystrom.workflows.configs.files import shipped_folder
from nystrom.workflows.setup import Outcome, data_path, prepare, read_for_fit, run_name
from nystrom.workflows.trainers import make_trainer

log = logging.getLogger("nystrom")

OpenRun = Callable[[], AbstractContextManager[Run | None]]


def fit(
    config: Config,
    saved: LoadedCheckpoint | None = None,
    *,
    data: DataModule | None = None,
    backbone: Backbone | None = None,
    open_run: OpenRun | None = None,
    saves: bool = True,
    callbacks: Sequence[Callback] = (),
    allow_import: Sequence[str] = (),
) -> Outcome:
    """Fit a model, or resume ``saved`` in its own run.

    Args:
        data: Stands in for the config's data module, so that many fits read and encode once.
        backbone: Stands in for the config's backbone, so that many fits fetch its weights once.
        open_run: Gives a context with the run to log to. Left out, a new run in the store.
        saves: Write checkpoints and pictures, and show progress. Without it a fit costs little beyond its maths.
    """
    module, own_data, resolved = prepare(config, saved, allow_import)
    data = data or own_data
    if backbone:
        module.parts = backbone, module.parts[1]
    if saved:
        _check_resumable(saved, resolved, data, module)
    read_for_fit(data)
    if saves and not module.class_weight and "train" in data.selections:
        note_imbalance(data.dataset, data.selections["train"])
    module.refit &= saves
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
        run_id, folder = (run.id, run.folder) if run else (None, Path())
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
        if saves:
            trainer.save_checkpoint(folder / BEST, weights_only=True)

        metrics = {name: value for split, each in latest.scores.items() for name, value in each.named(split).items()}
        metrics |= {**head_sizes(module.network.head), "fit/seconds": time.perf_counter() - began}
        metrics["train/samples"] = len(module.feed.inputs["train"])
        # Encoding takes every rank.
        features = module.feed.encoder.encode(module.feed.inputs["train"])
        if run:
            run.log_metrics((trainer.current_epoch + 1, metrics))
            run.log_params({"backbone": type(module.network.backbone).__name__, "task": module.network.task.name})
        if run and saves:
            report_wild_cells(module.network, module.feed.inputs["train"])
            _record_model(run, module, resolved, features, latest.scores.get("val"))
    return Outcome(module, metrics, run_id, folder / BEST if run and saves else None, trainer.is_global_zero)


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
