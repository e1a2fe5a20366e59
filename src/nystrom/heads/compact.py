"""A small head that imitates a large one, in the space that the large one has learned."""

import copy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError, check_count
from nystrom.core.slots import parts_of
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads.base import Head, fit_calibrated
from nystrom.kernels import Gaussian, Kernel, Linear, Projection, Sum
from nystrom.ops.distances import squared_distances
from nystrom.ops.linalg import thin_matmul
from nystrom.solvers import Refinement
from nystrom.solvers.out_of_fold import OutOfFold

#: The teacher labels at most this many real rows, and this many numbers in all.
REAL_ROWS, LABELLED_NUMBERS = 50_000, 2**26
#: A synthetic row takes each column with this probability from one of its row's nearest neighbours within a pool.
SWAP_PROBABILITY, NEIGHBORS, POOL_ROWS = 0.4, 40, 2000
#: The bandwidth at which the landmarks start, relative to the data.
FIRST_SCALE = 3.4


class CompactHead(Head):
    """Learned landmarks under a projection of the teacher's metric, beside a linear term, fitted to its outputs.

    The teacher also labels synthetic rows between the real ones. A checkpoint, an export and the folded head hold none
    of its landmarks or weights. The fitted object keeps it in memory for a refit, and so does a pickle of that object.

    Args:
        teacher: A head with a GaussianProcessHead in it, the first of which gives the metric.
        dimensions: The most dimensions of the projection.
        n_landmarks: The most landmarks.
        max_numbers: Take fewer of both, where the head would otherwise store more numbers than about this.
        synthetic_rows: How many rows to make up.
        refinement: How the small head is trained.
    """

    size_setting = "n_landmarks"

    def __init__(
        self,
        teacher: Head,
        dimensions: int = 32,
        n_landmarks: int = 512,
        max_numbers: int = 95_000,
        synthetic_rows: int = 20_000,
        refinement: Refinement | None = None,
    ) -> None:
        super().__init__()
        for name, count in (("dimensions", dimensions), ("n_landmarks", n_landmarks), ("max_numbers", max_numbers)):
            check_count(name, count)
        check_count("synthetic_rows", synthetic_rows, least=0)
        if not parts_of(teacher, Sum):
            raise InputError("The teacher learns no metric. Give a head with a GaussianProcessHead in it.")
        self.dimensions, self.n_landmarks, self.max_numbers = dimensions, n_landmarks, max_numbers
        self.synthetic_rows = synthetic_rows
        # In a list, the teacher stays out of the state dict.
        self._teacher = [teacher]
        self.student = Student(Sum(copy.deepcopy(self._local_kernels())), refinement or Refinement(1500, noise=0.0))

    def _local_kernels(self) -> list[Kernel]:
        kernels = parts_of(self._teacher[0], Sum)[0].kernels
        return [kernel for kernel in kernels if not isinstance(kernel, Linear)] or list(kernels)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        teacher = self._teacher[0].to(data.first.device).eval()
        held_out = fit_calibrated(teacher, data, keep_metric)
        space = self.student.kernel
        for mine, learned in zip(space.kernels, self._local_kernels(), strict=True):
            mine.load_state_dict(learned.state_dict())
        affordable = LABELLED_NUMBERS // data.width // 2
        real = data.at_most(min(REAL_ROWS, affordable)).apply(lambda x: x.flatten(1))
        rows = Examples.of(torch.cat([real, self._synthetic(real, data, min(self.synthetic_rows, affordable))]))
        targets = data.task.link(rows.apply(teacher)).cpu()
        self.student.resize(self.dimensions, self.n_landmarks, self.max_numbers, real[:1], data.n_outputs)
        self.student.initialize(replace(rows, targets=targets, task=data.task, seed=data.seed))
        # The student has the teacher's temperature, but the teacher's out-of-fold outputs cannot score it.
        return held_out and replace(held_out, method="in_sample")

    def _synthetic(self, real: Tensor, data: Examples, count: int) -> Tensor:
        generator, space = data.generator(), self.student.kernel
        pool = torch.randperm(len(real), generator=generator)[:POOL_ROWS].to(real.device)
        places, most = space.transform(real[pool]), min(NEIGHBORS, len(pool))
        nearest = Examples.of(real).apply(
            lambda x: squared_distances(space.transform(x), places).topk(most, largest=False).indices
        )
        bases, ranks = (torch.randint(size, (count,), generator=generator) for size in (len(real), most))
        column_ids = torch.arange(real.shape[1]) if data.column_ids is None else data.column_ids
        swapped = torch.rand(count, int(column_ids.max()) + 1, generator=generator)[:, column_ids] < SWAP_PROBABILITY
        return torch.where(swapped.to(real.device), real[pool[nearest[bases, ranks]]], real[bases])

    def scores(self, x: Tensor) -> Tensor:
        return self.student(x)

    def space(self, x: Tensor) -> Tensor:
        return self.student.kernel.transform(x.flatten(1))

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        return self.student.fold(factor, offset)

    @property
    def gains_from_refit(self) -> bool:
        return self._teacher[0].gains_from_refit


class Student(Head):
    """``k(P u, L) @ weight + u @ linear + level``, for rows ``u`` in the space of a fixed ``kernel``."""

    unit: Tensor
    weight: Tensor
    linear: Tensor
    level: Tensor

    def __init__(self, kernel: Sum, refinement: Refinement) -> None:
        super().__init__()
        self.kernel, self.refinement, self._rate = kernel.requires_grad_(False), refinement, 1.0
        self.features = Nystrom(
            Gaussian(scale=FIRST_SCALE, metric=Projection(rate=0.5)), learn_landmarks=True, whitening="none"
        )
        self.slot("unit")
        for name in ("weight", "linear", "level"):
            self.slot(name, learned=True)

    def resize(self, dimensions: int, landmarks: int, numbers: int, example: Tensor, outputs: int) -> None:
        """Share the ``numbers`` that the space and the linear term leave between the projection and the landmarks."""
        width = self.kernel.transform(example).shape[1]
        left = numbers - sum(tensor.numel() for tensor in self.kernel.state_dict().values()) - width * (outputs + 1)
        [projection] = parts_of(self.features, Projection)
        projection.dimensions = max(2, min(dimensions, int(0.7 * left) // width))
        left -= projection.dimensions * width
        self.features.max_landmarks = min(landmarks, max(16, left // (projection.dimensions + outputs + 1)))

    def create(self, data: Examples) -> None:
        spread = self.kernel.transform(data.sample(2048)).var(0, correction=0).sum().sqrt()
        self.fill("unit", torch.where(spread > 0, 2 / spread, 1.0))
        data = data.mapped(self._embedded).in_memory()
        self.features.create(data)
        self.fill("weight", data.first.new_zeros(self.features.width, data.n_outputs))
        self.fill("linear", data.first.new_zeros(data.width, data.n_outputs))
        self.fill("level", data.first.new_zeros(data.n_outputs))
        # Logits span about ten times the range of standardised targets.
        self._rate = 3.0 if data.task.log_outputs else 0.3
        self.refinement.run(_InSpace(self), data, partial(self.task_loss, task=data.task))

    def _embedded(self, x: Tensor) -> Tensor:
        return self.kernel.transform(x.flatten(1)) * self.unit

    def read_out(self, u: Tensor) -> Tensor:
        return thin_matmul(self.features.columns(u), self.weight) + thin_matmul(u, self.linear) + self.level

    def scores(self, x: Tensor) -> Tensor:
        return self.read_out(self._embedded(x))

    def step_sizes(self) -> dict[str, float]:
        return {"weight": self._rate, "linear": self._rate / 2, "level": self._rate}


class _InSpace(nn.Module):
    """A student that takes rows which are in its space already, so that training embeds each row once."""

    def __init__(self, student: Student) -> None:
        super().__init__()
        self.student = student

    def forward(self, u: Tensor) -> Tensor:
        return self.student.read_out(u)
