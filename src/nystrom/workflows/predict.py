"""Predicting from a checkpoint. On one CPU that needs no Lightning."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch

from nystrom.data.formats.output import Columns
from nystrom.inference.answers import Question, answer_rows, as_written, read_rows
from nystrom.model.network import restore_network
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, with_value

#: A launcher of several ranks sets one of these.
_LAUNCHED = ("TORCHELASTIC_RUN_ID", "LOCAL_RANK", "NODE_RANK", "SLURM_NTASKS")


def predict(
    config: Config, saved: LoadedCheckpoint, question: Question, allow_import: Sequence[str] = ()
) -> Columns | None:
    """Return each row's answers as a file has them, in input order; None on the ranks other than 0."""
    path = config["data"].get("path")
    as_stored = with_value({**saved.config, "trainer": {}}, "data.path", path)
    unchanged = with_value(config, "data.labels", None) == with_value(as_stored, "data.labels", None)
    if path and unchanged and not (torch.cuda.is_available() or os.environ.keys() & _LAUNCHED):
        network = restore_network(saved.content, allow_import)
        rows, table = read_rows(network.schema, Path(path))
        return as_written(answer_rows(network, rows, table, question), network.task)

    from nystrom.workflows.predict_on_devices import predict_on_devices

    return predict_on_devices(config, saved, question, allow_import)
