"""The contract of a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from torch import Tensor

from nystrom.core.inputs import Block, ImageFormat, InputSpec
from nystrom.core.slots import SlotModule, parts_of


class Backbone(SlotModule, ABC):
    """Raw inputs to features. A frozen one stays in evaluation mode, so its batch norm never moves."""

    trainable = False
    #: Whether the weights start from earlier training, and so want a gentle learning rate.
    pretrained = False
    #: The learning rate that suits it otherwise.
    scratch_rate = 3e-3
    #: Whether its arguments and weights decide its features, which can then be cached on disk.
    cacheable = True
    #: The kinds of input spec that ``initialize`` knows. For any other kind it is given None.
    input_kinds: ClassVar[tuple[type, ...]] = (ImageFormat,)

    def initialize_for(self, inputs: InputSpec) -> Self:
        """Build for the data's inputs, whatever their kind."""
        return self.initialize(inputs if isinstance(inputs, self.input_kinds) else None)

    @abstractmethod
    def initialize(self, native: InputSpec | None) -> Self:
        """Build for inputs as the data typically has them, and fetch any weights."""

    @property
    def image_format(self) -> ImageFormat | None:
        """The form that images must be given in; None leaves them as they are."""
        return None

    def blocks_for(self, blocks: Sequence[Block]) -> list[Block]:
        """Return a table's blocks in the forms that they must be given in."""
        return list(blocks)

    @property
    def has_batch_statistics(self) -> bool:
        """Whether any batch norm has seen data already."""
        return self.pretrained

    @property
    def tunes_first(self) -> bool:
        """Whether it is fine-tuned before the head is solved, and not by epochs after that."""
        return False

    @property
    def untouched(self) -> bool:
        """Whether no labels have changed it or will, so that other fits may share it."""
        return not self.trainable

    def end_tuning(self) -> None:
        self.freeze()

    def freeze(self) -> None:
        for part in parts_of(self, Backbone):
            part.trainable = False
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.trainable)


class Identity(Backbone):
    """No backbone: the head sees the inputs."""

    def initialize(self, native: InputSpec | None) -> Self:
        return self

    def forward(self, x: Tensor) -> Tensor:
        return x
