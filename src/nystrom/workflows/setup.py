"""From a config, and perhaps a checkpoint, to the model's settings and the data."""

from __future__ import annotations

import os
import random
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from nystrom.core.errors import check_seed
from nystrom.core.signals import Interrupted
from nystrom.core.spec import arguments, build, construct
from nystrom.fitting.data import SplitData
from nystrom.fitting.feed import Feed
from nystrom.fitting.settings import ModelSettings
from nystrom.model.network import restore_network
from nystrom.tracking.lookup import resolve_checkpoint
from nystrom.tracking.store import Store, store_exists
from nystrom.uncertainty.estimates import Estimate
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, flatten, with_value
from nystrom.workflows.configs.checks import refuse_changes

if TYPE_CHECKING:
    from nystrom.training import DataModule, KernelModule

#: The settings, the data, and the config with its defaults spelt out.
Prepared = tuple[ModelSettings, SplitData, Config]
Settings = TypeVar("Settings", bound=ModelSettings)
Data = TypeVar("Data", bound=SplitData)


@dataclass(frozen=True)
class Outcome:
    """What a command did. ``main`` is false on the ranks that should stay silent."""

    feed: Feed
    data: SplitData
    metrics: dict[str, float]
    run_id: str | None
    checkpoint: Path | None
    main: bool = True
    estimate: Estimate | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    report: Path | None = None


def prepare(
    config: Config, saved: LoadedCheckpoint | None = None, allow_import: Sequence[str] = ()
) -> tuple[KernelModule, DataModule, Config]:
    """Do ``prepare_as`` with the two Lightning modules, of which the first gets any ``saved`` network."""
    from nystrom.training import DataModule, KernelModule

    module, data, resolved = prepare_as(KernelModule, DataModule, config, allow_import, stored=saved is not None)
    if saved:
        refuse_changes(saved.config, resolved, ["model"])
        module.network = restore_network(saved.content, allow_import)
    return module, data, resolved


def prepare_as(
    settings_class: type[Settings],
    data_class: type[Data],
    config: Config,
    allow_import: Sequence[str] = (),
    *,
    stored: bool = False,
) -> tuple[Settings, Data, Config]:
    """Seed everything, and return the settings, the data and the config with its defaults spelt out. Nothing is read.

    Args:
        stored: The config is a checkpoint's, which holds its backbone's weights itself.
    """
    seed = _seed_everything(config.get("seed_everything", 0))
    earlier = flatten(config).get("model.backbone.checkpoint")
    if earlier and not stored:
        config = with_value(config, "model.backbone.checkpoint", str(resolve_checkpoint(str(earlier))))
    settings = construct(settings_class, config.get("model", {}), allow_import)
    model = arguments(settings)

    described = config.get("data", {})
    if "class_path" in described:
        from nystrom.training.own_data import OwnData

        data: Any = OwnData.of_datamodule(build(described, allow_import))
    else:
        data = construct(data_class, described)
        described = arguments(data)
    data.read_for(settings.parts[0], settings.objective)
    trainer = {key: value for key, value in config.get("trainer", {}).items() if value is not None}
    return settings, data, {"seed_everything": seed, "model": model, "data": described, "trainer": trainer}


def _seed_everything(seed: int | bool) -> int:
    """Do as Lightning's function does. Ranks that Lightning starts inherit the variable, and so agree on a draw."""
    if isinstance(seed, bool):
        seed = int(os.environ.get("PL_GLOBAL_SEED") or secrets.randbelow(2**31))
    check_seed("seed_everything", seed)
    os.environ["PL_GLOBAL_SEED"] = str(seed)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    return seed


def read_for_fit(data: SplitData) -> None:
    """Read the data. A command that is stopped meanwhile leaves a run, or resuming "latest" would take an older one."""
    try:
        data.read()
    except Interrupted:
        from lightning.pytorch.utilities import rank_zero_only

        # A store that cannot be written must not hide the signal.
        with suppress(Exception):
            if store_exists():
                rank_zero_only(lambda: Store().start_fit(run_name(data)).finish("KILLED"))()
        raise


def data_path(data: SplitData) -> str | None:
    """Return where the data is, as a checkpoint records it."""
    return data.path and str(Path(data.path).absolute())


def run_name(data: SplitData) -> str:
    """Name a run after its data."""
    return Path(data.path).absolute().name if data.path else str(data.name)
