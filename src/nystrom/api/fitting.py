"""``nystrom.fit``."""

import inspect
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from nystrom.api.model import Model, load
from nystrom.core.errors import InputError, nearest
from nystrom.core.messages import hushed
from nystrom.core.signals import Interrupted
from nystrom.core.spec import describe
from nystrom.data import as_table

_FRAME_NAME = "DataFrame"


def fit(
    data: Any,
    target: str | None = None,
    config: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    seed: int | None = None,
    allow_import: Sequence[str] = (),
    **settings: Any,
) -> Model:
    """Return the model that ``nystrom fit`` would make, without starting a run or leaving a file.

    Args:
        data: A pandas, Arrow or polars frame, or whatever ``--data.path`` takes.
        target: A table's target column, as ``--data.target``.
        config: Files or shipped names, which stack as ``--config`` does.
        seed: As ``--seed_everything``.
        allow_import: Packages besides ``nystrom`` whose classes the config may name.
        settings: Those of ``--data`` and ``--model`` by their last name, such as ``id="customer"`` or ``metric="auc"``;
            ``trainer`` as a dict; and any other by its dotted key.
    """
    from nystrom.workflows.configs import leave_head_open, merge, stack
    from nystrom.workflows.configs.checks import check_names
    from nystrom.workflows.fit import fit as fit_config

    names = [os.fspath(name) for name in ([config] if isinstance(config, str | os.PathLike) else config)]
    frame = None if isinstance(data, str | os.PathLike) else as_table(data)
    given = {"path": os.fspath(data) if frame is None else _FRAME_NAME, "target": target, "seed_everything": seed}
    keyed = _by_dotted_key({key: value for key, value in given.items() if value is not None} | settings)
    merged = merge(leave_head_open(stack(names), names, [f"--{key}" for key in keyed]), keyed)
    check_names(merged, allow_import)
    with _as_a_library(), TemporaryDirectory() as folder:
        outcome = fit_config(merged, frame=frame, open_run=nullcontext, folder=Path(folder), allow_import=allow_import)
        return load(Path(str(outcome.checkpoint)), allow_import=allow_import)


def _by_dotted_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    from nystrom.training import DataModule, KernelModule

    keys = {"trainer": "trainer", "seed_everything": "seed_everything"}
    for section, kind in (("model", KernelModule), ("data", DataModule)):
        keys |= {name: f"{section}.{name}" for name in list(inspect.signature(kind.__init__).parameters)[1:]}
    for name in settings:
        if name not in keys and "." not in name:
            raise InputError(f"fit has no setting {name!r}. {nearest(name, keys)}")
    return {keys.get(name, name): describe(value) for name, value in settings.items()}


@contextmanager
def _as_a_library() -> Iterator[None]:
    """Keep Lightning quiet, and leave the caller's random numbers, gradient mode and Ctrl-C as they were."""
    from lightning.pytorch.utilities.seed import isolate_rng

    seeds = {name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")}
    quiet = hushed("lightning", "lightning.pytorch", "lightning.fabric")
    try:
        with isolate_rng(), quiet, warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except Interrupted as stop:
        raise (KeyboardInterrupt() if stop.exit_code == 130 else SystemExit(stop.exit_code)) from None
    finally:
        for name, value in seeds.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
