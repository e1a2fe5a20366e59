"""The Python face of the commands: fit or load a model, then ask it."""

import inspect
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, cast

import torch

from nystrom.core.checkpoints import KEY, NETWORK_PREFIX, read_checkpoint, write_checkpoint
from nystrom.core.errors import InputError, nearest
from nystrom.core.messages import hushed
from nystrom.core.references import names_a_run
from nystrom.core.signals import Interrupted
from nystrom.core.spec import describe
from nystrom.data import as_table
from nystrom.data.tables.choices import Names, named_columns
from nystrom.features.whitened import without_held_mixings
from nystrom.model.network import Network, restore_network
from nystrom.uncertainty.estimates import Estimate

if TYPE_CHECKING:
    import pandas as pd

#: What only a resumed fit needs of a checkpoint.
_TRAINING_STATE = ("state_dict", "callbacks", "spread_labels", "training_scale")
_FRAME_NAME = "DataFrame"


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
        import pandas as pd

        from nystrom.inference.answers import Question, answer_inputs

        table = answer_inputs(self, inputs, Question(keep, probabilities, threshold, coverage, novelty, explain))
        columns = {name: table.values(name) for name in table.columns}
        predictions = self.task.parse(table.columns["prediction"])
        if self.classes == ["False", "True"]:
            predictions = [name and name == "True" for name in predictions]
        answers = pd.DataFrame({**columns, "prediction": predictions}).astype({"confidence": float})
        if isinstance(inputs, pd.DataFrame):
            # Cells that were copied keep their type, so that they can be joined on.
            own = as_table(inputs)
            kept = {
                answers.columns[3 + number]: place
                for number, place in enumerate(dict.fromkeys(named_columns(own, keep, "keep")))
            }
            for name, place in {
                "id": own.find(self.schema.id_column) if self.schema.id_column else None,
                **kept,
            }.items():
                answers[name] = answers[name] if place is None else inputs.iloc[:, place].array
        return answers.set_index(inputs.index) if isinstance(inputs, pd.DataFrame | pd.Series) else answers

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


def fit(
    data: Any,
    target: str | None = None,
    config: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *,
    seed: int | None = None,
    allow_import: Sequence[str] = (),
    **settings: Any,
) -> Model:
    """Return the model that ``nystrom fit`` would make, without starting a run or leaving a file.

    Args:
        data: A pandas, Arrow or polars frame, or whatever ``--data.path`` takes.
        target: A table's target column, as ``--data.target``.
        config: Files or shipped names, which stack as ``--config`` does.
        seed: As ``--seed_everything``.
        allow_import: Packages besides ``nystrom`` whose classes the config may name.
        settings: Those of ``--data`` and ``--model`` by their last name, such as ``id="customer"`` or ``metric="auc"``;
            ``trainer`` as a dict; and any other by its dotted key.
    """
    from nystrom.workflows.configs import leave_head_open, merge, stack
    from nystrom.workflows.configs.checks import check_names
    from nystrom.workflows.fit import fit as fit_config

    names = [os.fspath(name) for name in ([config] if isinstance(config, str | os.PathLike) else config)]
    frame = None if isinstance(data, str | os.PathLike) else as_table(data)
    given = {"path": os.fspath(data) if frame is None else _FRAME_NAME, "target": target, "seed_everything": seed}
    keyed = _by_dotted_key({key: value for key, value in given.items() if value is not None} | settings)
    merged = merge(leave_head_open(stack(names), names, [f"--{key}" for key in keyed]), keyed)
    check_names(merged, allow_import)
    with _as_a_library(), TemporaryDirectory() as folder:
        outcome = fit_config(merged, frame=frame, open_run=nullcontext, folder=Path(folder), allow_import=allow_import)
        return load(Path(str(outcome.checkpoint)), allow_import=allow_import)


def _by_dotted_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    from nystrom.training import DataModule, KernelModule

    keys = {"trainer": "trainer", "seed_everything": "seed_everything"}
    for section, kind in (("model", KernelModule), ("data", DataModule)):
        keys |= {name: f"{section}.{name}" for name in list(inspect.signature(kind.__init__).parameters)[1:]}
    for name in settings:
        if name not in keys and "." not in name:
            raise InputError(f"fit has no setting {name!r}. {nearest(name, keys)}")
    return {keys.get(name, name): describe(value) for name, value in settings.items()}


@contextmanager
def _as_a_library() -> Iterator[None]:
    """Keep Lightning quiet, and leave the caller's random numbers, gradient mode and Ctrl-C as they were."""
    from lightning.pytorch.utilities.seed import isolate_rng

    seeds = {name: os.environ.get(name) for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")}
    quiet = hushed("lightning", "lightning.pytorch", "lightning.fabric")
    try:
        with isolate_rng(), quiet, warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except Interrupted as stop:
        raise (KeyboardInterrupt() if stop.exit_code == 130 else SystemExit(stop.exit_code)) from None
    finally:
        for name, value in seeds.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
