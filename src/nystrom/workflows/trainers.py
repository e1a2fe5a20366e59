"""A Lightning Trainer from a config, with the defaults that are right for this package."""

import inspect
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.plugins.environments import ClusterEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.nn.parallel import DistributedDataParallel

from nystrom.core.errors import InputError, check_count
from nystrom.core.spec import build
from nystrom.tracking.callback import MlflowCallback
from nystrom.tracking.store import Run
from nystrom.training.callbacks.best_model import BestModelCallback, EarlyStoppingCallback
from nystrom.training.callbacks.checkpoints import CheckpointCallback
from nystrom.training.callbacks.ranks import SameModelCallback
from nystrom.training.callbacks.signals import StopAfterStepCallback, StopAtOnceCallback
from nystrom.training.checkpoint_io import AtomicCheckpoints
from nystrom.workflows.configs.checks import LIGHTNING_PARTS

DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "logger": False}


def make_trainer(
    settings: dict[str, Any], callbacks: Sequence[Callback] = (), allow_import: Sequence[str] = (), *, bars: bool = True
) -> Trainer:
    """Return the Trainer for the config's ``trainer`` section, with ``callbacks`` before the user's own."""
    given = {
        key: build(value, [*allow_import, *LIGHTNING_PARTS]) for key, value in settings.items() if value is not None
    }
    options = {**DEFAULTS, **given, "inference_mode": False}
    check_count("trainer.accumulate_grad_batches", options.get("accumulate_grad_batches"))
    if options.get("accelerator", "auto") == "auto":
        # Apple's GPUs have no float64, so solves would run on the CPU anyway. They are used only when asked for.
        options["accelerator"] = "cuda" if uses_cuda(options) else "cpu"
    if "TORCHELASTIC_RUN_ID" in os.environ and options["devices"] == options.get("num_nodes", 1) == 1:
        options["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
        options["num_nodes"] = int(os.environ["WORLD_SIZE"]) // options["devices"]
    strategy = options.get("strategy", "auto")
    if strategy not in ("auto", "ddp", "ddp_find_unused_parameters_true") and not isinstance(strategy, DDPStrategy):
        raise InputError(f"trainer.strategy is {strategy!r}, which is not supported. Use ddp.")

    own = _listed(options.get("callbacks"))
    options["enable_progress_bar"] = options.get("enable_progress_bar", bars and sys.stdout.isatty())
    bar = [RichProgressBar()] if options["enable_progress_bar"] and not own else []
    options["callbacks"] = [StopAtOnceCallback(), SameModelCallback(), *callbacks, *bar, *own]
    plugins = _listed(options.get("plugins"))
    own_environment = any(isinstance(plugin, ClusterEnvironment) for plugin in plugins)
    options["plugins"] = [AtomicCheckpoints(), *plugins, *([] if own_environment else _listed(slurm_environment()))]
    options.setdefault("enable_checkpointing", any(hasattr(callback, "best_model_path") for callback in own))
    trainer = _construct(options)
    # Only Lightning can count the devices in all their spellings.
    if isinstance(strategy, str) and isinstance(trainer.strategy, DDPStrategy):
        trainer = _construct({**options, "strategy": _ddp()})
    if SLURMEnvironment.detect():
        # Lightning would load any hpc_ckpt_*.ckpt of its root folder over our model, and has no public switch for that.
        trainer._checkpoint_connector._user_managed = True
    return trainer


def record_fit(trainer: Trainer, run: Run | None, folder: Path | None, provenance: dict[str, Any]) -> None:
    """Make a Trainer end with its best weights, log to any ``run``, and write checkpoints to any ``folder``."""
    best = BestModelCallback()
    checkpoints = CheckpointCallback(folder, best) if folder else None
    # A signal that comes as training ends is raised only after the last checkpoint, so stopping comes last.
    own = (
        best,
        checkpoints,
        run and MlflowCallback(run),
        EarlyStoppingCallback(best),
        StopAfterStepCallback(checkpoints),
    )
    trainer.callbacks[:0] = [each for each in own if each]  # type: ignore[attr-defined]
    trainer.strategy.checkpoint_io = AtomicCheckpoints(provenance)


def uses_cuda(settings: dict[str, Any]) -> bool:
    """Whether the config's ``trainer`` section means an NVIDIA GPU on this machine."""
    return settings.get("accelerator") in (None, "auto", "cuda", "gpu") and torch.cuda.is_available()


def one_device(settings: dict[str, Any], worker: int | None) -> int | list[int]:
    """Return the ``devices`` of a fit that runs alone. Workers take turns at the GPUs that the settings name."""
    if not uses_cuda(settings):
        return 1
    if settings.get("devices") in (None, "auto"):
        return [worker or 0]
    gpus = CUDAAccelerator.parse_devices(settings["devices"]) or [0]
    return [gpus[(worker or 0) % len(gpus)]]


def slurm_environment() -> SLURMEnvironment | None:
    """Return SLURM's environment if it started the ranks. Runs resume by their id, so Lightning must not requeue."""
    if "TORCHELASTIC_RUN_ID" in os.environ or not SLURMEnvironment.detect():
        return None
    try:
        return SLURMEnvironment(auto_requeue=False)
    except RuntimeError as error:
        tasks = os.environ["SLURM_NTASKS"]
        raise InputError(
            f"The SLURM job has --ntasks={tasks}, which does not say how many run on each node. "
            f"Use --ntasks=1 for one device, or --ntasks-per-node={tasks} with --trainer.devices {tasks}."
        ) from error


def _construct(options: dict[str, Any]) -> Trainer:
    try:
        # The Trainer appends to the list that it is given.
        own: dict[str, Any] = {**options, "callbacks": list(options["callbacks"])}
        return Trainer(**own)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"The trainer settings were refused: {' '.join(str(error).split())}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _ddp() -> DDPStrategy:
    """Buffers hold m×m matrices, so they are not sent at every step. Experts and cut layers may miss a gradient."""
    newer = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    quiet: dict[str, Any] = {"forward_sync_buffers" if newer else "broadcast_buffers": False}
    return DDPStrategy(find_unused_parameters=True, **quiet)
