"""Fitting, scoring and predicting from a config: what the commands, the sweeps and the comparisons all call."""

import logging
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, seed_everything

from nystrom.backbones import Backbone
from nystrom.core.checkpoints import KEY, read_checkpoint
from nystrom.core.errors import InputError
from nystrom.core.signals import interruptible
from nystrom.core.spec import arguments, construct
from nystrom.network import restore_network
from nystrom.training.config import Config, flatten, spelt_out, with_value
from nystrom.training.datamodule import DataModule
from nystrom.training.keeper import Keeper
from nystrom.training.module import KernelModule
from nystrom.training.recorder import OpenRun, Recorder, record_confusion, sizes
from nystrom.training.store import BEST, Run, Store, resolve_checkpoint
from nystrom.training.trainers import make_trainer

log = logging.getLogger("nystrom")

#: The data settings that may change when a run is resumed.
FREE_ON_RESUME = ("path", "root", "batch_size", "num_workers")


@dataclass(frozen=True)
class Outcome:
    """What a command did. ``main`` is false on the ranks that should stay silent."""

    module: KernelModule
    metrics: dict[str, float]
    run_id: str | None
    checkpoint: Path | None
    main: bool = True


@dataclass(frozen=True)
class Saved:
    """A checkpoint file and its content."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def find(cls, reference: str, *, resume: bool = False) -> "Saved":
        """Read a file, or the checkpoint of a run id or of "latest"."""
        path = resolve_checkpoint(reference, resume=resume).absolute()
        return cls(path, read_checkpoint(path))

    @property
    def run_id(self) -> str | None:
        return self.content[KEY].get("run_id")

    @property
    def config(self) -> Config:
        """The config of its fit, with the data's path as it is valid from here."""
        about = self.content[KEY]
        config = about.get("config") or {"model": {"backbone": about["backbone"], "head": about["head"]}}
        place = about.get("data_path")
        config = {"data": {}, "trainer": {}, **config}
        return with_value(config, "data.path", place) if place and Path(place).exists() else config


def prepare(
    config: Config, saved: Saved | None = None, allow_import: Sequence[str] = ()
) -> tuple[KernelModule, DataModule]:
    """Seed everything and build both modules, without reading data. The resolved config goes into the notes."""
    seed = config.get("seed_everything", 0)
    if isinstance(seed, bool):
        # Ranks that Lightning starts inherit the variable, and so agree on the draw.
        seed = int(os.environ.get("PL_GLOBAL_SEED") or secrets.randbelow(2**31))
    if not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise InputError(f"seed_everything is {seed!r}. Give a whole number from 0 to {2**32 - 1}.")
    seed_everything(seed, verbose=False)
    earlier = flatten(config).get("model.backbone.checkpoint")
    if earlier and saved is None:
        config = with_value(config, "model.backbone.checkpoint", str(resolve_checkpoint(str(earlier))))
    module: KernelModule = construct(KernelModule, config.get("model", {}), allow_import)
    data: DataModule = construct(DataModule, config.get("data", {}))
    trainer = {key: value for key, value in config.get("trainer", {}).items() if value is not None}
    resolved = {"seed_everything": seed, "model": arguments(module), "data": arguments(data), "trainer": trainer}
    module.notes = {"config": resolved, "data_path": data.path and str(Path(data.path).absolute())}
    if saved:
        _refuse_changes(saved.config, resolved, ["model"])
        module.network = restore_network(saved.content, allow_import)
    return module, data


def _refuse_changes(stored: Config, resolved: Config, kept: Sequence[str], free: Sequence[str] = ()) -> None:
    """Refuse a change at or below the ``kept`` keys, but for the ``free`` data settings."""
    now = flatten(resolved)
    for key, before in flatten(spelt_out(stored)).items():
        matters = any(f"{key}.".startswith(f"{prefix}.") for prefix in kept) and key.removeprefix("data.") not in free
        if matters and now.get(key, "null") != before:
            raise InputError(
                f"{key} is {now.get(key, 'null')}, but the checkpoint was fitted with {before}. "
                "Leave the setting out, or start a new fit without --ckpt_path."
            )


def run_name(data: DataModule) -> str:
    """Name a run after its data."""
    return Path(data.path).absolute().name if data.path else str(data.name)


def fit(
    config: Config,
    saved: Saved | None = None,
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
    module, own_data = prepare(config, saved, allow_import)
    resolved = module.notes["config"]
    if backbone:
        module.parts = backbone, module.parts[1]
    if saved:
        _refuse_changes(saved.config, resolved, ["seed_everything", "data"], FREE_ON_RESUME)
    data = (data or own_data).read(module.network.schema if saved else None)
    if saved and saved.content[KEY].get("data_signature") not in (None, data.signature()):
        raise InputError(
            f"{data.path or data.name} is not the training data that the checkpoint was fitted on. "
            "Give that data, or start a new fit without --ckpt_path."
        )

    def open_own_run() -> Run:
        store = Store()
        earlier = store.find_run(saved.run_id) if saved else None
        if earlier:
            log.info("Resuming run %s.", earlier.id)
        return earlier.reopen() if earlier else store.start_run(run_name(data))

    settings = resolved["trainer"]
    keeper = Keeper(choose_epochs="max_epochs" not in settings and settings.get("max_steps", -1) == -1)
    if keeper.choose_epochs:
        settings = {**settings, "max_epochs": -1}
    with interruptible(), ExitStack() as endings:
        recorder = Recorder(open_run or open_own_run, endings, keeper, saves)
        stopwatch = _Stopwatch()
        trainer = make_trainer(settings, [keeper, recorder, stopwatch, *callbacks], allow_import, bars=saves)
        trainer.fit(module, datamodule=data, ckpt_path=saved.path if saved else None)
        module.results |= {**sizes(module), "fit/seconds": time.perf_counter() - stopwatch.began}
        module.results["train/samples"] = len(data.selections["train"].index)
        recorder.conclude(trainer, module, resolved)
    best = keeper.folder and keeper.folder / BEST
    return Outcome(module, dict(module.results), module.notes["run_id"], best, trainer.is_global_zero)


class _Stopwatch(Callback):
    """Starts once the run is open, just before the module's own setup."""

    def setup(self, *_: Any, **__: Any) -> None:
        self.began = time.perf_counter()


def evaluate(config: Config, saved: Saved, split: str, *, whole: bool, allow_import: Sequence[str] = ()) -> Outcome:
    """Score a checkpoint on "val" or "test", and add the result to its run.

    Args:
        whole: The data was named for this purpose, so if it has no splits, score all of it.
    """
    if whole:
        config = {**config, "data": {**config["data"], "shots": None, "rest_unlabeled": False}}
    module, data = prepare(config, saved, allow_import)
    data.read(module.network.schema)
    about = saved.content[KEY]
    same_path = module.notes["data_path"] == about.get("data_path")
    trained_on = data.signature() == about["data_signature"] if "data_signature" in about else same_path
    if trained_on and split == "val" and "val" not in data.dataset.splits:
        # Another draw would validate on training rows.
        _refuse_changes(saved.config, module.notes["config"], ["seed_everything", "data.seed", "data.val_fraction"])
    if whole and data.dataset.splits.keys() <= {"train", "unlabeled"} and not (trained_on and split == "val"):
        data.score_all(split)
        if trained_on:
            log.info("These are the rows that the model was fitted on, so the scores flatter it.")
    data.rows(split)
    with interruptible():
        trainer = make_trainer(config["trainer"], allow_import=allow_import)
        (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
    if not trainer.is_global_zero:
        return Outcome(module, module.results, saved.run_id, saved.path, main=False)
    store = Store()
    with ExitStack() as endings:
        run = store.find_run(saved.run_id) or endings.enter_context(store.start_run(run_name(data)))
        run.log_metrics((saved.content.get("epoch", 0) + 1, module.results))
        run.tag({f"{split}.data": data.path or data.name, f"{split}.checkpoint": saved.path.name})
        record_confusion(run, module, split)
        run.publish()
    return Outcome(module, module.results, run.id, saved.path)


def predict(config: Config, saved: Saved, allow_import: Sequence[str] = ()) -> list[tuple[str, Any, Any]] | None:
    """Return each row's id, prediction and confidence, in input order; None on the ranks other than 0."""
    for name in {"limit_predict_batches", "fast_dev_run"} & config["trainer"].keys():
        raise InputError(f"predict writes every row, which trainer.{name} would prevent. Leave it out.")
    module, data = prepare(config, saved, allow_import)
    ids, classes = data.read_unseen(module.network.schema).ids, module.network.classes
    with interruptible():
        trainer = make_trainer(config["trainer"], allow_import=allow_import)
        mine = trainer.predict(module, datamodule=data, return_predictions=True)
        batches = [batch for share in module.encoder.world.gather(mine) for batch in share or ()]
    if not trainer.is_global_zero:
        return None
    positions, values, confidences = (torch.cat(column) for column in zip(*batches, strict=True))
    order = positions.argsort()
    if not classes:
        return [(name, " ".join(map(str, row)), "") for name, row in zip(ids, values[order].numpy(), strict=True)]
    rows = zip(ids, values[order].tolist(), confidences[order].tolist(), strict=True)
    return [(name, classes[index], f"{confidence:.6f}") for name, index, confidence in rows]
