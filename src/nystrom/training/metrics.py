"""Metrics kept as sums, so that they are exact over ranks with unequal or even no rows."""

import torch
from torch import Tensor
from torchmetrics import Metric

BINS = 15


class ClassScores(Metric):
    """Accuracy, balanced accuracy, macro F1, cross-entropy, Brier score and expected calibration error."""

    full_state_update = False
    confusion: Tensor
    gaps: Tensor
    sums: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.add_state("confusion", torch.zeros(classes, classes, dtype=torch.long), dist_reduce_fx="sum")
        self.add_state("gaps", torch.zeros(BINS, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("sums", torch.zeros(3, dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor, weights: Tensor) -> None:
        logs = logits.double().log_softmax(1)
        confidence, predicted = logs.exp().nan_to_num().max(1)
        truth = logs.gather(1, targets[:, None])[:, 0]
        self.confusion.index_put_((targets, predicted), torch.ones_like(targets), accumulate=True)
        bins = (confidence * BINS).long().clamp(max=BINS - 1)
        self.gaps.index_add_(0, bins, confidence - (predicted == targets).double())
        brier = (2 * logs).exp().sum(1) - 2 * truth.exp() + 1
        self.sums += torch.stack([-truth.sum(), (brier * weights).sum(), weights.double().sum()])

    def compute(self) -> dict[str, Tensor]:
        counts = self.confusion.double()
        right, actual, predicted, total = counts.diagonal(), counts.sum(1), counts.sum(0), counts.sum()
        return {
            "accuracy": right.sum() / total,
            "balanced_accuracy": (right / actual).nanmean(),
            "macro_f1": (2 * right / (actual + predicted)).nanmean(),
            "loss": self.sums[0] / total,
            "brier": self.sums[1] / self.sums[2],
            "calibration_error": self.gaps.abs().sum() / total,
            "samples": total,
            "confusion": self.confusion.clone(),
        }


class RegressionScores(Metric):
    """Mean squared error as the loss, its root, and R² averaged over the targets."""

    full_state_update = False
    sums: Tensor

    def __init__(self, origin: Tensor) -> None:
        super().__init__()
        # Moments about a point near the mean do not cancel.
        self.origin = origin.double()
        self.add_state("sums", torch.zeros(4, len(origin), dtype=torch.float64), dist_reduce_fx="sum")

    def update(self, outputs: Tensor, targets: Tensor, weights: Tensor) -> None:
        centred, errors = targets - self.origin, outputs.double() - targets
        self.sums += torch.stack([torch.ones_like(centred), centred, centred.square(), errors.square()]).sum(1)

    def compute(self) -> dict[str, Tensor]:
        count, total, squares, errors = self.sums
        variation = squares - total.square() / count
        explained = torch.where(variation > 0, 1 - errors / variation, (errors == 0).double())
        loss = (errors / count).mean()
        return {"rmse": loss.sqrt(), "r2": explained.mean(), "loss": loss, "samples": count[0]}
