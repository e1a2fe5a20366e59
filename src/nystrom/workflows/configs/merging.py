"""Stacking configs, and reaching into them by dotted keys."""

import copy
import re
from collections.abc import Iterable
from typing import Any

from nystrom.core.errors import InputError
from nystrom.workflows.configs.files import read_config

Config = dict[str, Any]

DEFAULT_HEAD = "head/adaptive_nystrom"
SECTIONS = ("model", "data", "trainer")
TOP_KEYS = (*SECTIONS, "seed_everything")
#: The keys of this setting's mapping are a user's text, and no settings.
CLASS_NAMES = "class_names"


def names_a_class(value: Any) -> bool:
    return isinstance(value, dict) and "class_path" in value


def merge(base: Config, later: Config) -> Config:
    """Return ``base`` under ``later``. A part such as a head, or the class names, replaces the earlier one whole."""
    merged = copy.deepcopy(base)
    if isinstance(data := later.get("data"), dict) and isinstance(merged.get("data"), dict):
        if data.get("name"):
            merged["data"].pop("path", None)
        if names_a_class(merged["data"]) and (data.get("name") or data.get("path")):
            merged["data"] = {}
    for key, value in later.items():
        whole = names_a_class(value) or key == CLASS_NAMES
        if isinstance(value, dict) and isinstance(merged.get(key), dict) and not whole:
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


def leave_head_open(config: Config, names: Iterable[str], flags: Iterable[str]) -> Config:
    """Return ``config`` without the head that ``stack`` starts from, unless a named config or a flag touches the head.

    The data then chooses the head. Released commands that set one of its keys go on meaning adaptive Nyström.
    """
    in_configs = any("head" in (merge({}, read_config(name)).get("model") or {}) for name in names)
    in_flags = any(re.match(r"--model($|=|\.head\b)", flag) for flag in flags)
    return config if in_configs or in_flags else with_value(config, "model.head", None)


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
    if not isinstance(value, dict) or prefix.endswith(CLASS_NAMES):
        return {} if value is None else {prefix: value}
    flat: dict[str, Any] = {}
    for key, item in value.items():
        flat |= flatten(item, prefix if key in ("class_path", "init_args") else f"{prefix}.{key}".lstrip("."))
    return flat


def spelt_out(value: Any) -> Any:
    """Write None as "null", so that ``flatten`` keeps it."""
    if isinstance(value, dict):
        return {key: item if key == CLASS_NAMES and item else spelt_out(item) for key, item in value.items()}
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return [spelt_out(item) for item in value]
    return "null" if value is None else value
