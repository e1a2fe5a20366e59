"""head/projected and head/compact beside an MLP with as many stored numbers, and Nystroem with as many landmarks.

Usage: python benchmarks/learned_landmarks.py DATA_DIR [--seeds 3] [--plot FILE]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nystrom import Examples
from nystrom.core.spec import build
from nystrom.data import read_dataset
from nystrom.features import Dense
from nystrom.heads import Head, LinearHead
from nystrom.heads.defaults import projected_refinement
from nystrom.inference import Predictor, stored_numbers
from nystrom.workflows.configs import read_config, with_value

#: The landmarks with which head/compact stores as many numbers as head/projected.
CASES = {"mnist": 32, "letter": 240}
METHODS = ["head/projected", "head/compact", "MLP", "Nystroem"]


def load(path: Path) -> list[np.ndarray]:
    dataset = read_dataset(path)
    splits = [dataset.splits[name] for name in ("train", "test")]
    x, x_test = (split.rows[torch.arange(len(split.rows))].flatten(1).numpy() for split in splits)
    if dataset.schema.kind == "table":
        scaler = StandardScaler().fit(x)
        x, x_test = scaler.transform(x), scaler.transform(x_test)
    return [x, splits[0].targets.numpy(), x_test, splits[1].targets.numpy()]


def measure(data: list[np.ndarray], count: int, seed: int) -> list[tuple[float, int, float]]:
    """Return each method's test accuracy, stored numbers and seconds."""
    x, y, x_test, y_test = data
    examples, found = Examples.of(torch.from_numpy(x), torch.from_numpy(y), seed=seed), []

    def run(head: Head) -> None:
        began = time.perf_counter()
        head.initialize(examples)
        seconds = time.perf_counter() - began
        found.append((100 * (Predictor(head).labels(x_test) == y_test).mean(), stored_numbers(head), seconds))

    run(build(read_config("head/projected")["model"]["head"]))
    run(build(with_value(read_config("head/compact"), "model.head.features.max_landmarks", count)["model"]["head"]))
    # The MLP gets our optimiser, steps and input noise, so only the architecture differs.
    run(
        LinearHead(
            Dense([round(found[0][1] / (x.shape[1] + 1 + examples.n_outputs))]), refinement=projected_refinement()
        )
    )
    began, features = time.perf_counter(), Nystroem(gamma=0.5 / x.var(0).sum(), n_components=count, random_state=seed)
    peer = make_pipeline(features, RidgeClassifier(1e-3)).fit(x, y)
    size = count * (x.shape[1] + examples.n_outputs)
    return [*found, (100 * peer.score(x_test, y_test), size, time.perf_counter() - began)]


def draw(rows: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, method in enumerate(METHODS):
        errors = [100 - scores[place] for scores in rows.values()]
        axes.bar_label(axes.bar(np.arange(len(rows)) + 0.2 * (place - 1.5), errors, 0.2, label=method), fmt="%.1f")
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set(ylabel="Test error (%)")
    axes.margins(y=0.35)
    axes.legend(ncols=4, loc="upper center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options, rows = parser.parse_args(), {}
    print("| Data | Model | Accuracy | Stored numbers | Fit |\n|---|---|---:|---:|---:|")
    for name, count in CASES.items():
        data = load(options.data / name)
        results = np.array([measure(data, count, seed) for seed in range(options.seeds)])
        rows[name] = results.mean(0)[:, 0].tolist()
        for method, (score, size, seconds), spread in zip(METHODS, results.mean(0), results.std(0)[:, 0], strict=True):
            print(f"| {name} | {method} | {score:.2f} ± {spread:.2f} | {size:,.0f} | {seconds:.0f} s |", flush=True)
    if options.plot:
        draw(rows, options.plot)


if __name__ == "__main__":
    main()
