"""The contract of a backbone."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from torch import Tensor

from nystrom.core.inputs import ImageFormat, InputSpec
from nystrom.core.slots import SlotModule


class Backbone(SlotModule, ABC):
    """Raw inputs to features. A frozen one stays in evaluation mode, so its batch norm never moves."""

    trainable = False
    #: Whether the weights start from earlier training, and so want a gentle learning rate.
    pretrained = False
    #: The learning rate that suits it otherwise.
    scratch_rate = 3e-3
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

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.trainable)


class Identity(Backbone):
    """No backbone: the head sees the inputs."""

    def initialize(self, native: InputSpec | None) -> Self:
        return self

    def forward(self, x: Tensor) -> Tensor:
        return x
