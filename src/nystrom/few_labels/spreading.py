"""Soft labels for unlabelled rows, from a neighbour graph and a ridge fit that check each other."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from nystrom.core.sampling import round_robin
from nystrom.few_labels.graph import Graph, with_class_directions
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.ops.distances import squared_distances

RIDGE_ROWS = 2048
RIDGE_PENALTY = 0.6
#: The ridge scores' inverse temperature where every row is one edge from a label.
RIDGE_INVERSE_TEMPERATURE = 8.0
SMOOTHING_STEPS = 4.0
#: How far classes are pulled towards the labels' proportions when no prior is given: 0 is not, 1 is fully.
PRIOR_STRENGTH = 0.6
#: At this many labels per class, a guessed label counts half as much as a given one.
HALF_TRUST = 20
#: Where neighbours agree on the ridge fit's classes less than this, the graph follows something else, such as topics.
LEAST_AGREEMENT = 0.5
#: Below this many labels per class the ridge fit is too noisy to judge a graph by. The guesses must then agree so much.
NOISY_SHOTS, LEAST_OWN_AGREEMENT = 3, 0.45
BLOCK_ROWS = 4096
FOLDS = 5
ENOUGH_HELD_OUT = 1000
LEAST_HELD_OUT = 8
CALIBRATION_ROWS = 768


@dataclass(frozen=True)
class Guess:
    """What is guessed for the unlabelled points, in their order.

    Attributes:
        probabilities: Soft labels (n, c).
        weights: How much each counts beside a labelled point.
        calibration_rows: A mask of a few that are as hard as the labelled points, unlike a row of no known class.
        accuracy: The accuracy to expect on the calibration rows; None if there are names, and no label could be hidden.
    """

    probabilities: Tensor
    weights: Tensor
    calibration_rows: Tensor
    accuracy: float | None


def spread_labels(
    points: Tensor,
    known: Tensor,
    labels: Tensor,
    prior: Tensor | None,
    generator: torch.Generator,
    named: Tensor | None = None,
) -> Guess | None:
    """Guess the unlabelled points' classes, or return None if the graph would mislead.

    Args:
        points: The pool, as ``embed`` returns it.
        known: Which points are labelled, with classes taking turns as in ``round_robin``.
        labels: Their classes. Every class from 0 up occurs.
        prior: The classes' shares of the pool, where they are known.
        generator: Draws the calibration rows.
        named: Marks those of the ``known`` points that have their class from its name, and not from a label.
    """
    everything = torch.ones_like(known).bool()
    named = ~everything if named is None else named
    spreader = _Spreader(points, Graph(points), known, labels, prior, named)
    held_out = spreader.cross_validate()
    probabilities, scores = spreader.run(everything)
    follows_classes = spreader.graph.agreement(scores.argmax(1)) >= LEAST_AGREEMENT
    noisy = len(known) < NOISY_SHOTS * scores.shape[1] and not named.any()
    coherent = noisy and spreader.graph.agreement(probabilities.argmax(1)) >= LEAST_OWN_AGREEMENT
    # A prior can act only through the guesses, which the names can make without the graph.
    trusted = follows_classes or coherent or (prior is not None and bool(held_out or not named.any()))
    lead = _lead(held_out.hits, held_out.ridge_hits) if held_out else 0.0
    # Labels of some classes cannot speak against guesses that also have to find the others.
    if len(labels[~named].unique()) < scores.shape[1]:
        lead = 0.0
    if lead < (-2 if trusted else 2):
        return None
    first = probabilities[spreader.unknown]
    if follows_classes and points.shape[1] >= NORMALIZE_MIN_WIDTH:
        # A name lies at the edge of its class, so it moves halfway to the mean of the guesses.
        means = normalize(probabilities.T.to(points) @ points)
        points[known[named]] = normalize(points[known[named]] + means[labels[named]])
        points = with_class_directions(points, probabilities.argmax(1))
        second = _Spreader(points, Graph(points), known, labels, prior, named)
        # Every label has shaped the second graph, so hidden ones can only speak against it, and cannot score it.
        again = second.cross_validate()
        if not (held_out and again and _lead(again.hits, held_out.hits) < 0):
            probabilities, _ = second.run(everything)
    guessed = probabilities[spreader.unknown]
    count = min(CALIBRATION_ROWS, len(guessed) // 8)
    accuracy = None
    if held_out:
        accuracy, drawn = _share_of(held_out.hits), held_out.draw_alike(first, count, generator)
    else:
        if not named.any():
            accuracy = _simulated_accuracy(spreader.points, spreader.graph, probabilities.argmax(1), prior, generator)
        drawn = torch.randperm(len(guessed), generator=generator)[:count]
    mask = torch.zeros(len(guessed), dtype=torch.bool).index_fill_(0, drawn, True)
    return Guess(guessed, spreader.weights(probabilities), mask, accuracy)


def balance(probabilities: Tensor, prior: Tensor, strength: float) -> Tensor:
    """Move the classes' totals towards ``prior``, all the way at a ``strength`` of 1, by Sinkhorn's iteration."""
    factors = torch.ones_like(prior)
    for _ in range(30):
        totals = (probabilities @ factors).reciprocal() @ probabilities
        factors = (prior * len(probabilities) / totals) ** strength
        factors /= factors.max()
    return normalize(probabilities * factors, p=1, eps=1e-30)


def _simulated_accuracy(
    points: Tensor, graph: Graph, guessed: Tensor, prior: Tensor | None, generator: torch.Generator
) -> float:
    """Where no label can be spared, take the guesses for the truth, and see how well one of each class recovers it."""
    classes, hits = int(guessed.max()) + 1, []
    for _ in range(FOLDS if classes < 50 else 1):
        known = round_robin(guessed, generator)[:classes]
        spreader = _Spreader(points, graph, known, guessed[known], prior, torch.zeros(classes, dtype=torch.bool))
        probabilities, _ = spreader.run(torch.ones(classes, dtype=torch.bool))
        hits.append((probabilities.argmax(1) == guessed)[spreader.unknown])
    return _share_of(torch.cat(hits))


def _lead(hits: Tensor, others: Tensor) -> float:
    """Return by how many standard errors of McNemar's test the first guesses are right more often."""
    gains = hits.float() - others.float()
    return float(gains.sum() / gains.abs().sum().clamp(min=1).sqrt())


def _share_of(hits: Tensor) -> float:
    """Return the share of hits by Jeffreys' rule: a few rows that are all right do not prove certainty."""
    return (float(hits.sum()) + 0.5) / (len(hits) + 1)


@dataclass(frozen=True)
class _HeldOut:
    """What was guessed for labelled points while their labels were hidden."""

    probabilities: Tensor
    ridge_choices: Tensor
    labels: Tensor

    @property
    def hits(self) -> Tensor:
        return self.probabilities.argmax(1) == self.labels

    @property
    def ridge_hits(self) -> Tensor:
        return self.ridge_choices == self.labels

    def draw_alike(self, probabilities: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """Draw other guesses so that each quarter of these, by confidence, is matched by a quarter of the draw."""
        limits = self.probabilities.amax(1).quantile(torch.tensor([0.25, 0.5, 0.75]))
        quarters = torch.bucketize(probabilities.amax(1), limits)
        return round_robin(quarters, generator)[:count]


class _Spreader:
    """One pool and its graph, which runs on different subsets of the labels share."""

    def __init__(
        self, points: Tensor, graph: Graph, known: Tensor, labels: Tensor, prior: Tensor | None, named: Tensor
    ) -> None:
        self.named = named
        self.known, self.labels, self.targets = known, labels, one_hot(labels).float()
        self.unknown = torch.ones(len(points), dtype=torch.bool).index_fill_(0, known, False)
        self.points, self.graph, classes = points, graph, self.targets.shape[1]
        self.trust = HALF_TRUST / (HALF_TRUST + len(known) / classes)
        self.prior = normalize(self.targets.sum(0) + 2 if prior is None else prior, p=1, dim=0)
        # A small pool strays from the prior by chance alone.
        guessed = len(points) - len(known)
        strength = PRIOR_STRENGTH * self.trust if prior is None else 1.0
        self.prior_strength = strength * guessed / (guessed + 2 * classes)

    def run(self, shown: Tensor) -> tuple[Tensor, Tensor]:
        """Return each point's soft label and its ridge scores, given the labels that the mask shows."""
        known, targets = self.known[shown], self.targets[shown]
        free = torch.ones_like(self.unknown).index_fill_(0, known, False)

        def balanced(odds: Tensor) -> Tensor:
            odds[free] = balance(normalize(odds[free] + 1e-12, p=1), self.prior, self.prior_strength)
            odds[known] = targets
            return odds

        # A random walk covers h edges in about h² steps.
        hops = self.graph.mean_hops(known)
        seeds = torch.zeros(len(free), len(self.prior)).index_copy_(0, known, targets)
        reached = self.graph.diffuse(seeds, 2 * hops**2).clamp_(min=0)
        # Without equal totals, the class whose labels have the most edges would reach most points.
        reached *= self.prior / reached.sum(0)
        reached += 1e-6 * reached.mean()

        # Weight the ridge fit less when labels are many edges away, since it sees only straight-line distance.
        scores = self._ridge_scores(shown)
        unit = float(scores[free].amax(1).mean().clamp(min=1e-6))
        first = balanced((reached.log_() + scores * (RIDGE_INVERSE_TEMPERATURE / hops / unit)).softmax(1))
        smoothed = normalize(self.graph.diffuse(first, SMOOTHING_STEPS).clamp_(min=0), p=1)
        return balanced(smoothed.square_()), scores

    def _ridge_scores(self, shown: Tensor) -> Tensor:
        """Return every point's scores, summing to zero, under exact kernel ridge regression with an intercept."""
        chosen = shown.nonzero()[: max(RIDGE_ROWS, len(self.prior)), 0]
        anchors, targets = self.points[self.known[chosen]], self.targets[chosen]

        def kernel(points: Tensor) -> Tensor:
            # The mean squared distance between embedded points is 2.
            return squared_distances(points, anchors).mul_(-0.5).exp_().cpu()

        gram = kernel(anchors)
        mean = gram.mean(0)
        system = gram - mean - mean[:, None] + mean.mean() + RIDGE_PENALTY * torch.eye(len(anchors))
        duals = torch.linalg.solve(system, targets - targets.mean(0))
        scores = torch.cat([kernel(block) @ duals for block in self.points.split(BLOCK_ROWS)])
        scores += targets.mean(0) - mean @ duals
        return scores - scores.mean(1, keepdim=True)

    def cross_validate(self) -> _HeldOut | None:
        """Hide the labels a fold at a time, until enough were hidden. A class keeps its name, or a last label."""
        given = self.targets * ~self.named[:, None]
        turns = (given.cumsum(0) * given).sum(1).long()
        spare = ~self.named & (self.targets.sum(0)[self.labels] > 1)
        if spare.sum() < max(LEAST_HELD_OUT, float(given.sum()) / 2):
            return None
        parts, count = [], 0
        for fold in range(FOLDS):
            # All classes lose a label at once. One that alone had fewer would hardly ever be guessed.
            hidden = spare & (turns % FOLDS == fold)
            if hidden.any() and count < ENOUGH_HELD_OUT:
                probabilities, scores = self.run(~hidden)
                points = self.known[hidden]
                parts.append((probabilities[points], scores[points].argmax(1), self.labels[hidden]))
                count += len(points)
        return _HeldOut(*map(torch.cat, zip(*parts, strict=True)))

    def weights(self, probabilities: Tensor) -> Tensor:
        """Return the unlabelled points' weights, which fall as labels get plentiful."""
        # The pool may be lopsided. The head should still expect the classes as often as the prior has them.
        corrections = (self.prior / probabilities.mean(0)).clamp(0.2, 5)
        return self.trust * probabilities[self.unknown] @ corrections
