"""Landmarks that the user supplies."""

import os

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import warn
from nystrom.examples import Examples
from nystrom.landmarks.base import Choice, Landmarks, Similarity
from nystrom.ops.linalg import rank

_SHAPE_ADVICE = "Give a .npy file or list of rows shaped like the inputs."


class Given(Landmarks):
    """The user's own landmarks, as inputs of the model: unscaled rows, or images in [0, 1].

    Args:
        points: The landmarks, one a row, or the path of a ``.npy`` file of them.
        check_rank: Warn if some are duplicates, or if their kernel matrix has under half its full rank.
    """

    def __init__(self, points: str | list[list[float]], check_rank: bool = True) -> None:
        self.points, self.check_rank = points, check_rank

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        inputs = self._read().to(data.first)
        try:
            points = data.encode(inputs)
        except (ValueError, RuntimeError, IndexError) as error:
            cause = " ".join(str(error).split()).partition(". ")[0]
            raise InputError(
                f"The given landmarks have shape {tuple(inputs.shape)}. {cause}. {_SHAPE_ADVICE}"
            ) from error
        points = _shaped_like(points, data.first)
        if not points.isfinite().all():
            raise InputError("The given landmarks hold NaN or infinite values. Remove those rows.")
        if self.check_rank:
            _warn_of_low_rank(points, kernel)
        return Choice(points)

    def _read(self) -> Tensor:
        try:
            is_path = isinstance(self.points, str | os.PathLike)
            array = np.asarray(np.load(self.points, allow_pickle=False) if is_path else self.points)  # type: ignore[arg-type]
            points = torch.from_numpy(array.astype(np.float64, order="C", casting="same_kind"))
        except (OSError, EOFError, ValueError, TypeError) as error:
            raise InputError(f"Cannot use the given landmarks: {str(error).rstrip('.')}. {_SHAPE_ADVICE}") from error
        if not points.ndim or not points.numel():
            raise InputError(f"The given landmarks have shape {array.shape}, and so no rows. {_SHAPE_ADVICE}")
        return points[:, None] if points.ndim == 1 else points


def _shaped_like(points: Tensor, row: Tensor) -> Tensor:
    """Return points in the shape of a batch of one ``row``. They may be flat, but not have their axes in disorder."""
    given, wanted = points[0], row[0]
    flat = 1 in (given.ndim, wanted.ndim) and given.numel() == wanted.numel()
    if not flat and given.squeeze().shape != wanted.squeeze().shape:
        raise InputError(
            f"Each given landmark has shape {tuple(given.shape)}, but the rows have {tuple(wanted.shape)}. "
            + _SHAPE_ADVICE
        )
    return points.reshape(len(points), *wanted.shape)


def _warn_of_low_rank(points: Tensor, kernel: Similarity) -> None:
    count, distinct = len(points), len(points.cpu().unique(dim=0))
    found = rank(kernel(points.double(), points.double()))
    # An indefinite kernel has no such rank, and is given 0.
    if distinct < count or 0 < found < count / 2:
        warn(
            f"The {count} given landmarks ({distinct} distinct) start with a kernel matrix of rank "
            f"{found or distinct}, so the rest add nothing. Give landmarks that differ more, or fewer."
        )
