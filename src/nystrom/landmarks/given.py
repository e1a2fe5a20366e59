"""Landmarks that the user supplies."""

import numpy as np
import torch

from nystrom.core.errors import InputError
from nystrom.examples import Examples
from nystrom.landmarks.base import Choice, Landmarks, Similarity


class Given(Landmarks):
    """The user's own landmarks, as inputs of the model: unscaled rows, or images in [0, 1].

    Args:
        points: The landmarks, one a row, or the path of a ``.npy`` file of them.
    """

    def __init__(self, points: str | list[list[float]]) -> None:
        self.points = points

    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        try:
            array = np.load(self.points, allow_pickle=False) if isinstance(self.points, str) else self.points
            points = data.encode(torch.as_tensor(np.asarray(array)).to(data.first))
            points = points.reshape(len(points), *data.first.shape[1:])
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot use the given landmarks: {error}. Give a .npy file or list of rows shaped like the inputs."
            ) from error
        if not points.isfinite().all():
            raise InputError("The given landmarks hold NaN or infinite values. Remove those rows.")
        return Choice(points)
