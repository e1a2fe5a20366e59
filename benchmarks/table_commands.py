"""What whole commands cost on tables: a first fit, many rows, a time limit, two ranks and a busy machine.

Usage: python benchmarks/table_commands.py DATA_DIR [--only NAME...]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path
from typing import NamedTuple

import psutil
from table_models import Table, friedman, predicted

import nystrom

PART_ROWS = 100_000


class Cost(NamedTuple):
    seconds: float
    mebibytes: float


def python(*arguments: object, **environment: str) -> Cost:
    """Run a process, and return its time and its peak resident memory."""
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *map(str, arguments)]
        process = psutil.Popen(command, stdout=output, stderr=output, env=os.environ | environment)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        if process.returncode:
            output.seek(0)
            raise SystemExit(output.read())
    return Cost(time.perf_counter() - began, peak / 2**20)


def fit(path: object, *flags: object, **environment: str) -> tuple[Cost, dict]:
    """Return what ``nystrom fit`` has cost, and its results."""
    cost = python("-m", "nystrom", "fit", "--data.path", path, "--results", "fit.json", *flags, **environment)
    return cost, json.loads(Path("fit.json").read_text())


def saved(folder: Path, most_rows: int | None = None) -> tuple[Table, list[str]]:
    """Write a table's training rows, and return it with the flags that it needs."""
    table = Table.read(folder, most_rows)
    table.train.to_csv("train.csv", index=False)
    flags = ["--data.kinds", json.dumps(dict.fromkeys(table.codes, "category"))]
    return table, [*flags, "--data.time", table.time] if table.time else flags


def error(table: Table, results: dict) -> float:
    return table.error(predicted(nystrom.load(results["checkpoint"]), table, table.test))


def first_fit(data: Path) -> Iterator[str]:
    saved(data / "tables" / "churn", 500)
    turns = [(fit("train.csv")[0].seconds, python("-c", "import torch").seconds) for _ in range(3)]
    ours, bare = map(min, zip(*turns, strict=True))
    yield f"A fit of 500 rows of `churn` | {ours:.1f} s, {ours / bare:.1f} times `import torch`"


def many_rows(_: Path) -> Iterator[str]:
    Path("rows").mkdir()
    for parts in (10, 100):
        for part in range(parts):
            friedman(PART_ROWS, part).to_parquet(f"rows/{part}.parquet")
        cost, results = fit("rows")
        score = f"validation RMSE {results['metrics']['val/rmse']:.3f}"
        yield f"A fit of {parts * PART_ROWS:,} rows | {cost.seconds:.0f} s, {cost.mebibytes:,.0f} MiB, {score}"


def streaming(_: Path) -> Iterator[str]:
    friedman(20_000).to_parquet("train.parquet")
    predict = ["-m", "nystrom", "predict", "--ckpt_path", fit("train.parquet")[1]["checkpoint"]]
    friedman(PART_ROWS).to_parquet("first.parquet")
    python(*predict, "--data.path", "first.parquet")  # This compiles the fused pass.
    for suffix in ("csv", "parquet"):
        for count in (PART_ROWS, 10 * PART_ROWS):
            getattr(friedman(count), f"to_{suffix}")(f"new.{suffix}", index=False)
            cost = python(*predict, "--data.path", f"new.{suffix}", "--output", f"out.{suffix}")
            yield f"Predicting {count:,} rows of {suffix} | {cost.seconds:.0f} s, {cost.mebibytes:,.0f} MiB"


def time_limits(data: Path) -> Iterator[str]:
    for name in ("protein", "flights"):
        table, flags = saved(data / "everyday" / name)
        for limit in (5, 15):
            results = fit("train.csv", *flags, "--model.time_limit", limit)[1]
            seconds = results["metrics"]["fit/seconds"]
            yield f"`{name}` within {limit} s | {seconds:.1f} s, error {error(table, results):.4f}"


def ranks(data: Path) -> Iterator[str]:
    table, flags = saved(data / "everyday" / "flights")
    for count in (1, 2):
        cost, results = fit("train.csv", *flags, "--trainer.devices", count, OMP_NUM_THREADS="1")
        times = f"{results['metrics']['fit/seconds']:.1f} s, the command {cost.seconds:.1f} s"
        yield f"`flights` on {count} ranks of one thread | {times}, error {error(table, results):.4f}"
    # Where two virtual cores share a real one, not even separate fits run twice as fast.
    with ThreadPoolExecutor(2) as pool:
        command = "-m", "nystrom", "fit", "--data.path", "train.csv", *flags
        costs = list(pool.map(lambda _: python(*command, OMP_NUM_THREADS="1"), range(2)))
    yield f"Two separate commands of one thread, at once | {max(cost.seconds for cost in costs):.1f} s"


def busy_machine(data: Path) -> Iterator[str]:
    saved(data / "tables" / "california")
    for count in (0, os.cpu_count() or 1):
        with ExitStack() as stack:
            for _ in range(count):
                busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(busy.kill)
            seconds = fit("train.csv")[1]["metrics"]["fit/seconds"]
        yield f"`california` beside {count} busy processes | {seconds:.1f} s"


WORK = {work.__name__: work for work in (first_fit, many_rows, streaming, time_limits, ranks, busy_machine)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("--only", nargs="+", choices=WORK, default=list(WORK))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Work | Cost |\n|---|---|")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            for row in WORK[name](options.data):
                print(f"| {row} |", flush=True)


if __name__ == "__main__":
    main()
