"""Clocks, the data, and the rows of the speed table."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nystrom.data import read_dataset

Work = Callable[[], object]
PREDICTED_ROWS = 100_000


class Row(NamedTuple):
    work: str
    ours: str = "not measured"
    peer: str = ""
    speedup: str = ""
    compilation: str = ""
    notes: str = ""


class Race(NamedTuple):
    """The best time of ours and of each peer, and what our first call took beyond our best."""

    ours: float
    peers: dict[str, float]
    compilation: float

    def row(self, work: str, peer: str, notes: str = "") -> Row:
        """Return the row that holds our time against that of ``peer``."""
        speedup = self.peers[peer] / self.ours
        return Row(
            work,
            duration(self.ours),
            f"{peer}, {duration(self.peers[peer])}",
            f"{speedup:.2f}×" if speedup < 10 else f"{speedup:.1f}×",
            duration(self.compilation) if self.compilation > 0.3 else "",
            notes,
        )


def duration(seconds: float) -> str:
    unit, size = next((pair for pair in (("s", 1), ("ms", 1e-3)) if seconds >= pair[1]), ("µs", 1e-6))
    return f"{seconds / size:.3g} {unit}"


def clock(work: Work) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def race(ours: Work, peers: dict[str, Work], rounds: int) -> Race:
    """Time the entrants in turns, so that a busy spell of the machine slows them all."""
    first = clock(ours)
    best = np.min([[clock(work) for work in (ours, *peers.values())] for _ in range(rounds)], axis=0).tolist()
    return Race(best[0], dict(zip(peers, best[1:], strict=True)), first - best[0])


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        with threadpool_limits(count):
            yield
    finally:
        torch.set_num_threads(before)


def read(path: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a split's flat float32 rows, and its class indices."""
    part = read_dataset(path).splits[split]
    return part.rows[torch.arange(len(part.rows))].flatten(1).numpy(), part.targets.numpy()
