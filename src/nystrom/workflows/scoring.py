"""Running a checkpoint over labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from nystrom.core.checkpoints import KEY
from nystrom.core.messages import warn
from nystrom.core.signals import interruptible
from nystrom.data import Schema
from nystrom.data.reading.label_file import LABELLED_SPLITS
from nystrom.reports.model.overlap import FLATTERING
from nystrom.reports.model.rows import read_raw
from nystrom.tasks import Scores
from nystrom.training import DataModule, KernelModule
from nystrom.training.callbacks.scores import LatestScores
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.configs.checks import refuse_changes
from nystrom.workflows.setup import data_path, prepare
from nystrom.workflows.trainers import make_trainer


@dataclass(frozen=True)
class Evaluation:
    """A checkpoint's scores on a split; None if the Trainer ran no batch.

    Attributes:
        own_data: Whether the split is that of the data which the model was fitted on.
        fitted_on: Whether the rows are the very ones that it was fitted on.
    """

    module: KernelModule
    split: str
    scores: Scores | None
    own_data: bool
    fitted_on: bool


class Scoring:
    """A checkpoint's model and the data to score it on, which is read once, when it is first needed.

    Args:
        whole: The data was named for this purpose, so if it has no splits, score all of it.
    """

    def __init__(
        self, config: Config, saved: LoadedCheckpoint, *, whole: bool, allow_import: Sequence[str] = ()
    ) -> None:
        if whole:
            config = {**config, "data": {**config["data"], "shots": None, "rest_unlabeled": False}}
        self.config, self.saved, self.whole, self.allow_import = config, saved, whole, allow_import
        self.module, self.data, self._resolved = prepare(config, saved, allow_import)

    def score(self, split: str) -> Evaluation:
        """Score the model on "val" or "test"."""
        module, saved = self.module, self.saved
        data = read_keeping_raw(self.data, module.network.schema)
        trained_on = was_trained_on(saved, data)
        validates_again = trained_on and split == "val"
        if validates_again and "val" not in data.dataset.splits:
            # Another draw would validate on training rows.
            splitting = ["seed_everything", "data.seed", "data.val_fraction", "data.split_by", "data.time"]
            refuse_changes(saved.config, self._resolved, splitting)
        scores_all = self.whole and data.dataset.splits.keys() <= set(LABELLED_SPLITS) and not validates_again
        if scores_all:
            data.score_all(split)
        # A fit on a few shots has used few of its file's labels.
        fitted_on = scores_all and trained_on and saved.config["data"].get("shots") is None
        if fitted_on:
            warn(FLATTERING)
        data.rows(split)
        latest = LatestScores()
        with interruptible():
            trainer = make_trainer(self.config["trainer"], [latest], self.allow_import)
            (trainer.test if split == "test" else trainer.validate)(module, datamodule=data, verbose=False)
        return Evaluation(module, split, latest.scores.get(split), trained_on and not scores_all, fitted_on)


def read_keeping_raw(data: DataModule, schema: Schema, *, labels_optional: bool = False) -> DataModule:
    """Read the data, and keep its raw splits as ``in_memory``, since a report needs their cells and row numbers."""
    if data.path and data.in_memory is None:
        data.in_memory = read_raw(data.path, schema, data.target)
    return data.read(schema, labels_optional=labels_optional)


def was_trained_on(saved: LoadedCheckpoint, data: DataModule) -> bool:
    """Whether the data that was read has the checkpoint's training rows."""
    about = saved.content[KEY]
    same_path = data_path(data) in (about.get("data_path"), saved.config["data"].get("path"))
    return data.signature() == about["data_signature"] if "data_signature" in about else same_path
