"""The contract of a way to choose landmarks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from nystrom.core.spec import Configurable
from nystrom.examples import Examples

Similarity = Callable[[Tensor, Tensor], Tensor]


class Choice(NamedTuple):
    """Landmarks in feature space and, where they are rows of the data, which rows of its source."""

    points: Tensor
    rows: Tensor | None = None


class Landmarks(Configurable, ABC):
    """A method that picks landmarks from the training rows, labelled or not."""

    def __init__(self) -> None:
        super().__init__()

    @abstractmethod
    def choose(self, data: Examples, count: int, kernel: Similarity) -> Choice:
        """Return ``count`` landmarks. ``kernel`` takes two batches of features."""
