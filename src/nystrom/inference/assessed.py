"""A folded network that gives its sets or intervals and its novelty too."""

import torch
from torch import Tensor, nn

from nystrom.core.folding import frozen_copy
from nystrom.core.precision import full_precision
from nystrom.inference.folding import fold_around_features
from nystrom.model.network import Network


class Assessed(nn.Module):
    """Inputs to ``scores``; with a ``coverage``, to ``set`` or ``lower`` and ``upper``; and to ``novelty``."""

    quantile: Tensor | None
    anchors: Tensor | None

    @torch.no_grad()
    def __init__(self, network: Network, coverage: float | None = None, novelty: bool = False) -> None:
        super().__init__()
        evidence = network.evidence
        if coverage is not None or novelty:
            evidence.require("novelty" if coverage is None else "coverage", held_out=True)
        self.task, self.folded = network.task, fold_around_features(network)
        self.conformal = frozen_copy(evidence.conformal, evidence.conformal.scores)
        self.novelty = frozen_copy(evidence.novelty) if novelty else None
        self.register_buffer("quantile", None if coverage is None else evidence.conformal.quantile(coverage).clone())
        by_neighbors = novelty and not evidence.novelty.by_classes
        self.register_buffer("anchors", network.sample_features().flatten(1) if by_neighbors else None)
        self.eval()

    def assess(self, x: Tensor, features: Tensor, scores: Tensor | None = None) -> dict[str, Tensor]:
        """Return the outputs by name, given the rows' ``folded.features`` and, if they are known, their scores."""
        with full_precision(features):
            scores = self.folded.scorer(features) if scores is None else scores
            outputs = {"scores": scores}
            if self.quantile is not None:
                outputs |= self.task.region(scores, self.conformal.radius(self.quantile, features, scores))
            if self.novelty is not None:
                excess = 0.0 if self.folded.columns is None else self.folded.columns.excess(x)
                signals = self.novelty.signals(features.flatten(1), scores, self.anchors, excess)
                outputs["novelty"] = self.novelty(signals)
        return outputs

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.assess(x, self.folded.features(x)).values())
