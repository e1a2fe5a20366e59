"""Draw the manual's pictures of the idea, and that of error against time from its table of results.

Usage: python benchmarks/figures.py
"""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits, make_moons

from nystrom.features import Nystrom
from nystrom.heads import GaussianProcessHead, LinearHead
from nystrom.kernels import ColumnMetric, Gaussian
from nystrom.landmarks import KMeans
from nystrom.ops import hadamard
from nystrom.solvers import MetricLearning, Ridge

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = np.array(["#0072b2", "#d55e00"])


def panels(count: int, height: float = 3.0) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(9, height), layout="constrained")
    axes = figure.subplots(1, count)
    for each in axes:
        each.set(xticks=[], yticks=[])
    return figure, axes


def moons(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    x, labels = make_moons(count, noise=0.13, shuffle=False, random_state=0)
    return torch.tensor(x).float(), torch.tensor(labels)


def landmarks() -> Figure:
    (x, labels), (figure, axes) = moons(300), panels(3)
    grid = torch.stack(torch.meshgrid(torch.linspace(-1.5, 2.5, 120), torch.linspace(-1, 1.5, 120), indexing="xy"), 2)
    for count, each in zip((3, 8, 32), axes, strict=True):
        head = LinearHead(Nystrom(Gaussian(gamma=2.0), count, landmarks=KMeans()), Ridge()).initialize(x, labels)
        chosen = head(grid.flatten(0, 1)).diff().reshape(120, 120)
        each.contourf(*grid.unbind(2), chosen, [-1e9, 0, 1e9], colors=list(COLOURS), alpha=0.13)
        each.scatter(*x.T, c=COLOURS[labels], s=6, alpha=0.6)
        each.scatter(*head.features.points.T, c="black", marker="X", s=55, edgecolors="white")
        each.set_title(
            f"{count} landmarks: {(head(x).argmax(1) == labels).float().mean():.0%} of these rows right", size=10
        )
    return figure


def mixing() -> Figure:
    x, (figure, axes) = moons(200)[0], panels(3, 3.3)
    features = Nystrom(Gaussian(gamma=2.0), 16).initialize(x)
    similarities, mixed = features.columns(x), features(x)
    matrices = {
        "The kernel between 200 rows": (-2 * torch.cdist(x, x).square()).exp(),
        "From 16 similarities, without W": similarities @ similarities.T,
        "From the same, with W": mixed @ mixed.T,
    }
    for each, (title, matrix) in zip(axes, matrices.items(), strict=True):
        each.imshow(matrix, cmap="Blues")
        each.set_title(title, size=10)
    return figure


def metric() -> Figure:
    x = torch.rand(300, 2, generator=torch.Generator().manual_seed(0)) * 3.4 - 1.7
    labels = (torch.sin(5 * x[:, 0]) > 0).long()
    kernel = Gaussian(metric=ColumnMetric(ramps=0, steps=0))
    head = GaussianProcessHead(kernel, MetricLearning(steps=150)).initialize(x, labels)
    figure, axes = panels(2, 3.4)
    chosen = int((x - torch.tensor([0.25, 0])).norm(dim=1).argmin())
    for each, title, space in zip(axes, ("plain distance", "the learned metric"), (x, head.space(x)), strict=True):
        nearest = (space - space[chosen]).norm(dim=1).argsort()[1:21]
        each.scatter(*x.T, c=COLOURS[labels], s=12)
        each.scatter(*x[nearest].T, facecolors="none", edgecolors="black", s=60)
        each.scatter(*x[chosen], c="black", marker="*", s=170)
        each.set(xlabel="A column that decides the class", ylabel="A column of noise")
        each.set_title(f"The star's 20 nearest rows by {title}", size=10)
    return figure


def fast_nys() -> Figure:
    seed, (figure, axes) = torch.tensor(load_digits().images[3]).float().flatten(), panels(7, 1.6)
    signs = hadamard(torch.eye(64)).sign()
    for each, row in zip(axes, (0, 1, 2, 4, 8, 16, 36), strict=True):
        each.imshow((signs[row] * seed).reshape(8, 8), cmap="RdBu", vmin=-16, vmax=16)
        each.set_title(f"Landmark {row + 1}" if row else "The seed", size=10)
    return figure


def results() -> dict[str, dict[str, tuple[float, float]]]:
    """Return each model's fit time and error on each suite, from the first table of the page."""
    found: dict[str, dict[str, tuple[float, float]]] = {}
    page = (DOCS / "benchmarks" / "tables.md").read_text("utf-8")
    for line in page[page.index("| 16 small tables") : page.index("| The first 300")].splitlines():
        suite, model, error, _, _, time, _ = (cell.strip(" *`") for cell in line.split("|")[1:-1])
        if suite:
            models = found[suite.partition(",")[0]] = {"CatBoost": (1.0, 1.0)}
        if not model.startswith("Its"):
            models[model] = float(time), float(error)
    return found


def error_against_time() -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots(1, 2, sharex=True, sharey=True)
    for each, (suite, models) in zip(axes, results().items(), strict=True):
        each.plot(*zip(*(point for name, point in models.items() if name.islower()), strict=True), color=COLOURS[0])
        for name, point in models.items():
            colour = COLOURS[0] if name.islower() else "#555555"
            each.scatter(*point, c=colour, s=45, zorder=3)
            each.annotate(
                f"nystrom {name}" if name.islower() else name,
                point,
                (5, -13 if name == "best" else 6),
                textcoords="offset points",
                c=colour,
            )
        ticks = [0.03, 0.1, 0.3, 1, 3]
        each.set(title=suite, xscale="log", xlim=(0.02, 20), ylim=(0.88, 1.08), xlabel="Fit time, relative to CatBoost")
        each.set_xticks(ticks, list(map(str, ticks)))
        each.minorticks_off()
        each.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("Error, relative to CatBoost")
    return figure


@torch.no_grad()
def main() -> None:
    drawings = {"idea-landmarks": landmarks, "idea-mixing": mixing, "idea-metric": metric, "idea-fast-nys": fast_nys}
    for name, draw in (drawings | {"error-against-time": error_against_time}).items():
        draw().savefig(DOCS / "images" / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
