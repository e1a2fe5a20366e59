"""A row's novelty percentile: the rank of its outlier score among held-out rows."""

import torch
from torch import Tensor

from nystrom.core.slots import SlotModule
from nystrom.ops.distances import squared_distances

#: The classes' pooled covariance keeps this many directions, and this many times its mean eigenvalue is added to it.
DIRECTIONS, SHRINKAGE = 128, 2.0
#: An embedding's length counts only once it is this many deviations above the other signals.
LENGTH_ALLOWANCE = 2.0
#: The most ranks that are kept. The last thousandth is left for rows beyond all others, which float32 can still order.
RANKS = 999


class Novelty(SlotModule):
    """Turns a row's ``signals`` into the fraction of held-out rows that have a lower outlier score.

    An embedding is novel if its best class scores low, and if its Mahalanobis distance to every class is large. The
    classes are those of the given labels, since a head that was fitted to guesses has absorbed any unknown class in its
    pool. Any other row is novel if it is far from its nearest training row.
    """

    means: Tensor
    directions: Tensor
    centre: Tensor
    spread: Tensor
    reference: Tensor
    origin: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("origin", "means", "directions", "centre", "spread", "reference"):
            self.slot(name, optional=True)

    @property
    def by_classes(self) -> bool:
        return self.means.numel() > 0

    def fit_classes(self, features: Tensor, labels: Tensor) -> None:
        """Take the classes' means and their pooled covariance from labelled embeddings."""
        self.fill("origin", features.mean(0))
        points, members = self.directions_of(features), labels.unique(return_inverse=True)[1]
        counts = members.bincount()
        means = points.new_zeros(len(counts), points.shape[1]).index_add_(0, members, points) / counts[:, None]
        _, roots, directions = torch.linalg.svd(points - means[members], full_matrices=False)
        variances = roots[:DIRECTIONS].square()
        # Under Σ + sI, distance is Euclidean less the fraction λ / (λ + s) of its part along each direction.
        fractions = variances / (variances + SHRINKAGE * roots.square().sum() / points.shape[1] + 1e-6)
        self.fill("means", means)
        self.fill("directions", directions[:DIRECTIONS].T * fractions.sqrt())

    def directions_of(self, features: Tensor) -> Tensor:
        """Return embeddings centred, and of unit length."""
        return torch.nn.functional.normalize(features - self.origin)

    def signals(self, features: Tensor, outputs: Tensor, anchors: Tensor | None, excess: Tensor | float) -> Tensor:
        """Return (n, 3) or (n, 1) signals, which are higher for a novel row.

        Args:
            anchors: The features of training rows, which ``by_classes`` does without.
            excess: (n,), a squared distance that the features have lost, as when an outlying cell counts as empty.
        """
        if not self.by_classes:
            assert anchors is not None
            return (squared_distances(features, anchors).amin(1) + excess).log1p()[:, None]
        points = self.directions_of(features)
        explained = squared_distances(points @ self.directions, self.means @ self.directions)
        distances = (squared_distances(points, self.means) - explained).amin(1)
        lengths = ((features - self.origin).square().sum(1) + 1e-30).log()
        return torch.stack([_low_margin(outputs), distances, lengths], 1)

    def calibrate(self, signals: Tensor, outputs: Tensor | None = None) -> None:
        """Keep the outlier scores of held-out rows, whose ``outputs`` may have been calibrated since."""
        if self.by_classes and outputs is not None:
            signals = torch.cat([_low_margin(outputs)[:, None].to(signals), signals[:, 1:]], 1)
        spread = signals.std(0, correction=0)
        self.fill("centre", signals.mean(0))
        self.fill("spread", torch.where(spread > 0, spread, 1.0))
        ordered, count = self._outlier_scores(signals).sort().values, min(len(signals), RANKS)
        self.fill("reference", ordered[torch.arange(1, count + 1) * (len(ordered) + 1) // (count + 1) - 1])

    def _outlier_scores(self, signals: Tensor) -> Tensor:
        scaled = (signals - self.centre) / self.spread
        return scaled[:, :2].mean(1).maximum(scaled[:, 2] - LENGTH_ALLOWANCE) if self.by_classes else scaled[:, 0]

    def forward(self, signals: Tensor) -> Tensor:
        scores = self._outlier_scores(signals)
        rank = (self.reference < scores[:, None]).to(signals.dtype).sum(1)
        beyond = (scores - self.reference[-1]).relu()
        return (rank + beyond / (beyond + 4)) / (len(self.reference) + 1)


def _low_margin(outputs: Tensor) -> Tensor:
    return outputs.mean(1) - outputs.amax(1)
