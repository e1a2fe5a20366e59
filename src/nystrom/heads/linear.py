"""A linear read-out of a feature map: most methods are this head."""

from functools import partial

import torch
from torch import Tensor, nn

from nystrom.examples import Examples
from nystrom.features import FeatureMap, Nystrom, Plain
from nystrom.heads.base import Head
from nystrom.heads.folded import Readout
from nystrom.heads.search import search_kernels
from nystrom.ops.linalg import thin_matmul
from nystrom.solvers import Refinement, Ridge, Solver
from nystrom.solvers.out_of_fold import OutOfFold

#: A bias this many times the scores would cancel them away in float32, so raw inputs that far out stay centred.
MAX_BIAS_RATIO = 100


class LinearHead(Head):
    """``φ(x) @ weight + bias``.

    >>> x = torch.randn(200, 2)
    >>> head = LinearHead(Nystrom(n_landmarks=16), Ridge()).initialize(x, (x.norm(dim=1) > 1).long())
    >>> int(head(torch.zeros(1, 2)).argmax())
    0

    Args:
        features: The map ``φ``; the input itself if left out.
        solver: Starts the read-out at its optimum, after a search for any bandwidth that was left open. Without
            one, or with a map too wide to solve, the start is random.
        refinement: Trains the map and the read-out together within ``initialize``.
    """

    weight: Tensor
    #: The scores at ``center``, the mean of the columns. Measured from there, a step in the weights shifts no score
    #: by the large part that all kernel values share, and Adam can take useful steps.
    level: Tensor
    center: Tensor
    #: The penalty of the last solve in this process.
    alpha: float | None = None

    def __init__(
        self, features: FeatureMap | None = None, solver: Solver | None = None, refinement: Refinement | None = None
    ) -> None:
        super().__init__()
        self.features, self.solver, self.refinement = features or Plain(), solver, refinement
        self.slot("weight", learned=True)
        self.slot("level", learned=True)
        self.slot("center")

    @property
    def bias(self) -> Tensor:
        """The scores where all features are zero."""
        return self.level - self.center @ self.features.pull_back(self.weight)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        self.features.create(data)
        data.world.broadcast_state(self.features)
        if self.refinement and len(data) > 1:
            return self._refine(data, self.refinement)
        if self.solver and self.features.solvable:
            search_kernels(self.features, data)
            return self._solve(data, self.solver)
        self._randomize(data)
        return None

    def _randomize(self, data: Examples) -> None:
        width = self.features.width
        uniform = torch.rand(width, data.n_outputs, generator=data.reseeded("read-out").generator()) * 2 - 1
        self.fill("weight", (uniform * (6 / (width + data.n_outputs)) ** 0.5).to(data.first))
        self.fill("level", data.first.new_zeros(data.n_outputs))
        self.fill("center", data.first.new_zeros(width))

    def _solve(self, data: Examples, solver: Solver) -> OutOfFold | None:
        penalty = self.features.penalty()
        solution = solver.solve(data.mapped(self.features.columns), penalty)
        self._adopt(data, solution.weight, solution.bias, penalty)
        self.alpha = solution.alpha
        if not data.backbone_trainable:
            self.features.hold_mixing()
        return solution.scored

    def _adopt(self, data: Examples, weight: Tensor, bias: Tensor, penalty: Tensor | None) -> None:
        """Take a read-out of the columns. The penalty is ``(W Wᵀ)⁻¹``, so ``Wᵀ penalty`` is ``W⁻¹``."""
        self.fill("center", data.at_most(512).apply(self.features.columns).mean(0))
        self.fill("level", (bias + self.center.to(weight) @ weight).to(self.output_scale))
        if penalty is not None:
            weight = self.features.project((penalty @ weight.double()).T).T
        self.fill("weight", weight.to(self.output_scale))

    def _refine(self, data: Examples, refinement: Refinement) -> OutOfFold | None:
        model = _Standardized(self.features, data.n_outputs).to(data.first)
        refinement.run(model, data, partial(self.task_loss, task=data.task), model.follow)
        data.world.broadcast_state(model)
        self.features.whiten(data)
        if self.solver:
            return self._solve(data, self.solver)
        mean, variance = model.norm.get_buffer("running_mean"), model.norm.get_buffer("running_var")
        weight = model.weight * (variance + model.norm.eps).rsqrt()[:, None]
        bias = model.bias - mean @ weight
        if isinstance(self.features, Nystrom) and self.features.own_bandwidths:
            # Noise lengthens every distance, which shrinks each column by a factor that clean rows do not have.
            clean = data.at_most(16_384).apply(self.features.columns).mean(0)
            weight = weight * torch.where(clean > 0, mean / clean, 1.0).clamp(max=1)[:, None]
        self._adopt(data, weight, bias, self.features.penalty())
        return None

    def scores(self, x: Tensor) -> Tensor:
        # W meets the c columns of the read-out, not the n rows of the batch.
        return thin_matmul(self.features.columns(x) - self.center, self.features.pull_back(self.weight)) + self.level

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        features, weight = self.features.fold(), self.features.pull_back(self.weight) * factor
        level = self.level * factor + offset
        if features.is_identity and (self.center.abs() @ weight.abs() > MAX_BIAS_RATIO * factor.abs()).any():
            return Readout(features, weight, level, self.center.clone())
        return Readout(features, weight, (level - self.center.double() @ weight.double()).to(level))

    @property
    def has_intercept(self) -> bool:
        return self.solver is None or self.solver.intercept

    @property
    def solved(self) -> bool:
        return self.refinement is not None or (self.solver is not None and self.features.solvable)

    @property
    def estimates_probabilities(self) -> bool:
        return isinstance(self.solver, Ridge) and self.features.solvable

    @property
    def refinable(self) -> bool:
        return not self.solved or (self.refinement is None and self.solver is not None and self.solver.refinable)

    def chosen_settings(self) -> dict[str, float]:
        return {} if self.alpha is None else {"penalty": self.alpha}

    def step_sizes(self) -> dict[str, float]:
        if not self.solved:
            return {}
        return {"weight": 10 * float(self.weight.detach().square().mean().sqrt()) or 1.0}


class _Standardized(nn.Module):
    """A read-out of standardised columns. Kernel values differ in size by orders, which stalls Adam."""

    def __init__(self, features: FeatureMap, outputs: int) -> None:
        super().__init__()
        self.features = features
        self.norm = nn.BatchNorm1d(features.width, eps=1e-8, affine=False)
        self.weight = nn.Parameter(torch.zeros(features.width, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def follow(self, progress: float) -> None:
        """Keep the statistics of the last steps alone, by which the landmarks have come to rest."""
        if progress >= 0.95 and self.norm.momentum is not None:
            self.norm.reset_running_stats()
            self.norm.momentum = None

    def forward(self, x: Tensor) -> Tensor:
        return thin_matmul(self.norm(self.features.columns(x)), self.weight) + self.bias
