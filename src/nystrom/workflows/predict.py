"""Predicting from a checkpoint."""

import math
from collections.abc import Sequence

import torch

from nystrom.core.errors import InputError
from nystrom.core.signals import interruptible
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.setup import prepare
from nystrom.workflows.trainers import make_trainer


def predict(
    config: Config, saved: LoadedCheckpoint, allow_import: Sequence[str] = ()
) -> list[tuple[str, str, str]] | None:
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
    predictions = module.network.task.describe(values[order])
    shown = ["" if math.isnan(confidence) else f"{confidence:.6f}" for confidence in confidences[order].tolist()]
    return list(zip(ids, predictions, shown, strict=True))
