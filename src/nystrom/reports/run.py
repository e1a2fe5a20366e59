"""The pictures that a run keeps of its model."""

from pathlib import Path

import torch

from nystrom.examples import Examples
from nystrom.features import Nystrom, PseudoLandmarks
from nystrom.model.network import Network
from nystrom.reports.pictures import confusion_figure, contact_sheet, landmark_map, save_figure
from nystrom.tasks import Scores, Task

SHOWN_IMAGES, SHOWN_ROWS = 64, 1000


def draw_confusion(folder: Path, split: str, scores: Scores, task: Task) -> None:
    """Write a split's confusion matrix, if its scores have one."""
    if scores.confusion is not None:
        title = f"{split}: {scores.metrics['accuracy']:.2%} right"
        save_figure(confusion_figure(scores.confusion, task.classes, title), folder / f"confusion_{split}.png")


def draw_landmarks(folder: Path, network: Network, inputs: Examples, features: Examples) -> None:
    """Write the landmarks as images if they are some, and otherwise as points among the training rows."""
    maps = [part for part in network.head.modules() if isinstance(part, Nystrom | PseudoLandmarks)]
    points = [part.points.detach().flatten(1) for part in maps if part.points[0].numel() == features.width]
    if network.schema.image and (anchored := network.anchored_maps()):
        rows = anchored[0].rows.cpu()
        shown = rows[:SHOWN_IMAGES]
        labelled = inputs.select(torch.isin(inputs.rows, shown))
        names = dict(zip(labelled.rows.tolist(), inputs.task.describe(labelled.require_targets()), strict=True))
        captions = [names.get(row, "unlabelled")[:20] for row in shown.tolist()]
        figure = contact_sheet(inputs.read(shown), captions, f"{len(shown)} of {len(rows):,} landmarks")
    elif points and len(features) > 1:
        sample = features.at_most(SHOWN_ROWS)
        figure = landmark_map(sample.read(sample.rows), sample.strata, torch.cat(points))
    else:
        return
    save_figure(figure, folder / "landmarks.png")
