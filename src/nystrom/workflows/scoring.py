"""Running a checkpoint over labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from nystrom.core.checkpoints import KEY
from nystrom.core.messages import warn
from nystrom.core.signals import interruptible
from nystrom.tasks import Scores
from nystrom.training import DataModule, KernelModule
from nystrom.training.callbacks.scores import LatestScores
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.configs.checks import refuse_changes
from nystrom.workflows.setup import data_path, prepare
from nystrom.workflows.trainers import make_trainer

FLATTERING = "These are the rows that the model was fitted on, so the scores flatter it."


@dataclass(frozen=True)
class Evaluation:
    """A checkpoint's scores on a split; None if the Trainer ran no batch.

    Attributes:
        own_data: Whether the split is that of the data which the model was fitted on.
    """

    module: KernelModule
    split: str
    scores: Scores | None
    own_data: bool


def score_checkpoint(
    config: Config, saved: LoadedCheckpoint, split: str, *, whole: bool, allow_import: Sequence[str] = ()
) -> Evaluation:
    """Score a checkpoint on "val" or "test".

    Args:
        whole: The data was named for this purpose, so if it has no splits, score all of it.
    """
    if whole:
        config = {**config, "data": {**config["data"], "shots": None, "rest_unlabeled": False}}
    module, data, resolved = prepare(config, saved, allow_import)
    trained_on = was_trained_on(saved, data.read(module.network.schema))
    if trained_on and split == "val" and "val" not in data.dataset.splits:
        # Another draw would validate on training rows.
        splitting = ["seed_everything", "data.seed", "data.val_fraction", "data.split_by", "data.time"]
        refuse_changes(saved.config, resolved, splitting)
    scores_all = whole and data.dataset.splits.keys() <= {"train", "unlabeled"} and not (trained_on and split == "val")
    if scores_all:
        data.score_all(split)
        if trained_on:
            warn(FLATTERING)
    data.rows(split)
    latest = LatestScores()
    with interruptible():
        trainer = make_trainer(config["trainer"], [latest], allow_import)
        (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
    return Evaluation(module, split, latest.scores.get(split), trained_on and not scores_all)


def was_trained_on(saved: LoadedCheckpoint, data: DataModule) -> bool:
    """Whether the data that was read has the checkpoint's training rows."""
    about = saved.content[KEY]
    same_path = data_path(data) in (about.get("data_path"), saved.config["data"].get("path"))
    return data.signature() == about["data_signature"] if "data_signature" in about else same_path
