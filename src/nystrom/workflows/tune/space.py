"""Search files: config keys mapped to distributions, some of them conditional."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from nystrom.core.errors import InputError, nearest
from nystrom.workflows.configs import Config, find_config, stack, with_value
from nystrom.workflows.configs.checks import check_names
from nystrom.workflows.configs.merging import SECTIONS

#: The key whose choices are whole configs, stacked as by ``--config``.
CONFIG = "config"
FIELDS = ("choices", "low", "high", "log", "when")
FIXED = [f"data.{name}" for name in ("path", "name", "root", "target", "task", "groups", "val_fraction")]


@dataclass(frozen=True)
class Dimension:
    """One searched key. ``values`` maps labels to what they stand for, where that is not a plain value."""

    key: str
    distribution: BaseDistribution
    values: Mapping[str, Any] = field(default_factory=dict)
    when: Mapping[str, list[Any]] = field(default_factory=dict)

    def applies(self, params: Mapping[str, Any]) -> bool:
        return all(key in params and params[key] in allowed for key, allowed in self.when.items())

    def suggest(self, trial: optuna.Trial) -> Any:
        kind = self.distribution
        if isinstance(kind, IntDistribution):
            return trial.suggest_int(self.key, kind.low, kind.high, log=kind.log)
        if isinstance(kind, FloatDistribution):
            return trial.suggest_float(self.key, kind.low, kind.high, log=kind.log)
        return trial.suggest_categorical(self.key, kind.choices)  # type: ignore[attr-defined]


class Space:
    """The dimensions of a search file, in its order."""

    def __init__(self, content: Mapping[str, Any]) -> None:
        if not content:
            raise InputError("The search file is empty. Map config keys to distributions, as search/default does.")
        self.dimensions: list[Dimension] = []
        for key, entry in content.items():
            self.dimensions.append(self._dimension(str(key), entry))

    def _dimension(self, key: str, entry: Any) -> Dimension:
        if key != CONFIG and key.partition(".")[0] not in SECTIONS:
            raise InputError(f"The search key {key!r} is not a setting. Start it with model., data. or trainer.")
        if key in FIXED:
            raise InputError(f"The search key {key!r} decides what trials are scored on, so it cannot vary. Remove it.")
        entry = {"choices": entry} if isinstance(entry, list) else entry
        if not isinstance(entry, dict) or ("choices" not in entry and not {"low", "high"} <= entry.keys()):
            raise InputError(f"The search key {key!r} has no distribution. Give it choices, or low and high.")
        for name in entry.keys() - set(FIELDS):
            raise InputError(f"The search key {key!r} has an unknown field {name!r}. {nearest(str(name), FIELDS)}")
        if not isinstance(entry.get("when", {}), dict) or not isinstance(entry.get("choices", []), list | dict):
            raise InputError(f"The search key {key!r} is malformed. Write choices: [a, b] and when: {{key: value}}.")
        when = {name: value if isinstance(value, list) else [value] for name, value in entry.get("when", {}).items()}
        for name in when.keys() - {earlier.key for earlier in self.dimensions}:
            raise InputError(f"The search key {key!r} depends on {name!r}, which is not searched above it. Move it up.")
        choices = entry.get("choices")
        try:
            if choices is None:
                low, high, log = entry["low"], entry["high"], bool(entry.get("log"))
                whole = isinstance(low, int) and isinstance(high, int)
                return Dimension(key, (IntDistribution if whole else FloatDistribution)(low, high, log=log), when=when)
            if any(isinstance(choice, dict | list) for choice in choices):
                raise ValueError("choices that are not plain values need labels, as a mapping")
            for name in choices if key == CONFIG else ():
                find_config(name)
            return Dimension(
                key, CategoricalDistribution(list(choices)), choices if isinstance(choices, dict) else {}, when
            )
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The search key {key!r} cannot be drawn: {str(error).rstrip('.')}. Correct it."
            ) from error

    def check(self, config: Config, allow_import: Sequence[str] = ()) -> None:
        """Refuse keys that are not settings, as far as each dimension's first value reaches."""
        params: dict[str, Any] = {}
        for dimension in self.dimensions:
            if dimension.applies(params):
                kind: Any = dimension.distribution
                params[dimension.key] = kind.choices[0] if isinstance(kind, CategoricalDistribution) else kind.low
        check_names(self.apply(config, params), allow_import)

    def draw(self, trial: optuna.Trial) -> dict[str, Any]:
        """Return the trial's parameters."""
        params: dict[str, Any] = {}
        for dimension in self.dimensions:
            if dimension.applies(params):
                params[dimension.key] = dimension.suggest(trial)
        return params

    def apply(self, config: Config, params: Mapping[str, Any]) -> Config:
        """Return ``config`` with the parameters set."""
        for dimension in self.dimensions:
            if dimension.key in params:
                value = dimension.values.get(params[dimension.key], params[dimension.key])
                config = stack([value], config) if dimension.key == CONFIG else with_value(config, dimension.key, value)
        return config
