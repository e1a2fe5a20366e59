"""Class names as examples: an anchor for each class, or the rows that match its name best."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.core.sources import Mapped, Stacked
from nystrom.examples import Examples
from nystrom.few_labels.graph import NEIGHBORS, Graph

#: An anchor leans on the rows nearest to its name: this share of an average class, so that most are its own.
NEAREST_SHARE = 0.25
#: Where there is no anchor, so many rows stand for a class.
MATCHED_ROWS = 5
#: With few rows their mean is noisy, so the names' own mean counts as this many more.
CENTRE_PRIOR_ROWS = 8
#: Telling names put a row's own class this many standard deviations ahead, or more, and useless ones put it level.
TELLING_EFFECT = 0.6


@dataclass(frozen=True)
class Similarities:
    """The features of some rows and of the names, from an encoder that puts a row near the name of its class."""

    rows: Tensor
    names: Tensor

    @cached_property
    def centre(self) -> Tensor:
        return (self.rows.sum(0) + CENTRE_PRIOR_ROWS * self.names.mean(0)) / (len(self.rows) + CENTRE_PRIOR_ROWS)

    @cached_property
    def directions(self) -> Tensor:
        """The unit names, centred by their own mean, since names resemble each other more than they do any row."""
        return normalize(self.names - self.names.mean(0))

    @cached_property
    def points(self) -> Tensor:
        return normalize(self.rows - self.rows.mean(0))

    @cached_property
    def cosines(self) -> Tensor:
        return self.points @ self.directions.T

    def probabilities(self) -> Tensor:
        """Return each row's class by the names alone.

        Centring removes a name's pull on all rows, and so also the sign that its class is common. Half is a compromise.
        """
        scores = (self.rows - self.rows.mean(0) / 2) @ self.directions.T
        # Standardised scores give probabilities so soft that a head can copy them closely.
        return (scores / scores.std(1).mean().clamp(min=1e-12)).softmax(1)

    def log_odds_of_telling(self, positions: Tensor, labels: Tensor) -> float:
        """Return the log likelihood ratio of telling names over useless ones, given some rows' labels."""
        cosines = self.cosines - self.cosines.mean(1, keepdim=True)
        leads = cosines[positions, labels] / cosines.square().mean().sqrt().clamp(min=1e-12)
        return float((TELLING_EFFECT * leads - TELLING_EFFECT**2 / 2).sum())

    def anchors(self) -> Tensor:
        """Return a typical row for each class: halfway between its name and the rows that are nearest to that."""
        count = int(NEAREST_SHARE * len(self.rows) / len(self.names))
        nearest = normalize(self.points[self.cosines.topk(count, dim=0).indices].sum(0))
        radius = (torch.cat([self.rows, self.names]) - self.centre).norm(dim=1).mean()
        return self.centre + radius * normalize(self.directions + nearest)

    def best_matches(self, open_rows: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """Return the positions and classes of the ``open_rows`` in which a name has the widest lead over the others.

        Args:
            wanted: How many to find for each class. None gets more than half of an average class.
        """
        cosines = self.cosines
        best = cosines.topk(2).values
        margins = cosines - torch.where(cosines == best[:, :1], best[:, 1:], best[:, :1])
        margins[~open_rows] = -torch.inf
        available = int(open_rows.sum())
        most = max(1, available // len(self.names) // 2)
        # The classes take turns, so that none has only what the others leave.
        labels = (torch.arange(most)[:, None] < wanted).nonzero()[:available, 1]
        positions = []
        for label in labels:
            positions.append(int(margins[:, label].argmax()))
            margins[positions[-1]] = -torch.inf
        return torch.tensor(positions, dtype=torch.long), labels


def expected_accuracy(points: Tensor, probabilities: Tensor) -> float:
    """Guess how often the names are right from how often neighbours get the same name. It only sets confidence."""
    chance = 1 / probabilities.shape[1]
    neighbors = min(max(1, int(NEAREST_SHARE * chance * len(points))), NEIGHBORS)
    kappa = Graph(points, neighbors).agreement(probabilities.argmax(1)) if len(points) > 1 else 0.0
    return chance + (1 - chance) * max(kappa, 0.0)


@dataclass(frozen=True)
class NamedRows:
    """What the names add to a fit.

    Attributes:
        rows: The rows of the source that count as labelled. Those past its end are the ``anchors``.
        labels: Their classes.
        weights: How many labelled rows each counts for.
        anchors: Features that no real row has; none where real rows stand for the names.
        guessed_rows: Unlabelled rows that were compared with the names.
        probabilities: Their classes by the names alone.
        accuracy: How often to expect those to be right.
        first_feature: Where the features of a table's texts and images begin. Only those tell the neighbours.
    """

    rows: Tensor
    labels: Tensor
    weights: Tensor
    anchors: Tensor
    guessed_rows: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.long))
    probabilities: Tensor = field(default_factory=lambda: torch.empty(0))
    accuracy: float = 0.0
    first_feature: int = 0

    def after(self, data: Examples) -> Examples:
        """Return the labelled examples, and after them these rows."""
        mean_weight = 1.0 if data.weights is None or not len(data) else float(data.weights.float().mean())
        own = Examples(data.source, self.rows, self.labels, weights=mean_weight * self.weights)
        own = replace(own, groups=torch.arange(len(own)), held_back=torch.zeros(len(own), dtype=torch.bool))
        if data.times is not None:
            # The names were known before any row.
            own = replace(own, times=data.times.min().expand(len(own)))
        if data.weights is None and (self.weights != 1).any():
            data = replace(data, weights=torch.ones(len(data)))
        joined = with_anchors(data, self.anchors).joined(own)
        return replace(joined, unlabeled=data.unlabeled[~torch.isin(data.unlabeled, self.rows)])


def with_anchors(data: Examples, anchors: Tensor) -> Examples:
    """Return the examples with the anchors as the last rows of their source."""
    if not len(anchors):
        return data
    device = data.first.device
    return replace(data, source=Stacked([data.source, Mapped(anchors, lambda x: x.to(device))]))
