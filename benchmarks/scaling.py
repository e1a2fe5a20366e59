"""Time and working memory of a whole fit against the number of rows, and the framework's cost for a trial.

Usage: python benchmarks/scaling.py
"""

import logging
import multiprocessing
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from typing import Any

import numpy as np
import psutil

from nystrom.cli.terminal import quiet_lightning
from nystrom.workflows.configs import merge, stack
from nystrom.workflows.runner import FitRunner
from nystrom.workflows.tune.study import tune
from nystrom.workflows.tune.worker import StudySpec

ROWS = [100_000, 300_000, 1_000_000]
WIDTH, LANDMARKS, TRIALS = 128, 256, 30


def write_rows(count: int) -> str:
    random = np.random.default_rng(0)
    labels = random.integers(10, size=count)
    rows = random.standard_normal((count, WIDTH), dtype=np.float32)
    rows[np.arange(count), labels] += 3
    np.savez(f"{count}.npz", x_train=rows, y_train=labels)
    return f"{count}.npz"


def config(path: str) -> dict:
    quiet_lightning()
    warnings.simplefilter("ignore")
    logging.getLogger("nystrom").setLevel(logging.ERROR)
    return merge(stack([]), {"data.path": path, "model.head.features.max_landmarks": LANDMARKS})


def working_memory() -> int:
    """Return resident memory less mapped files, whose pages the system takes back when it needs them."""
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def measure(path: str, warm_up: str) -> tuple[float, float]:
    """Return the seconds and the peak working MiB of a closed form and one epoch."""
    FitRunner(config(warm_up)).fit(config(warm_up))
    peak, done = working_memory(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, working_memory())

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    FitRunner(config(path)).fit(merge(config(path), {"trainer.max_epochs": 1}))
    done.set()
    return time.perf_counter() - began, peak / 2**20


def seconds_a_trial(path: str) -> float:
    """Return the time between trials whose maths is next to nothing: class means of 400 rows."""
    search = {"model.learning_rate": {"low": 1e-4, "high": 1e-2}}
    trials = tune(StudySpec(stack(["head/prototypes"], config(path)), search, "cost", TRIALS + 2)).trials
    return (trials[-1].datetime_start - trials[1].datetime_start).total_seconds() / TRIALS


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        small = write_rows(400)
        print("| Rows | Fit | µs a row | Peak working memory |\n|---:|---:|---:|---:|")
        for count in ROWS:
            seconds, memory = afresh(measure, write_rows(count), small)
            print(f"| {count:,} | {seconds:.1f} s | {1e6 * seconds / count:.0f} | {memory:.0f} MiB |", flush=True)
        print(f"\nThe framework's own cost: {seconds_a_trial(small):.2f} s a trial")


if __name__ == "__main__":
    main()
