"""Configs as plain dicts: stacking them, setting dotted keys, and checking their names."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

from lightning import Trainer

from nystrom.core.errors import InputError, nearest
from nystrom.core.spec import check_arguments, find_class
from nystrom.training.config_files import read_config
from nystrom.training.datamodule import DataModule
from nystrom.training.module import KernelModule

Config = dict[str, Any]

DEFAULT_HEAD = "head/adaptive_nystrom"
SECTIONS: dict[str, type] = {"model": KernelModule, "data": DataModule, "trainer": Trainer}
#: Where classes in the trainer section may come from without the user's leave.
LIGHTNING_PARTS = tuple(
    f"lightning.pytorch.{part}"
    for part in ("accelerators", "callbacks", "loggers", "plugins", "profilers", "strategies")
)


def merge(base: Config, later: Config) -> Config:
    """Return ``base`` under ``later``. Anything that names a class, such as a head, replaces the earlier one whole."""
    merged = copy.deepcopy(base)
    if isinstance(later.get("data"), dict) and later["data"].get("name") and isinstance(merged.get("data"), dict):
        merged["data"].pop("path", None)
    for key, value in later.items():
        if isinstance(value, dict) and isinstance(merged.get(key), dict) and "class_path" not in value:
            # Keys inside a grid are labels and settings for later, whose dots are no paths here.
            merged[key] = merged[key] | copy.deepcopy(value) if key == "compare" else merge(merged[key], value)
        elif "." in str(key):
            merged = with_value(merged, key, value)
        elif value is not None or key not in SECTIONS:
            merged[key] = copy.deepcopy(value)
    return merged


def stack(names: Iterable[str], base: Config | None = None) -> Config:
    """Return the named files and shipped configs, merged in order over ``base`` or else over the default head."""
    config = {"data": {}, "trainer": {}, **read_config(DEFAULT_HEAD)} if base is None else base
    for name in names:
        config = merge(config, read_config(name))
    return config


def with_value(config: Config, key: str, value: Any) -> Config:
    """Return a copy with one dotted key set. ``init_args`` may be left out of it, and list items are numbered."""
    config = copy.deepcopy(config)
    *parents, last = (part for part in key.split(".") if part != "init_args")
    place: Any = config
    try:
        for part in parents:
            if isinstance(place, list):
                place = place[int(part)]
                continue
            place = place.setdefault("init_args", {}) if "class_path" in place else place
            if place.get(part) is None:
                place[part] = {}
            place = place[part]
        if isinstance(place, dict) and "class_path" in place and last != "class_path":
            place = place.setdefault("init_args", {})
        place[int(last) if isinstance(place, list) else last] = copy.deepcopy(value)
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise InputError(
            f"The config has no place for {key!r}. See its keys with `nystrom fit --print_config`."
        ) from error
    return config


def flatten(value: Any, prefix: str = "") -> dict[str, Any]:
    """Return the settings that are given, under dotted keys like those of ``with_value``."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {} if value is None else {prefix: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= flatten(item, prefix if key in ("class_path", "init_args") else f"{prefix}.{key}".lstrip("."))
    return flat


def spelt_out(value: Any) -> Any:
    """Write None as "null", so that ``flatten`` keeps it."""
    if isinstance(value, dict):
        return {key: spelt_out(item) for key, item in value.items()}
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return [spelt_out(item) for item in value]
    return "null" if value is None else value


def check_names(config: Config, allow_import: Sequence[str] = (), extra_keys: Sequence[str] = ()) -> None:
    """Refuse unknown keys, naming the nearest, and classes that may not be imported."""
    known = [*SECTIONS, "seed_everything", *extra_keys]
    for key, section in config.items():
        if key not in known:
            raise InputError(f"The config has an unknown key {key!r}. {nearest(str(key), known)}")
        if key in SECTIONS:
            check_arguments(SECTIONS[key], section)
            _check_classes(section, [*allow_import, *LIGHTNING_PARTS] if key == "trainer" else allow_import)
    for key in ("backbone", "head"):
        part = config.get("model", {}).get(key)
        if part is not None and not (isinstance(part, dict) and "class_path" in part):
            raise InputError(
                f"model.{key} names no class. Choose one with --config {key}/NAME, or give its class_path."
            )


def _check_classes(value: Any, allow_import: Sequence[str]) -> None:
    if isinstance(value, dict) and "class_path" in value:
        if stray := sorted(map(str, value.keys() - {"class_path", "init_args"})):
            raise InputError(f"{value['class_path']} has {stray[0]!r} beside it. Put settings under init_args.")
        check_arguments(find_class(value["class_path"], allow_import), value.get("init_args") or {})
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_classes(item, allow_import)
