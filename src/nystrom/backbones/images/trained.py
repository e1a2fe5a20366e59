"""The backbone of an earlier fit."""

from torch import nn

from nystrom.backbones.images.base import Blueprint, ImageBackbone
from nystrom.core.checkpoints import KEY, read_checkpoint, stored_state
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.core.spec import build


class Trained(ImageBackbone):
    """The backbone stored in a checkpoint. The new checkpoint holds a copy, so the old one may go.

    Args:
        checkpoint: The file; on the command line also a run id or "latest".
        trainable: Train it further.
        layer: Cut it here instead of where the earlier fit did.
    """

    pretrained = True

    def __init__(self, checkpoint: str, trainable: bool = False, layer: str | None = None) -> None:
        super().__init__(trainable, None, pool=False)
        self.checkpoint, self.cut = checkpoint, layer

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        stored = read_checkpoint(self.checkpoint)
        spec = stored[KEY]["backbone"]
        if "trainable" not in spec["init_args"]:
            raise InputError(f"{self.checkpoint} was trained without a backbone. Use --config backbone/none.")
        body = self.construct({"backbone": spec})
        body.load_state_dict(stored_state(stored, "backbone."))
        return body, {"shape": stored[KEY]["schema"]["shape"], "mean": [0.0], "std": [1.0], "backbone": spec}

    def construct(self, blueprint: Blueprint) -> nn.Module:
        spec = blueprint["backbone"]
        changes = {"trainable": self.trainable, "layer": self.cut or spec["init_args"]["layer"]}
        return build({**spec, "init_args": {**spec["init_args"], **changes}})
