"""Predicting from a checkpoint. On one device that needs no Lightning."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from nystrom.core.tallies import summed_warnings
from nystrom.data.formats.output import Columns
from nystrom.data.reading.assembly import read_unseen_in_parts
from nystrom.inference.answers import Answerer, Question, as_written
from nystrom.model.network import Network, restore_network
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config, with_value

#: A launcher of several ranks sets one of these.
_LAUNCHED = ("TORCHELASTIC_RUN_ID", "LOCAL_RANK", "NODE_RANK", "SLURM_NTASKS")


def predict(
    config: Config, saved: LoadedCheckpoint, question: Question, allow_import: Sequence[str] = ()
) -> Columns | Iterator[Columns] | None:
    """Return each row's answers as a file has them, in input order and perhaps in parts; None on ranks other than 0."""
    path = config["data"].get("path")
    as_stored = with_value({**saved.config, "trainer": {}}, "data.path", path)
    unchanged = with_value(config, "data.labels", None) == with_value(as_stored, "data.labels", None)
    if path and unchanged and not (torch.cuda.device_count() > 1 or os.environ.keys() & _LAUNCHED):
        network = restore_network(saved.content, allow_import)
        network = network.cuda() if torch.cuda.is_available() else network
        return _answer_in_parts(network, Path(path), question)

    from nystrom.workflows.predict_on_devices import predict_on_devices

    return predict_on_devices(config, saved, question, allow_import)


def _answer_in_parts(network: Network, path: Path, question: Question) -> Iterator[Columns]:
    with summed_warnings():
        answerer = Answerer(network, question)
        for rows, table in read_unseen_in_parts(path, network.schema):
            yield as_written(answerer.answer(rows, table), network.task)
