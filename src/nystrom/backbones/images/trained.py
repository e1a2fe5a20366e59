"""The backbone of an earlier fit."""

from torch import nn

from nystrom.backbones.blueprints import Blueprint
from nystrom.backbones.images.base import ImageBackbone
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
        spec, schema = stored[KEY]["backbone"], stored[KEY]["schema"]
        if spec["class_path"] == "nystrom.backbones.Identity":
            raise InputError(f"{self.checkpoint} was trained without a backbone. Use --config backbone/none.")
        if schema["kind"] != "images":
            raise InputError(f"{self.checkpoint} was not trained on images. Name a checkpoint that was.")
        body = self.construct({"backbone": spec})
        body.load_state_dict(stored_state(stored, "backbone."))
        return body, {"shape": schema["shape"], "mean": [0.0], "std": [1.0], "backbone": spec}

    def construct(self, blueprint: Blueprint) -> nn.Module:
        spec = blueprint["backbone"]
        arguments = dict(spec["init_args"])
        if "trainable" in arguments:
            arguments["trainable"] = self.trainable
        if self.cut:
            arguments["layer"] = self.cut
        body = build({**spec, "init_args": arguments}, self._allow_import)
        # A user's own backbone need not take it as an argument.
        body.trainable = self.trainable
        return body

    def inspect_features(self) -> None:
        if isinstance(self.body, ImageBackbone):
            self.body.inspect_features()
