"""How Lightning reads and writes our checkpoints."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.plugins.io import CheckpointIO

from nystrom.core.checkpoints import KEY, read_checkpoint, write_checkpoint


class AtomicCheckpoints(CheckpointIO):
    """Writes beside the target and renames, and reads nothing but tensors and plain data.

    Args:
        provenance: Plain data, such as the config and the run, to store beside the network's description.
    """

    def __init__(self, provenance: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self.provenance = provenance or {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint({**checkpoint, KEY: {**self.provenance, **checkpoint[KEY]}}, path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)
