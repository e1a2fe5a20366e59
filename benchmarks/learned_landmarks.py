"""Learned landmarks beside scikit-learn's Nystroem with as many, and an MLP with as many stored numbers.

Usage: python benchmarks/learned_landmarks.py DATA_DIR [--plot FILE]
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

from nystrom.data import read_dataset
from nystrom.estimators import NystromClassifier
from nystrom.features import Dense
from nystrom.heads import LinearHead
from nystrom.inference import Predictor, stored_numbers
from nystrom.solvers import Refinement

CASES = {"mnist": [32, 128], "letter": [256]}
METHODS = ["Learned landmarks", "scikit-learn, same m", "MLP, same size"]


def load(path: Path) -> list[np.ndarray]:
    dataset = read_dataset(path)
    splits = [dataset.splits[name] for name in ("train", "test")]
    x, x_test = (split.rows[torch.arange(len(split.rows))].flatten(1).numpy() for split in splits)
    if dataset.schema.kind == "table":
        scaler = StandardScaler().fit(x)
        x, x_test = scaler.transform(x), scaler.transform(x_test)
    return [x, splits[0].targets.numpy(), x_test, splits[1].targets.numpy()]


def measure(data: list[np.ndarray], count: int) -> tuple[list[float], int, float]:
    """Return the three test accuracies, our stored numbers and our seconds."""
    x, y, x_test, y_test = data
    began = time.perf_counter()
    ours = NystromClassifier(count, learn_landmarks=True, random_state=0).fit(x, y)
    seconds, size = time.perf_counter() - began, stored_numbers(ours.head_)
    peer = make_pipeline(
        Nystroem(gamma=1 / (2 * x.var(0).sum()), n_components=count, random_state=0), RidgeClassifier(1e-3)
    ).fit(x, y)
    # The MLP gets our optimiser, steps and input noise, so only the architecture differs.
    units = round(size / (x.shape[1] + 1 + len(ours.classes_)))
    mlp = LinearHead(Dense([units]), refinement=Refinement()).initialize(torch.from_numpy(x), torch.from_numpy(y))
    scores = [ours.score(x_test, y_test), peer.score(x_test, y_test), (Predictor(mlp).labels(x_test) == y_test).mean()]
    return [100 * float(score) for score in scores], size, seconds


def draw(rows: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, method in enumerate(METHODS):
        errors = [100 - scores[place] for scores in rows.values()]
        axes.bar_label(axes.bar(np.arange(len(rows)) + 0.27 * (place - 1), errors, 0.27, label=method), fmt="%.1f")
    axes.set_xticks(range(len(rows)), list(rows))
    axes.set(ylabel="Test error (%)")
    axes.margins(y=0.35)
    axes.legend(ncols=3, loc="upper center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--plot", type=Path)
    options, rows = parser.parse_args(), {}
    print("| Data | Landmarks | Stored numbers | Fit | " + " | ".join(METHODS) + " |\n|---" + "|---:" * 6 + "|")
    for name, counts in CASES.items():
        data = load(options.data / name)
        for count in counts:
            scores, size, seconds = measure(data, count)
            rows[f"{name}, m = {count}"] = scores
            shown = " | ".join(f"{score:.2f}" for score in scores)
            print(f"| {name} | {count} | {size:,} | {seconds:.0f} s | {shown} |", flush=True)
    if options.plot:
        draw(rows, options.plot)


if __name__ == "__main__":
    main()
