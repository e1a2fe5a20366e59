"""Making sure that all ranks have loaded one model."""

import zlib
from typing import Any

import torch
from lightning import Callback, Trainer

from nystrom.core.errors import InputError


class SameModelCallback(Callback):
    """Each rank looks its checkpoint up itself, and another fit may end in between and change what "latest" is."""

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        if trainer.world_size == 1 or not hasattr(module, "network"):
            return
        checksum = 0
        for tensor in module.network.head.state_dict().values():
            checksum = zlib.crc32(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy(), checksum)
        if len(set(module.world.gather(checksum))) > 1:
            raise InputError("The ranks have loaded different checkpoints. Give --ckpt_path a run id that all can see.")
