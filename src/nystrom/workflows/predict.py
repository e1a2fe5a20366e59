"""Predicting from a checkpoint."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.signals import interruptible
from nystrom.data.output import OutputTable, are_plain_numbers
from nystrom.tasks import Task
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.setup import prepare
from nystrom.workflows.trainers import make_trainer


def predict(config: Config, saved: LoadedCheckpoint, allow_import: Sequence[str] = ()) -> OutputTable | None:
    """Return each row's id, prediction and confidence, in input order; None on the ranks other than 0."""
    for name in {"limit_predict_batches", "fast_dev_run"} & config["trainer"].keys():
        raise InputError(f"predict writes every row, which trainer.{name} would prevent. Leave it out.")
    module, data, _ = prepare(config, saved, allow_import)
    ids = data.read_unseen(module.network.schema).ids
    with interruptible():
        trainer = make_trainer(config["trainer"], allow_import=allow_import)
        mine = trainer.predict(module, datamodule=data, return_predictions=True)
        batches = [batch for share in module.world.gather(mine) for batch in share or ()]
    if not trainer.is_global_zero:
        return None
    positions, values, confidences = (torch.cat(column) for column in zip(*batches, strict=True))
    order = positions.argsort()
    return tabulate(ids, values[order], confidences[order], module.network.task)


def tabulate(ids: Sequence[str], values: Tensor, confidences: Tensor, task: Task) -> OutputTable:
    """Return decoded predictions as the table to write, refusing any that is not finite."""
    # The index of the likeliest class is finite even where its probability is not.
    finite = confidences.isfinite() if task.classes else values.isfinite().all(1)
    if len(failed := (~finite).nonzero()[:, 0]):
        others = f" (and {len(failed) - 1:,} more)" if len(failed) > 1 else ""
        raise InputError(
            f"The prediction for the row with id {ids[int(failed[0])]}{others} is not finite, so nothing was written. "
            "Correct its extreme values; if it has none, fit the model again."
        )
    columns = {
        "id": ids,
        "prediction": task.describe(values),
        "confidence": ["" if math.isnan(confidence) else f"{confidence:.6f}" for confidence in confidences.tolist()],
    }
    numeric = {
        "id": are_plain_numbers(ids),
        "prediction": are_plain_numbers(map(str, task.classes)) if task.classes else task.n_outputs == 1,
        "confidence": True,
    }
    return OutputTable(columns, [name for name in columns if numeric[name]])
