"""From a config, and perhaps a checkpoint, to the two Lightning modules."""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lightning import seed_everything
from lightning.pytorch.utilities import rank_zero_only

from nystrom.core.errors import check_seed
from nystrom.core.signals import Interrupted
from nystrom.core.spec import arguments, construct
from nystrom.model.network import restore_network
from nystrom.tracking.lookup import resolve_checkpoint
from nystrom.tracking.store import Store, store_exists
from nystrom.training import DataModule, KernelModule
from nystrom.uncertainty.estimates import Estimate
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, flatten, with_value
from nystrom.workflows.configs.checks import refuse_changes


@dataclass(frozen=True)
class Outcome:
    """What a command did. ``main`` is false on the ranks that should stay silent."""

    module: KernelModule
    metrics: dict[str, float]
    run_id: str | None
    checkpoint: Path | None
    main: bool = True
    estimate: Estimate | None = None
    report: Path | None = None


def prepare(
    config: Config, saved: LoadedCheckpoint | None = None, allow_import: Sequence[str] = ()
) -> tuple[KernelModule, DataModule, Config]:
    """Seed everything, and return both modules and the config with its defaults spelt out. No data is read."""
    seed = config.get("seed_everything", 0)
    if isinstance(seed, bool):
        # Ranks that Lightning starts inherit the variable, and so agree on the draw.
        seed = int(os.environ.get("PL_GLOBAL_SEED") or secrets.randbelow(2**31))
    check_seed("seed_everything", seed)
    seed_everything(seed, verbose=False)
    earlier = flatten(config).get("model.backbone.checkpoint")
    if earlier and saved is None:
        config = with_value(config, "model.backbone.checkpoint", str(resolve_checkpoint(str(earlier))))
    module: KernelModule = construct(KernelModule, config.get("model", {}), allow_import)
    data: DataModule = construct(DataModule, config.get("data", {}))
    data.read_for(module.parts[0])
    trainer = {key: value for key, value in config.get("trainer", {}).items() if value is not None}
    resolved = {"seed_everything": seed, "model": arguments(module), "data": arguments(data), "trainer": trainer}
    if saved:
        refuse_changes(saved.config, resolved, ["model"])
        module.network = restore_network(saved.content, allow_import)
    return module, data, resolved


def read_for_fit(data: DataModule) -> None:
    """Read the data. A fit that is stopped meanwhile leaves a run, or resuming "latest" would take an older one."""
    try:
        data.read()
    except Interrupted:
        _record_stopped_fit(data)
        raise


@rank_zero_only
def _record_stopped_fit(data: DataModule) -> None:
    # A store that cannot be written must not hide the signal.
    with suppress(Exception):
        if store_exists():
            Store().start_fit(run_name(data)).finish("KILLED")


def data_path(data: DataModule) -> str | None:
    """Return where the data is, as a checkpoint records it."""
    return data.path and str(Path(data.path).absolute())


def run_name(data: DataModule) -> str:
    """Name a run after its data."""
    return Path(data.path).absolute().name if data.path else str(data.name)
