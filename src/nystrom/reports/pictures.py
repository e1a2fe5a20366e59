"""Figures of rows, classes and landmarks. Names are drawn as typed, never read as mathematics."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor

from nystrom.core.files import replacing

NAMED_CLASSES = 30


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110, format="png")


def confusion_figure(counts: Tensor, classes: Sequence[object], title: str) -> Figure:
    """Draw a confusion matrix with true classes as rows, shaded by each row's shares."""
    figure = Figure(figsize=(6.5, 6), layout="constrained")
    axes = figure.subplots()
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Predicted", ylabel="True", title=title)
    if len(classes) <= NAMED_CLASSES:
        names = [str(name)[:24] for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2), parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        for row, column in counts.nonzero().tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            size = 9 if len(classes) <= 12 else 5
            axes.text(column, row, str(int(counts[row, column])), ha="center", va="center", color=colour, size=size)
    return figure


def contact_sheet(images: Tensor, captions: Sequence[str], title: str) -> Figure:
    """Draw (n, channels, height, width) images in [0, 1] on a grid, each over its caption."""
    columns = min(len(images), max(8, math.ceil(len(images) ** 0.5)))
    rows = math.ceil(len(images) / columns)
    figure = Figure(figsize=(max(1.1 * columns, 4), 1.32 * rows + 0.4))
    axes = figure.add_axes((0.01, 0, 0.98, 1 - 0.4 / figure.get_figheight()))
    for place, (image, caption) in enumerate(zip(images, captions, strict=True)):
        left, top = place % columns, 1.2 * (place // columns)
        pixels = image.clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0)
        axes.imshow(pixels, extent=(left + 0.04, left + 0.96, top + 0.92, top))
        axes.text(left + 0.5, top + 0.96, caption, ha="center", va="top", size=6, parse_math=False)
    axes.set(xlim=(0, columns), ylim=(1.2 * rows, 0))
    axes.axis("off")
    figure.suptitle(title, y=1 - 0.1 / figure.get_figheight(), parse_math=False)
    return figure


def landmark_map(features: Tensor, strata: Tensor, landmarks: Tensor) -> Figure:
    """Draw landmarks among training rows, along the rows' first two principal directions."""
    features, landmarks = (torch.nn.functional.pad(x.flatten(1).float().cpu(), (0, 1)) for x in (features, landmarks))
    mean = features.mean(0)
    directions = torch.linalg.svd(features - mean, full_matrices=False).Vh[:2].T
    figure = Figure(figsize=(6.5, 6), layout="constrained")
    axes = figure.subplots()
    rows, marks = (features - mean) @ directions, (landmarks[:200] - mean) @ directions
    colours = [f"C{stratum}" for stratum in strata.tolist()]
    axes.scatter(rows[:, 0], rows[:, 1], s=14, c=colours, alpha=0.5, lw=0, label="Training rows")
    axes.scatter(marks[:, 0], marks[:, 1], s=22, c="black", marker="x", lw=1, label="Landmarks")
    shown = f"200 of {len(landmarks):,}" if len(landmarks) > 200 else str(len(landmarks))
    axes.set(title=f"{shown} landmarks", xlabel="First principal direction", ylabel="Second principal direction")
    axes.legend()
    return figure
