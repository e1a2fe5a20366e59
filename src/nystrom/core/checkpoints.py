"""Reading and writing checkpoint files, without running any code from them."""

import io
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import torch

from nystrom.core.errors import InputError
from nystrom.core.files import replacing, require_checkpoint_file

#: Raise this with any change that older code would misread, and convert older files as ``core/format1.py`` does.
FORMAT = 4
#: Our entry beside Lightning's: format, version, backbone, head and schema; from the command, config and run_id too.
KEY = "nystrom"
NETWORK_PREFIX = "network."
#: Where a run keeps the model to use, and the state to resume from.
BEST, LAST = "model/best.ckpt", "checkpoints/last.ckpt"
_FOLDER_ATTRIBUTE = 0x10


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return a checkpoint's content: tensors and plain data, on the CPU."""
    require_checkpoint_file(path)
    try:
        _check_archive(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Ask its owner for a readable copy.") from error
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
    if not is_finite(checkpoint.get("state_dict", {})):
        raise InputError(f"{path} holds weights that are not finite: its training diverged. Use another checkpoint.")
    return checkpoint


def _check_archive(path: str | os.PathLike[str]) -> None:
    """A checkpoint is a zip file with a CRC for each record, which torch does not check."""
    with zipfile.ZipFile(path) as archive:
        # No CRC covers the attributes, and torch skips a record that they call a folder.
        if archive.testzip() or any(record.external_attr & _FOLDER_ATTRIBUTE for record in archive.infolist()):
            raise zipfile.BadZipFile(path)


def is_finite(state: Mapping[str, Any]) -> bool:
    """Whether no tensor of a state dict holds NaN or an infinity."""
    return all(value.isfinite().all() for value in state.values() if isinstance(value, torch.Tensor))


def check_finite(state: Mapping[str, Any]) -> None:
    """Refuse the state dict of a fit that has diverged."""
    if not is_finite(state):
        raise InputError("Training diverged: the weights are not finite. Lower --model.learning_rate.")


def write_checkpoint(checkpoint: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Replace the file at ``path`` whole, or not at all."""
    check_finite(checkpoint["state_dict"])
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
