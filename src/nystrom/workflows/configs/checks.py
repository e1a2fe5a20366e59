"""Refusing unknown keys, classes that may not be imported, and changes to a fitted model's settings."""

from collections.abc import Sequence
from typing import Any

from nystrom.core.errors import InputError, nearest
from nystrom.core.spec import check_arguments, find_class
from nystrom.fitting.data import SplitData
from nystrom.fitting.settings import ModelSettings
from nystrom.workflows.configs.merging import SECTIONS, TOP_KEYS, Config, flatten, names_a_class, spelt_out

#: Where classes in the trainer section may come from without the user's leave.
LIGHTNING_PARTS = tuple(
    f"lightning.pytorch.{part}"
    for part in ("accelerators", "callbacks", "loggers", "plugins", "profilers", "strategies")
)
#: The data settings that may change when a run or a study is resumed.
FREE_ON_RESUME = ("path", "root", "labels", "batch_size", "num_workers")


def check_names(config: Config, allow_import: Sequence[str] = ()) -> None:
    """Refuse unknown keys, naming the nearest, and classes that may not be imported."""
    for key, section in config.items():
        if key not in TOP_KEYS:
            raise InputError(f"The config has an unknown key {key!r}. {nearest(str(key), TOP_KEYS)}")
        if key in SECTIONS and section != {}:
            if not (key == "data" and names_a_class(section)):
                check_arguments(_class_of(key), section, key)
            _check_classes(section, [*allow_import, *LIGHTNING_PARTS] if key == "trainer" else allow_import)
    for key in ("backbone", "head"):
        part = config.get("model", {}).get(key)
        if part is not None and not names_a_class(part):
            raise InputError(
                f"model.{key} names no class. Choose one with --config {key}/NAME, or give its class_path."
            )


def _class_of(section: str) -> type:
    if section == "trainer":
        # A fit from Python imports Lightning only if it needs a Trainer.
        from lightning import Trainer

        return Trainer
    return ModelSettings if section == "model" else SplitData


def _check_classes(value: Any, allow_import: Sequence[str]) -> None:
    if names_a_class(value):
        if stray := sorted(map(str, value.keys() - {"class_path", "init_args", "dict_kwargs"})):
            raise InputError(f"{value['class_path']} has {stray[0]!r} beside it. Put settings under init_args.")
        check_arguments(find_class(value["class_path"], allow_import), value.get("init_args") or {})
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_classes(item, allow_import)


def refuse_changes(stored: Config, resolved: Config, kept: Sequence[str], free: Sequence[str] = ()) -> None:
    """Refuse a change at or below the ``kept`` keys, but for the ``free`` data settings."""
    now = flatten(resolved)
    for key, before in flatten(spelt_out(stored)).items():
        matters = any(f"{key}.".startswith(f"{prefix}.") for prefix in kept) and key.removeprefix("data.") not in free
        if matters and now.get(key, "null") != before:
            raise InputError(
                f"{key} is {now.get(key, 'null')}, but the checkpoint was fitted with {before}. "
                "Leave the setting out, or start a new fit without --ckpt_path."
            )
