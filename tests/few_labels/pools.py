"""Small pools with a known truth."""

from typing import NamedTuple

import torch
from torch import Tensor

from nystrom.core.sampling import round_robin
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.kernels import Gaussian
from nystrom.solvers import Ridge
from nystrom.tasks import Classification


class Pool(NamedTuple):
    data: Examples
    truth: Tensor


def blobs(sizes, shots, *, width=64, noise=2.5, seed=0):
    """Gaussian classes of these sizes, whose centres do not depend on the seed."""
    centres = torch.randn(len(sizes), width, generator=torch.Generator().manual_seed(99))
    generator = torch.Generator().manual_seed(seed)
    y = torch.repeat_interleave(torch.tensor(sizes))
    return hide(centres[y] + noise * torch.randn(len(y), width, generator=generator), y, shots, seed)


def hide(x, y, shots, seed=0):
    classes = int(y.max()) + 1
    order = round_robin(y, torch.Generator().manual_seed(seed))
    rows, rest = order[: shots * classes], order[shots * classes :]
    return Pool(Examples(x, rows, y[rows], Classification(tuple(range(classes))), unlabeled=rest, seed=seed), y)


def small_head():
    return LinearHead(Nystrom(Gaussian(normalize=None), max_landmarks=96, whitening="cholesky"), Ridge())


def accuracy(head, pool):
    with torch.no_grad():
        return float((head(pool.data.source).argmax(1) == pool.truth).float().mean())
