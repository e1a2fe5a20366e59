"""A Nyström head whose landmarks are all the training rows, under a kernel that is learned."""

from dataclasses import replace

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.heads.expansion import Expansion
from nystrom.kernels import Kernel, Sum
from nystrom.solvers import MetricLearning
from nystrom.solvers.out_of_fold import CALIBRATION_ROWS, OutOfFold
from nystrom.tasks import Regression
from nystrom.tasks.likelihoods import Likelihood, OutputMap


class GaussianProcessHead(Head):
    """Learns the kernel on small batches, then solves on all rows, and calibrates by exact leave-one-out.

    Up to ``max_exact_rows`` that is one solve, at O(n³). More rows are divided into leaves in the learned space, each
    solved on its own, so the time is linear in the rows. There a row meets only its neighbours, so the kernel is
    always learned by leave-one-out among neighbours, and ``logistic_rounds`` does not apply.

    Args:
        kernel: All its parameters are learned, such as those of its metric.
        learning: How they are learned.
        logistic_rounds: For classes, further solves that fit the logits in place of the labels.
        square_root: For regression targets with a long upper tail, such as prices, fit their roots.
        max_exact_rows: The most rows that are solved at once.
        leaf_rows: The landmarks of each leaf.
    """

    noise: Tensor
    gain: Tensor
    level: Tensor
    squared: Tensor
    offset: Tensor
    training_slots = ("noise",)

    def __init__(
        self,
        kernel: Kernel,
        learning: MetricLearning | None = None,
        logistic_rounds: int = 0,
        square_root: bool = False,
        max_exact_rows: int = 8000,
        leaf_rows: int = 1500,
    ) -> None:
        super().__init__()
        check_count("logistic_rounds", logistic_rounds, least=0)
        check_count("max_exact_rows", max_exact_rows)
        check_count("leaf_rows", leaf_rows, least=2)
        if not kernel.positive_definite:
            raise InputError("A Gaussian process needs a positive definite kernel. Choose another form of chi2.")
        self.learning = learning or MetricLearning()
        self.logistic_rounds, self.square_root = logistic_rounds, square_root
        self.max_exact_rows, self.leaf_rows = max_exact_rows, leaf_rows
        # The dual weights hold for this very kernel, so epochs must leave it alone.
        self.expansion = Expansion((kernel if isinstance(kernel, Sum) else Sum([kernel])).requires_grad_(False))
        for name in ("noise", "gain", "squared", "offset"):
            self.slot(name)
        self.slot("level", learned=True)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        weights = data.dense_weights()
        likelihood = data.task.likelihood(data.dense_targets(), weights / weights.mean(), square_root=self.square_root)
        whole = len(data) <= self.max_exact_rows
        if not (keep_metric and self.noise.numel()):
            self._learn_kernel(data, likelihood, self.learning if whole else self.learning.among_neighbors())
        solve = self.expansion.create(data, len(data) if whole else self.leaf_rows)
        means, output_map = likelihood.fit(solve, self.noise, self.logistic_rounds if whole else 0)
        for name, value in output_map._asdict().items():
            self.fill(name, value)
        scored = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))[:CALIBRATION_ROWS].sort().values
        # The likelihood has fitted its logits to these very means, so they need no temperature of their own.
        return OutOfFold(data.select(scored), output_map(means[scored]).cpu(), "leave_one_out")

    def _learn_kernel(self, data: Examples, likelihood: Likelihood, learning: MetricLearning) -> None:
        kernel = self.expansion.kernel
        kernel.initialize(replace(data, targets=likelihood.observed.cpu(), task=Regression(data.n_outputs)))
        self.fill("noise", learning.run(kernel, data, likelihood))
        data.world.broadcast_state(self)

    def scores(self, x: Tensor) -> Tensor:
        return OutputMap(self.gain, self.level, self.squared, self.offset)(self.expansion(x))

    def space(self, x: Tensor) -> Tensor:
        return self.expansion.positions(x)

    def chosen_settings(self) -> dict[str, float]:
        return {"penalty": self.noise.item()}

    @property
    def gains_from_refit(self) -> bool:
        return True
