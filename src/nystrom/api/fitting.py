"""``nystrom.fit``."""

import inspect
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from nystrom.api.model import Model, python_errors
from nystrom.core.errors import InputError, nearest
from nystrom.core.messages import in_python_terms, log, notice, quiet_loggers, warn
from nystrom.core.sampling import isolated_rng
from nystrom.core.signals import Interrupted
from nystrom.core.spec import Configurable, describe

if TYPE_CHECKING:
    from nystrom.fitting.data import SplitData

Name = str | os.PathLike[str]

#: Importing Lightning resets the levels of its top loggers, so those beneath them are silenced.
_LIGHTNING_LOGGERS = [f"lightning.{part}" for part in ("pytorch.utilities", "pytorch.accelerators", "fabric.utilities")]


def fit(
    data: Any,
    target: Any = None,
    config: Name | Sequence[Name] = (),
    *,
    seed: int | None = None,
    allow_import: Sequence[str] = (),
    validation: Any = None,
    verbose: bool = False,
    track: bool = False,
    **settings: Any,
) -> Model:
    """Return the model that ``nystrom fit`` would make. Anything that can mean a wrong answer is a ``NystromWarning``.

    >>> from sklearn.datasets import load_wine
    >>> wine = load_wine(as_frame=True).frame
    >>> model = fit(wine[::2], "target", config="head/linear")
    >>> model.score(wine[1::2])["accuracy"] > 0.9
    True

    Args:
        data: A pandas, Arrow or polars frame, a torch or Hugging Face data set, or whatever ``--data.path`` takes.
        target: A table's target column, as ``--data.target``; or an array of the targets themselves.
        config: Files or shipped names, which stack as ``--config`` does.
        seed: As ``--seed_everything``.
        allow_import: Packages besides ``nystrom`` whose classes the config may name.
        validation: Labelled rows in the form of ``data``, which choose settings and score the model but never train it.
        verbose: Show what is decided on the way, and progress.
        track: Log an MLflow run with its checkpoint, as the command does. Otherwise no run is started.
        settings: Those of ``--data`` and ``--model`` by their last name, such as ``id="customer"`` or ``metric="auc"``;
            ``trainer`` as a dict; and any other by its dotted key. ``backbone`` may be any ``nn.Module``.
    """
    from nystrom.fitting.data import SplitData

    if getattr(target, "ndim", 0) == 1 and all(name in getattr(data, "columns", ()) for name in map(str, target)):
        # An array of names, such as ``frame.columns[-2:]``.
        target = list(map(str, target)) if len(target) != len(data) else target
    if not _names_columns(target):
        if hasattr(data, "loc") and hasattr(target, "loc") and not data.index.equals(target.index):
            warn("data and target have different indexes, but their rows are paired by position.")
        data, target = (data, target), None
    given = {name: value for name, value in {"target": target, "seed_everything": seed}.items() if value is not None}
    return fit_data(SplitData, data, validation, config, given | settings, allow_import, verbose=verbose, track=track)


def fit_data(
    data_class: type["SplitData"],
    data: Any,
    validation: Any,
    config: Name | Sequence[Name],
    settings: Mapping[str, Any],
    allow_import: Sequence[str] = (),
    *,
    verbose: bool = False,
    track: bool = False,
) -> Model:
    """Do ``fit``, with the class that reads the data."""
    from nystrom.fitting.settings import ModelSettings
    from nystrom.workflows.configs import leave_head_open, merge, stack
    from nystrom.workflows.configs.checks import check_names
    from nystrom.workflows.fit import fit_prepared
    from nystrom.workflows.setup import prepare_as

    in_file = isinstance(data, str | os.PathLike)
    keyed = _by_dotted_key({"path": data if in_file else type(data).__name__, **settings})
    # A user's own module has no plain description, and so stays out of the config.
    own = keyed.get("model.backbone")
    if is_own := isinstance(own, nn.Module) and not isinstance(own, Configurable):
        keyed["model.backbone"] = None
    names = [os.fspath(name) for name in ([config] if isinstance(config, str | os.PathLike) else config)]

    with _as_a_library(verbose):
        merged = merge(leave_head_open(stack(names), names, [f"--{key}" for key in keyed]), keyed)
        check_names(merged, allow_import)
        model_settings, splits, resolved = prepare_as(ModelSettings, data_class, merged, allow_import)
        if is_own:
            model_settings.parts = own, model_settings.parts[1]
            splits.read_for(own, model_settings.objective)
        splits.in_memory = None if in_file else data
        splits.validation = validation
        prepared = model_settings, splits, resolved
        outcome = fit_prepared(
            prepared, open_run=None if track else nullcontext, bars=verbose, allow_import=allow_import
        )
        model = Model.from_network(outcome.feed.network, outcome.provenance)
        notice(f"Fitted in {outcome.metrics['fit/seconds']:.1f} s{f' as run {outcome.run_id}' if track else ''}.")
        if outcome.estimate:
            notice(f"Estimate: {outcome.estimate.describe(model.task)}.")
    return model


def _names_columns(target: Any) -> bool:
    if isinstance(target, list | tuple):
        return all(isinstance(name, str) for name in target) and len(set(target)) == len(target)
    return target is None or not hasattr(target, "__len__") or isinstance(target, str)


def _by_dotted_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    from nystrom.fitting.data import SplitData
    from nystrom.fitting.settings import ModelSettings

    keys = {"trainer": "trainer", "seed_everything": "seed_everything"}
    for section, kind in (("model", ModelSettings), ("data", SplitData)):
        keys |= {name: f"{section}.{name}" for name in list(inspect.signature(kind.__init__).parameters)[1:]}
    for name in settings:
        if name not in keys and "." not in name:
            advice = nearest(name.removeprefix("sample_"), [*keys, *inspect.signature(fit).parameters])
            raise InputError(
                f"fit has no setting {name!r}. {advice} The Trainer's settings go in trainer={{...}}, and a head's "
                "under their dotted keys, as in **{'model.head.features.n_landmarks': 64}."
            )
    return {keys.get(name, name): describe(_by_name(name, value)) for name, value in settings.items()}


def _by_name(setting: str, value: Any) -> Any:
    """Return a Series of kinds, or of numbers by class, as a dict. Its order need not be that of the classes."""
    is_indexed = hasattr(value, "to_dict") and list(value.index) != list(range(len(value)))
    return value.to_dict() if is_indexed and setting in ("kinds", "class_weight", "class_prior") else value


@contextmanager
def _as_a_library(verbose: bool) -> Iterator[None]:
    """Keep Lightning quiet, and leave the caller's random numbers, gradient mode and Ctrl-C as they were."""
    seed = os.environ.get("PL_GLOBAL_SEED")
    try:
        with ExitStack() as stack:
            for context in (
                isolated_rng(),
                quiet_loggers(*_LIGHTNING_LOGGERS),
                warnings.catch_warnings(),
                torch.enable_grad(),
            ):
                stack.enter_context(context)
            stack.enter_context(python_errors())
            if verbose:
                stack.enter_context(_showing_notices())
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except Interrupted as stop:
        raise (KeyboardInterrupt() if stop.exit_code == 130 else SystemExit(stop.exit_code)) from None
    finally:
        os.environ.pop("PL_GLOBAL_SEED", None)
        if seed is not None:
            os.environ["PL_GLOBAL_SEED"] = seed


@contextmanager
def _showing_notices() -> Iterator[None]:
    from rich.console import Console

    from nystrom.core.progress import show_progress

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    class Notices(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            # Python shows the warnings itself.
            if record.levelno < logging.WARNING:
                console.print(in_python_terms(record.getMessage()))

    handler, level = Notices(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    show_progress(console)
    try:
        yield
    finally:
        show_progress(None)
        log.setLevel(level)
        log.removeHandler(handler)
