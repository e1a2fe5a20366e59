"""The model that ``nystrom.fit`` and ``nystrom.load`` return."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from nystrom.core.checkpoints import KEY, NETWORK_PREFIX, read_checkpoint, write_checkpoint
from nystrom.core.files import names_a_run
from nystrom.data.tables.choices import Names
from nystrom.features.whitened import without_held_mixings
from nystrom.model.network import Network, restore_network
from nystrom.uncertainty.estimates import Estimate

if TYPE_CHECKING:
    import pandas as pd

#: What only a resumed fit needs of a checkpoint.
_TRAINING_STATE = ("state_dict", "callbacks", "spread_labels", "training_scale")


class Model(Network):
    """A fitted model: an ``nn.Module`` from one float32 tensor to scores, which can also answer as the commands do."""

    _stored: dict[str, Any]

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any], allow_import: Sequence[str] = ()) -> Self:
        model = cast(Self, restore_network(checkpoint, allow_import, cls))
        stored = {key: value for key, value in checkpoint.items() if key not in _TRAINING_STATE}
        model._stored = {**stored, "optimizer_states": [], "lr_schedulers": []}
        return model

    def predict(
        self,
        inputs: Any,
        *,
        keep: Names = (),
        probabilities: bool = False,
        threshold: float | None = None,
        coverage: float | None = None,
        novelty: bool = False,
        explain: int = 0,
    ) -> "pd.DataFrame":
        """Return the columns that ``nystrom predict`` writes, under a DataFrame's own index.

        Args:
            inputs: What ``preprocess`` takes, or the path of a table or a folder.
            keep: Copy these input columns.
            probabilities: Add each class's probability.
            threshold: Of two classes, predict the positive one from this probability up. Of more, none below it.
            coverage: Add a set of classes, or bounds, that hold the truth this often.
            novelty: Add the share of ordinary rows that are less strange.
            explain: Add this many similar training rows, and as many of a table's columns as reasons.
        """
        from nystrom.inference.answers import Question, answer_frame

        return answer_frame(self, inputs, Question(keep, probabilities, threshold, coverage, novelty, explain))

    @property
    def estimate(self) -> Estimate | None:
        """The score with which its fit ended, if it has one."""
        settings = self._stored[KEY].get("config", {}).get("model", {})
        metric = self.task.choose_metric(settings.get("metric"), balanced=bool(settings.get("class_weight")))
        return self.evidence.estimate(self.task, metric)

    def importances(self) -> "pd.Series":
        """Return each of a table's columns' share in the predictions, by shuffling it; the largest first."""
        import pandas as pd

        from nystrom.inference.influence import Influence

        influence = Influence(self, "importances")
        shares = {influence.names[column]: share for column, share in influence.importances.items()}
        return pd.Series(shares, name="importance", dtype=float)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a checkpoint that ``nystrom.load`` and every command can read, and return its path."""
        stored = without_held_mixings(self, self.state_dict())
        state = {NETWORK_PREFIX + key: value.cpu() for key, value in stored.items()}
        about = {**self._stored[KEY], **self.description()}
        write_checkpoint({**self._stored, "state_dict": state, KEY: about}, path)
        return Path(path)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        raw: bool = False,
        coverage: float | None = None,
        novelty: bool | None = None,
    ) -> Path:
        """Write an ``.onnx`` or ``.pt2`` file, as ``nystrom.inference.export`` does."""
        from nystrom.inference import export

        return export(self, path, raw=raw, coverage=coverage, novelty=novelty)


def load(checkpoint: str | os.PathLike[str], *, allow_import: Sequence[str] = ()) -> Model:
    """Return a fitted model, in evaluation mode on the CPU.

    Args:
        checkpoint: A file written by ``nystrom fit`` or ``save``, a run id, or "latest".
        allow_import: Packages besides ``nystrom`` whose classes the checkpoint may name.
    """
    if isinstance(checkpoint, str) and names_a_run(checkpoint):
        from nystrom.tracking.lookup import resolve_checkpoint

        checkpoint = resolve_checkpoint(checkpoint)
    return Model.from_checkpoint(read_checkpoint(checkpoint), allow_import)
