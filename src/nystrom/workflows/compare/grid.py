"""The ``compare`` section of a config: which heads, sizes, shots and seeds to run."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from nystrom.core.errors import InputError, check_choice, check_count, check_positive
from nystrom.core.slots import SlotModule
from nystrom.core.spec import build, construct, find_class
from nystrom.tasks import Task
from nystrom.workflows.configs import Config, flatten, merge, read_config, stack

USUAL_HEADS = [f"head/{name}" for name in ("adaptive_nystrom", "nystrom", "compact", "fast_nys_haar", "rks", "dense")]
#: Tables get these as well.
TABLE_HEADS = ["head/table_balanced", "head/table_fast"]
BASELINES = {"linear probe": "head/linear", "prototypes": "head/prototypes"}
AXES = ("size", "shots", "trained_parameters", "stored_numbers", "fit_seconds", "predict_microseconds")


@dataclass(frozen=True)
class Entry:
    """One head to compare.

    Attributes:
        configs: Stacked as by ``--config``.
        set: Further settings, by dotted key.
        sizes: Its own sizes, in place of the grid's.
        vary: The key that a size sets. Left out, the count of landmarks, seeds, directions, stacks or units.
    """

    configs: list[str] = field(default_factory=list)
    set: dict[str, Any] = field(default_factory=dict)
    sizes: list[float] | None = None
    vary: str | None = None


@dataclass(frozen=True)
class Cell:
    """One fit. ``flags`` give ``nystrom fit`` its head."""

    head: str
    size: float | None
    shots: int | None
    seed: int
    config: Config
    is_peer: bool = False
    flags: str = ""


@dataclass(frozen=True)
class Grid:
    """What to run, and what to draw.

    Attributes:
        heads: Config names, or labels mapped to a name, a list of names or an ``Entry``.
        sizes: Sizes for every head that has one. Left out, each head's own.
        max_size: Skip larger sizes, for a shorter run.
        only: Run just the heads whose labels contain one of these texts, and the baselines.
        swap: Config names to replace wherever a head stacks them, each mapped to its stand-in.
        shots: Labels for each class. Left out, as the data section says.
        seeds: How many seeds, counted from seed_everything.
        plots: The horizontal axes to draw the score against.
        approximation: Also measure the relative error of the kernel matrix, and draw that in place of the score.
        maps: Draw the test rows' features for the heads that have two.
        title: The report's heading.
        size_name: What the plots call a size.
    """

    heads: Any = field(default_factory=lambda: USUAL_HEADS)
    sizes: list[float] | None = None
    max_size: float | None = None
    only: list[str] | None = None
    swap: dict[str, str] = field(default_factory=dict)
    shots: list[int] | None = None
    seeds: int = 3
    plots: list[str] = field(default_factory=lambda: ["stored_numbers", "fit_seconds", "predict_microseconds"])
    approximation: bool = False
    maps: bool = False
    title: str = "Comparison of heads"
    size_name: str = "Size"

    def __post_init__(self) -> None:
        check_count("compare.seeds", self.seeds)
        for name in ("sizes", "only", "shots", "plots"):
            if not isinstance(value := getattr(self, name), list | None):
                raise InputError(f"compare.{name} is {value!r}. Give a list, such as [{value}].")
        if not isinstance(self.heads, list | dict):
            raise InputError(f"compare.heads is {self.heads!r}. Give a list, such as [head/nystrom, head/compact].")
        if not isinstance(self.swap, dict):
            raise InputError(f"compare.swap is {self.swap!r}. Map old config names to new: {{head/dense: mine.yaml}}.")
        for shots in self.shots or ():
            check_count("A value of compare.shots", shots)
        for size in (*(self.sizes or ()), self.max_size):
            check_positive("A size in compare", size)
        for axis in self.plots:
            check_choice("A value of compare.plots", axis, AXES)

    def entries(self, task: Task) -> dict[str, Entry]:
        """Return the heads by label, the baselines first."""
        named = self.heads
        if isinstance(named, list):
            named = {str(name).removeprefix("head/"): name for name in named if name not in BASELINES.values()}
        entries = {label: Entry([name], sizes=[]) for label, name in BASELINES.items() if _can_learn(name, task)}
        for label, given in named.items():
            if self.only is None or any(str(text) in str(label) for text in self.only):
                listed = {"configs": [given] if isinstance(given, str) else given}
                entries[str(label)] = construct(Entry, given if isinstance(given, dict) else listed)
        return entries

    def cells(self, base: Config, task: Task, peers: Sequence[str] = ()) -> Iterator[Cell]:
        """Yield every fit, a whole seed at a time. The ``peers`` are left out of experiments on heads alone."""
        peers = () if self.shots or self.approximation or self.maps else peers
        variants = []
        for label, entry in self.entries(task).items():
            names = [self.swap.get(name, name) for name in entry.configs]
            config = merge(stack(names, base), entry.set)
            keys = [entry.vary] if entry.vary else _size_keys(config)
            sizes = (self.sizes if entry.sizes is None else entry.sizes) if keys else None
            for size in sizes or [None]:  # type: ignore[list-item]
                if size is None:
                    variants.append((label, size, config, _flags(names, entry.set)))
                elif self.max_size is None or size <= self.max_size:
                    sized = {key: [size] if key.endswith("widths") else size for key in keys}
                    variants.append((label, size, merge(config, sized), _flags(names, entry.set | sized)))
        for seed in range(base["seed_everything"], base["seed_everything"] + self.seeds):
            for shots in self.shots or [base["data"].get("shots")]:
                drawn = {"seed_everything": seed, "data.shots": shots}
                for label, size, config, flags in variants:
                    yield Cell(label, size, shots, seed, merge(config, drawn), flags=flags)
                yield from (Cell(name, None, shots, seed, merge(base, drawn), is_peer=True) for name in peers)


def _flags(configs: Sequence[str], settings: dict[str, Any]) -> str:
    words = [word for name in configs for word in ("--config", str(name))]
    for key, value in settings.items():
        words += [f"--{key}", value if isinstance(value, str) else json.dumps(value)]
    return shlex.join(words)


def _size_keys(config: Config) -> list[str]:
    """Return the keys that set the size of the head's parts, of the first class that has one."""
    named = flatten(config["model"]["head"], "model.head")
    ours = {key: find_class(path) for key, path in named.items() if str(path).startswith("nystrom.")}
    sized = {key: kind for key, kind in ours.items() if issubclass(kind, SlotModule) and kind.size_setting}
    first = next(iter(sized.values()), None)
    return [f"{key}.{kind.size_setting}" for key, kind in sized.items() if kind is first]


def _can_learn(name: str, task: Task) -> bool:
    return isinstance(task, build(read_config(name)["model"]["head"]).tasks)
