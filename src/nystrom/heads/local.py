"""Local Deep Kernel Learning (Jose et al., 2013)."""

from functools import partial

import torch
from torch import Tensor

from nystrom.core.errors import check_count, check_positive
from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.solvers import Refinement
from nystrom.tasks import Task

FINAL_STEEPNESS = 30.0


class LocalDeepKernel(Head):
    """``Σ_k I_k(x) tanh(σ θ'_k·x) (w_k·x)`` over the nodes of a complete binary tree, trained on the hinge loss.

    In prediction ``I_k`` is 1 on the row's path. In training a child has its parent's times ``(1 ± tanh(s θ·x)) / 2``,
    with ``s`` rising. Rows are centred, scaled to unit length on average, and given a constant column.

    Args:
        depth: The number of splits on a path.
        sigma: The steepness of the nodes' gates.
        refinement: How it is trained.
    """

    origin: Tensor
    unit: Tensor
    splits: Tensor
    gates: Tensor
    weight: Tensor
    input_like_slots = ("origin",)
    size_setting = "depth"

    def __init__(self, depth: int = 4, sigma: float = 1.0, refinement: Refinement | None = None) -> None:
        super().__init__()
        check_count("depth", depth)
        check_positive("sigma", sigma)
        self.depth, self.sigma, self.refinement = depth, sigma, refinement or Refinement()
        self.steepness = FINAL_STEEPNESS
        self.slot("origin")
        self.slot("unit")
        for name in ("splits", "gates", "weight"):
            self.slot(name, learned=True)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> None:
        sample, generator = data.sample(2048).flatten(1), data.generator()
        self.fill("origin", sample.mean(0))
        self.fill("unit", sample.new_tensor(float(sample.var(0, correction=0).sum().sqrt()) or 1.0))
        nodes, inputs = 2 ** (self.depth + 1) - 1, data.width + 1
        splits = torch.randn(inputs, nodes // 2, generator=generator)
        splits[-1] = 0
        self.fill("splits", splits.to(sample))
        self.fill("gates", torch.randn(inputs, nodes, generator=generator).to(sample))
        self.fill("weight", 0.01 * torch.randn(inputs, nodes, data.n_outputs, generator=generator).to(sample))

        def steepen(progress: float) -> None:
            self.steepness = FINAL_STEEPNESS**progress

        scale, shift = self.output_scale, self.output_shift
        self.output_scale, self.output_shift = torch.ones_like(scale), torch.zeros_like(shift)
        self.refinement.run(self, data, partial(self.task_loss, task=data.task), steepen)
        self.output_scale, self.output_shift, self.steepness = scale, shift, FINAL_STEEPNESS

    def scores(self, x: Tensor) -> Tensor:
        x = torch.nn.functional.pad((x.flatten(1) - self.origin) / self.unit, (0, 1), value=1.0)
        heights = x @ self.splits
        right = (1 + (self.steepness * heights).tanh()) / 2 if self.training else (heights > 0).to(x.dtype)
        # Nodes are in heap order, so each level is the one above with every node doubled.
        levels = [torch.ones_like(x[:, :1])]
        for level in range(self.depth):
            turn = right[:, 2**level - 1 : 2 ** (level + 1) - 1]
            levels.append(torch.stack([levels[-1] * (1 - turn), levels[-1] * turn], 2).flatten(1))
        share = torch.cat(levels, 1) * (self.sigma * (x @ self.gates)).tanh()
        return ((x @ self.weight.flatten(1)).unflatten(1, self.weight.shape[1:]) * share[:, :, None]).sum(1)

    def row_losses(self, scores: Tensor, targets: Tensor, task: Task) -> Tensor:
        return task.margin_losses(scores, targets)
