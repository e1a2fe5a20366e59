"""How sure a network is of its answers: sets, bounds, quantiles and novelty."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError
from nystrom.core.precision import full_precision
from nystrom.model.network import Network
from nystrom.tasks import Regression
from nystrom.uncertainty.quantiles import Quantiles


def quantile_levels(given: Any) -> list[float]:
    """Return the user's one or several levels in rising order."""
    levels = [] if given is None else list(given) if isinstance(given, list | tuple | set) else list(np.ravel(given))
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise InputError(f"quantiles is {given!r}. Give probabilities between 0 and 1, such as [0.1, 0.9].")
    # The text of a float32 is what was typed.
    return sorted({float(str(level) if isinstance(level, np.floating) else level) for level in levels})


def quantile_name(level: float) -> str:
    return f"quantile:{np.format_float_positional(level)}"


class Assessment(nn.Module):
    """Gives a conformal ``set``, or ``lower`` and ``upper``, any ``quantile:LEVEL``, and the ``novelty`` percentile.

    It is a module so that an exported file can hold it.
    """

    radius: Tensor | None
    anchors: Tensor | None

    @torch.no_grad()
    def __init__(self, network: Network, coverage: float | None, novelty: bool, levels: Sequence[float] = ()) -> None:
        super().__init__()
        evidence = network.evidence
        evidence.require("quantiles" if levels else "novelty" if coverage is None else "coverage", held_out=True)
        self.task, self.spread, self.names = network.task, evidence.conformal.spread, list(map(quantile_name, levels))
        self.novelty = evidence.novelty if novelty else None
        self.columns = network.columns if novelty and network.columns.fitted else None
        by_neighbors = novelty and not evidence.novelty.by_classes
        self.register_buffer("anchors", network.sample_features().flatten(1) if by_neighbors else None)
        self.register_buffer("radius", None if coverage is None else evidence.conformal.quantile(coverage).clone())
        self.quantiles = _quantiles(network, levels) if levels else None
        # Models before format 3 kept no signs, and so have symmetric bounds.
        self.bounds = None
        if coverage is not None and evidence.residuals.fitted and isinstance(self.task, Regression):
            self.bounds = Quantiles(self.task, evidence.residuals, [(1 - coverage) / 2, (1 + coverage) / 2])

    def forward(self, x: Tensor, features: Tensor, scores: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = {}
        with full_precision(features):
            sized = self.spread.fitted and (self.radius is not None or self.quantiles is not None)
            spreads = self.spread(features, scores) if sized else 1
            if self.bounds is not None:
                # Of a target that is nearly always zero, the mean lies above any quantile that a user would ask for.
                (lower, upper), means = self.bounds(scores, spreads), self.task.predictive_mean(scores)
                outputs |= {"lower": lower.minimum(means), "upper": upper.maximum(means)}
            elif self.radius is not None:
                outputs |= self.task.region(scores, self.radius * spreads)
            if self.quantiles is not None:
                outputs |= zip(self.names, self.quantiles(scores, spreads), strict=True)
            if self.novelty is not None:
                excess = 0.0 if self.columns is None else self.columns.excess(x)
                outputs["novelty"] = self.novelty(
                    self.novelty.signals(features.flatten(1), scores, self.anchors, excess)
                )
        return outputs


def _quantiles(network: Network, levels: Sequence[float]) -> Quantiles:
    evidence = network.evidence
    if not isinstance(network.task, Regression):
        raise InputError(f"quantiles needs numbers, but the task is {network.task.name}. Ask for probabilities.")
    if not evidence.residuals.fitted:
        raise InputError("quantiles needs the signs of errors, which an earlier release did not keep. Fit it again.")
    for level in levels:
        evidence.conformal.require(abs(2 * level - 1), f"The quantile {level}", "Ask for one nearer to 0.5")
    return Quantiles(network.task, evidence.residuals, levels)
