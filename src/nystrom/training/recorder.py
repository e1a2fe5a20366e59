"""What a fit leaves in MLflow."""

import importlib.metadata
import platform
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from typing import Any

import torch
import yaml
from lightning import Callback, Trainer

from nystrom import __version__
from nystrom.core.examples import Examples
from nystrom.core.files import replacing
from nystrom.core.secrets import redact
from nystrom.features import Nystrom, PseudoLandmarks
from nystrom.inference import stored_numbers
from nystrom.training.config import Config, flatten
from nystrom.training.keeper import Keeper
from nystrom.training.module import KernelModule
from nystrom.training.store import Run

FLUSH_SECONDS = 5

OpenRun = Callable[[], AbstractContextManager[Run | None]]


@cache
def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("torch", "lightning", "mlflow", "numpy", "numba")}
    versions = {"nystrom": __version__, "python": platform.python_version(), **libraries}
    return {f"version.{name}": version for name, version in versions.items()}


def sizes(module: KernelModule) -> dict[str, float]:
    """Return the head's size as the first paper counts it, and as all the numbers that prediction needs."""
    head = module.network.head
    return {
        "head/trained_parameters": sum(parameter.numel() for parameter in head.parameters()),
        "head/stored_numbers": stored_numbers(head),
    }


class Recorder(Callback):
    """Opens the run on rank 0, once the ranks are known, and logs to it.

    Args:
        open_run: Gives the run, or None to log nothing. ``endings`` leaves its context when the fit ends.
        keeper: Is told where checkpoints go, if ``saves``.
    """

    def __init__(self, open_run: OpenRun, endings: ExitStack, keeper: Keeper, saves: bool) -> None:
        self.open_run, self.endings, self.keeper, self.saves = open_run, endings, keeper, saves
        self.run: Run | None = None
        self._pending: list[tuple[int, dict[str, float]]] = []
        self._flushed = time.monotonic()

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if trainer.is_global_zero:
            self.run = self.endings.enter_context(self.open_run())
        if self.run:
            self.run.log_params({**flatten(module.notes["config"]), **_versions()})
            if self.saves:
                self.run.expect_checkpoints()
        run_id, folder = trainer.strategy.broadcast((self.run.id, self.run.folder) if self.run else (None, None))
        module.notes["run_id"] = run_id
        self.keeper.folder = folder if self.saves else None

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if module.results and trainer.ckpt_path is None:
            self._pending.append((0, dict(module.results)))

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        if "train/loss" in module.results:
            self._pending.append((trainer.current_epoch, dict(module.results)))
        if time.monotonic() > self._flushed + FLUSH_SECONDS:
            self._flush()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self._pending.append((trainer.current_epoch, dict(module.results)))

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if not isinstance(exception, Exception):
            self._flush()

    def _flush(self) -> None:
        if self.run and self._pending:
            self.run.log_metrics(*self._pending)
        self._pending, self._flushed = [], time.monotonic()

    def conclude(self, trainer: Trainer, module: KernelModule, config: Config) -> None:
        """Log the model that was kept, one step after the last epoch. All ranks must call it."""
        train = module.data.examples("train", module.encoder, encoded=True)
        if self.run is None:
            return
        self._pending.append((trainer.current_epoch + 1, module.results))
        self._flush()
        self.run.log_params({"backbone": type(module.network.backbone).__name__, "task": module.network.schema.task})
        if self.saves:
            record_model(self.run, module, config, train)


def record_model(run: Run, module: KernelModule, config: Config, train: Examples) -> None:
    """Add the config, the pictures and the MLflow model to a run that holds the module's best checkpoint."""
    from nystrom.training.serving import log_model

    with replacing(run.folder / "config.yaml") as draft:
        draft.write_text(redact(yaml.safe_dump(config, sort_keys=False, allow_unicode=True)), encoding="utf-8")
    record_confusion(run, module, "val")
    _record_landmarks(run, module, train)
    log_model(run)


def record_confusion(run: Run, module: KernelModule, split: str) -> None:
    """Add a split's confusion matrix, if the module has measured one."""
    from nystrom.training.pictures import confusion_figure, save_figure

    if split in module.confusions:
        title = f"{split}: {module.results[f'{split}/accuracy']:.2%} right"
        figure = confusion_figure(module.confusions[split], module.network.classes, title)
        save_figure(figure, run.folder / f"confusion_{split}.png")


def _record_landmarks(run: Run, module: KernelModule, train: Examples) -> None:
    from nystrom.training.pictures import contact_sheet, landmark_map, save_figure

    network = module.network
    maps = [part for part in network.head.modules() if isinstance(part, Nystrom | PseudoLandmarks)]
    points = [part.points.detach().flatten(1) for part in maps if part.points[0].numel() == train.width]
    if network.schema.image and (anchored := network.anchored_maps()):
        rows = anchored[0].rows.cpu()
        names = dict(zip(train.rows.tolist(), train.require_targets().tolist(), strict=True))
        captions = [
            "unlabelled"
            if row not in names
            else str(network.classes[names[row]] if network.classes else names[row])[:20]
            for row in rows[:64].tolist()
        ]
        images = module.data.examples("train", module.encoder, encoded=False).read(rows[:64])
        figure = contact_sheet(images, captions, f"{len(images)} of {len(rows):,} landmarks")
    elif points and len(train) > 1:
        sample = train.at_most(1000)
        figure = landmark_map(sample.read(sample.rows), sample.labels, torch.cat(points))
    else:
        return
    save_figure(figure, run.folder / "landmarks.png")
