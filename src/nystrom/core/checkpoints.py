"""Reading and writing checkpoint files, without running any code from them."""

import io
import os
from pathlib import Path
from typing import Any

import torch

from nystrom.core.errors import InputError
from nystrom.core.files import replacing

#: Raise this with any change that older code would misread, and migrate older files in ``read_checkpoint``.
#: Format 2 added the column stage. Format 1 needs no rewriting: the stage's slots are optional, so they load empty,
#: and its schema has version 1, which keeps the encoding.
FORMAT = 2
#: Our entry beside Lightning's: format, version, backbone, head and schema; from the command, config and run_id too.
KEY = "nystrom"
NETWORK_PREFIX = "network."
#: Where a run keeps the model to use, and the state to resume from.
BEST, LAST = "model/best.ckpt", "checkpoints/last.ckpt"


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a checkpoint's content: tensors and plain data, on the CPU."""
    if not Path(path).is_file():
        raise InputError(f"There is no checkpoint file at {path}. Give the .ckpt file that `nystrom fit` printed.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive fails in many ways, by where the damage is.
        raise InputError(
            f"{path} is truncated, damaged, or holds more than tensors and plain data, so it was not loaded. "
            "Copy it again, or use another checkpoint of the run."
        ) from error
    about = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(about, dict) or not isinstance(about.get("format"), int):
        raise InputError(f"{path} is not a nystrom checkpoint. Give a file that `nystrom fit` wrote.")
    if about["format"] > FORMAT:
        raise InputError(
            f"{path} has format {about['format']}, and this release reads up to {FORMAT}. Upgrade nystrom."
        )
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replace the file at ``path`` whole, or not at all."""
    # torch's own writer reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    with replacing(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def stored_state(checkpoint: dict[str, Any], part: str = "") -> dict[str, torch.Tensor]:
    """Return the state dict of the network in a checkpoint, or of one ``part`` of it such as "backbone."."""
    prefix = NETWORK_PREFIX + part
    return {
        key.removeprefix(prefix): value for key, value in checkpoint["state_dict"].items() if key.startswith(prefix)
    }
