"""Time and working memory of a whole fit against the number of rows, and the framework's cost for a trial.

Usage: python benchmarks/scaling.py [features] [table]
"""

import logging
import multiprocessing
import resource
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from typing import Any

import numpy as np
import pandas as pd
import psutil

from nystrom.cli.terminal import quiet_lightning
from nystrom.workflows.configs import merge, stack
from nystrom.workflows.fit import fit
from nystrom.workflows.tune.study import tune
from nystrom.workflows.tune.worker import StudySpec

ROWS = [100_000, 300_000, 1_000_000]
TABLE_ROWS, TABLE_COLUMNS = [100_000, 1_000_000], 20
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
    fit(config(warm_up), saves=False)
    peak, done = working_memory(), threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.02):
            peak = max(peak, working_memory())

    threading.Thread(target=watch).start()
    began = time.perf_counter()
    fit(merge(config(path), {"trainer.max_epochs": 1}), saves=False)
    done.set()
    return time.perf_counter() - began, peak / 2**20


def seconds_a_trial(path: str) -> float:
    """Return the time between trials whose maths is next to nothing: class means of 400 rows."""
    search = {"model.learning_rate": {"low": 1e-4, "high": 1e-2}}
    trials = tune(StudySpec(stack(["head/prototypes"], config(path)), search, "cost", TRIALS + 2)).trials
    return (trials[-1].datetime_start - trials[1].datetime_start).total_seconds() / TRIALS


def write_table(count: int) -> str:
    """Friedman's first function, with 15 columns of noise."""
    random = np.random.default_rng(0)
    x = random.random((count, TABLE_COLUMNS), dtype=np.float32)
    target = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
    table = pd.DataFrame(x).add_prefix("x").assign(target=target + random.standard_normal(count))
    table.to_parquet(f"{count}.parquet")
    return f"{count}.parquet"


def measure_table(path: str) -> tuple[float, float, float]:
    """Return the seconds, the process's peak resident MiB and the validation RMSE of `nystrom fit`."""
    settings = merge(config(path), {"model.head": None})
    began = time.perf_counter()
    error = fit(settings).metrics["val/rmse"]
    return time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10, error


def afresh(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def main() -> None:
    parts = sys.argv[1:] or ["features", "table"]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if "features" in parts:
            small = write_rows(400)
            print("| Rows | Fit | µs a row | Peak working memory |\n|---:|---:|---:|---:|")
            for count in ROWS:
                seconds, memory = afresh(measure, write_rows(count), small)
                print(f"| {count:,} | {seconds:.1f} s | {1e6 * seconds / count:.0f} | {memory:.0f} MiB |", flush=True)
            print(f"\nThe framework's own cost: {seconds_a_trial(small):.2f} s a trial\n")
        if "table" in parts:
            print("| Rows | Fit | Peak memory | Validation RMSE |\n|---:|---:|---:|---:|")
            for count in TABLE_ROWS:
                seconds, memory, error = afresh(measure_table, afresh(write_table, count))
                print(f"| {count:,} | {seconds:.0f} s | {memory:,.0f} MiB | {error:.3f} |", flush=True)


if __name__ == "__main__":
    main()
