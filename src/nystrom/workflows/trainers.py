"""A Lightning Trainer from a config, with the defaults that are right for this package."""

import inspect
import os
import sys
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import RichProgressBar
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.nn.parallel import DistributedDataParallel

from nystrom.core.errors import InputError, check_count
from nystrom.core.spec import build
from nystrom.training.callbacks.signals import StopAtOnceCallback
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
    options = {**DEFAULTS, **given, "use_distributed_sampler": False, "inference_mode": False}
    check_count("trainer.accumulate_grad_batches", options.get("accumulate_grad_batches"))
    if options.get("accelerator", "auto") == "auto":
        # Apple's GPUs have no float64, so solves would run on the CPU anyway. They are used only when asked for.
        options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if "TORCHELASTIC_RUN_ID" in os.environ and options["devices"] == options.get("num_nodes", 1) == 1:
        options["devices"] = int(os.environ["LOCAL_WORLD_SIZE"])
        options["num_nodes"] = int(os.environ["WORLD_SIZE"]) // options["devices"]
    strategy = options.get("strategy", "auto")
    several = options["devices"] not in (1, "1") or options.get("num_nodes", 1) > 1
    if strategy in ("ddp", "ddp_find_unused_parameters_true") or (strategy == "auto" and several):
        options["strategy"] = _ddp()
    elif strategy != "auto" and not isinstance(strategy, DDPStrategy):
        raise InputError(f"trainer.strategy is {strategy!r}, which is not supported. Use ddp.")

    own = _listed(options.get("callbacks"))
    options["enable_progress_bar"] = options.get("enable_progress_bar", bars and sys.stdout.isatty())
    bar = [RichProgressBar()] if options["enable_progress_bar"] and not own else []
    options["callbacks"] = [StopAtOnceCallback(), *callbacks, *bar, *own]
    options["plugins"] = [AtomicCheckpoints(), *_listed(options.get("plugins"))]
    options.setdefault("enable_checkpointing", any(hasattr(callback, "best_model_path") for callback in own))
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"The trainer settings were refused: {' '.join(str(error).split())}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _ddp() -> DDPStrategy:
    """Buffers hold m×m matrices, so they are not sent at every step. Experts and cut layers may miss a gradient."""
    newer = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    quiet: dict[str, Any] = {"forward_sync_buffers" if newer else "broadcast_buffers": False}
    return DDPStrategy(find_unused_parameters=True, **quiet)
