"""The model that ``nystrom.fit`` and ``nystrom.load`` return."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor, nn

from nystrom.core.checkpoints import KEY, read_checkpoint, write_checkpoint
from nystrom.core.errors import InputError
from nystrom.core.files import names_a_run
from nystrom.core.messages import counted, in_python_terms, listed, quoted, warn
from nystrom.data import Split, as_table, read_dataset
from nystrom.data.formats.frames import is_frame
from nystrom.data.formats.raw import RawSplit
from nystrom.data.reading.roles import Roles
from nystrom.data.tables.choices import Names
from nystrom.inference import export
from nystrom.inference.answers import PREDICTIONS_ONLY, Answerer, Question, answer_frame, read_rows
from nystrom.inference.contributions import Contributions
from nystrom.inference.drift import drift_frame
from nystrom.model.network import Network, restore_network
from nystrom.uncertainty.estimates import Estimate

if TYPE_CHECKING:
    import pandas as pd

#: What only a resumed fit needs of a checkpoint.
_TRAINING_STATE = ("state_dict", "callbacks", "spread_labels", "training_scale", "optimizer_states", "lr_schedulers")


@contextmanager
def python_errors(data: str = "data") -> Iterator[None]:
    """Make errors name Python's arguments in place of flags. ``data`` is the one that stands for ``--data.path``."""
    try:
        yield
    except InputError as error:
        error.args = (in_python_terms(str(error)).replace("`data`", f"`{data}`"),)
        raise


class Model(Network):
    """A fitted model: an ``nn.Module`` from one float32 tensor to scores, which can also answer as the commands do."""

    _stored: dict[str, Any]

    @classmethod
    def from_checkpoint(
        cls, checkpoint: dict[str, Any], allow_import: Sequence[str] = (), backbone: nn.Module | None = None
    ) -> Self:
        model = cast(Self, restore_network(checkpoint, allow_import, cls, backbone))
        model._stored = {key: value for key, value in checkpoint.items() if key not in _TRAINING_STATE}
        return model

    @classmethod
    def from_network(cls, network: Network, provenance: dict[str, Any]) -> Self:
        """Take over the parts of a network that was just fitted."""
        model = cls(network.cpu().backbone, network.head, network.schema)
        model.load_state_dict(network.state_dict())
        model._stored = {KEY: provenance}
        return model.eval()

    @property
    def about(self) -> dict[str, Any]:
        """What its checkpoint says about it: the parts, the schema and the config of its fit."""
        return {**self._stored[KEY], **self.description()}

    @python_errors("inputs")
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
        quantiles: float | Sequence[float] | None = None,
        contributions: bool = False,
    ) -> "pd.DataFrame":
        """Return the columns that ``nystrom predict`` writes, under a DataFrame's own index.

        >>> import nystrom, sklearn.datasets
        >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
        >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
        >>> list(model.predict(wine[1::2], coverage=0.9))
        ['id', 'prediction', 'confidence', 'set']
        >>> model.predict(dict(wine.iloc[1])).prediction.item()
        0

        Args:
            inputs: What ``preprocess`` takes, a dict or a list of dicts, or the path of a table or a folder. For a
                model of texts, a string is one text unless it is the name of a file or a folder.
            keep: Copy these input columns.
            probabilities: Add each class's probability.
            threshold: Of two classes, predict the positive one from this probability up. Of more, none below it.
            coverage: Add a set of classes, or bounds, that hold the truth this often.
            novelty: Add each row's novelty percentile among held-out rows, from 0 to 1.
            explain: Add this many similar training rows, and as many of a table's columns as reasons.
            quantiles: Add these quantiles of the target, such as ``[0.1, 0.9]``.
            contributions: Add a baseline and each of a table's columns' Shapley value, which add up to the prediction.
        """
        question = Question(keep, probabilities, threshold, coverage, novelty, explain, quantiles, contributions)
        return answer_frame(self, inputs, question)

    @python_errors("rows")
    def drift(self, rows: Any) -> "pd.DataFrame":
        """Compare new rows, which need no labels, with the training rows. The most changed column comes first.

        >>> import nystrom, sklearn.datasets
        >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
        >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
        >>> model.drift(wine[1::2].assign(ash=wine.ash + 1)).query("drifted").index.tolist()
        ['ash']

        Returns:
            For each column its ``score`` from 0 to 1, whether it has ``drifted``, the ``p_value``, and the shares of
            ``gaps``, of ``training_gaps`` and of ``unseen`` categories.
        """
        return drift_frame(self, *read_rows(self.schema, rows))

    @python_errors("rows")
    def score(self, rows: Any) -> dict[str, float]:
        """Return the metrics of ``nystrom test``, with each class's recall as "recall/NAME".

        >>> import nystrom, sklearn.datasets
        >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
        >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
        >>> model.score(wine[1::2])["accuracy"] > 0.9
        True

        Args:
            rows: Labelled rows that the fit did not see, in any form that it takes. Of splits, the test split.
        """
        _, split = self._split(rows)
        if split.targets is None:
            target = quoted(self.schema.target) if self.schema.target else "their targets"
            raise InputError(f"The rows have no labels to be scored against. Add {target}, or call predict.")
        weights = torch.ones(len(split.targets)) if split.weights is None else split.weights
        scores = self.task.score(self._outputs(split), split.targets, weights)
        return scores.metrics | {f"recall/{name}": recall for name, recall in scores.recalls(self.classes).items()}

    @python_errors("rows")
    def report(self, rows: Any, path: str | os.PathLike[str] = "report.html") -> Path:
        """Write the page of ``nystrom report`` about some rows, and return its path. Without labels it shows drift.

        If the model was fitted on some of the rows, the page says so, and so does a ``NystromWarning``.

        >>> import nystrom, sklearn.datasets
        >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
        >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
        >>> model.report(wine[1::2], "wine.html").name
        'wine.html'
        """
        from nystrom.reports.model.findings import Findings
        from nystrom.reports.model.overlap import FLATTERING
        from nystrom.reports.model.rows import Predicted, Source, read_raw
        from nystrom.reports.pages import check_page_name

        check_page_name("path", Path(path))
        raw: dict[str, RawSplit] = {}
        where = "given in Python"
        if isinstance(rows, str | os.PathLike):
            raw = read_raw(rows, self.schema)
            where = f"of {Path(rows).absolute().name}"
        elif is_frame(rows):
            raw = {"train": as_table(rows)}
        name, split = self._split(raw or rows)
        # Rows without labels come from the training file too, where there is no other.
        source = Source(split.rows, raw.get(name, raw.get("train")))
        predicted = None
        if split.targets is not None:
            predicted = Predicted(
                split.rows.ids, split.targets, self._outputs(split), source, split.groups, split.weights
            )
        if fitted_on := predicted is not None and self._was_fitted_on(split):
            warn(FLATTERING)
        findings = Findings(
            self,
            self._metric,
            self.about,
            f"{counted(len(split.rows), 'row')} {where}",
            predicted,
            new=None if fitted_on else source,
            training=source if fitted_on else None,
            fitted_on=fitted_on,
        )
        findings.write(Path(path))
        return Path(path)

    def _was_fitted_on(self, split: Split) -> bool:
        """Whether the fit used just these labelled rows. One on a few shots has used only some of its data."""
        from nystrom.fitting.data import SIGNED_ROWS

        is_same = split.fingerprint(SIGNED_ROWS) == self._stored[KEY].get("data_signature")
        return is_same and self._settings("data").get("shots") is None

    def _split(self, rows: Any) -> tuple[str, Split]:
        """Return the split to score and its name. It has the weights and groups that the fit would give it."""
        roles = Roles(self._settings("data").get("weight"), self._settings("data").get("split_by"))
        splits = read_dataset(rows, schema=self.schema, roles=roles, labels_optional=True).splits
        return next((name, splits[name]) for name in ("test", "val", "train", "unlabeled") if name in splits)

    def _outputs(self, split: Split) -> Tensor:
        batches = Answerer(self, PREDICTIONS_ONLY).measure_rows(split.rows)
        return torch.cat([batch["scores"] for batch in batches]).float()

    def _settings(self, section: str) -> dict[str, Any]:
        """Return the "data" or "model" section of the fit's config, if it had one."""
        return self._stored[KEY].get("config", {}).get(section, {})

    @property
    def _metric(self) -> str:
        settings = self._settings("model")
        return self.task.choose_metric(settings.get("metric"), balanced=bool(settings.get("class_weight")))

    @property
    def estimate(self) -> Estimate | None:
        """The score with which its fit ended, if it has one."""
        return self.evidence.estimate(self.task, self._metric)

    @python_errors()
    def importances(self) -> "pd.Series":
        """Return each of a table's columns' share in the mean size of the contributions, the largest first.

        >>> import nystrom, sklearn.datasets
        >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
        >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
        >>> "proline" in model.importances().head(5)
        True
        """
        import pandas as pd

        names = self.schema.input_names
        shares = {names[column]: share for column, share in Contributions(self, "importances").importances().items()}
        return pd.Series(shares, name="importance", dtype=float)

    def _repr_html_(self) -> str:
        """Return the summary that a notebook shows."""
        from nystrom.reports.pages import render

        schema, estimate = self.schema, self.estimate
        names = schema.used_names if schema.columns or schema.blocks else []
        lines = {
            "Task": self.task.name,
            "Target": schema.target,
            "Classes": listed(self.classes),
            "Inputs": listed(names) or f"{schema.kind} of shape {schema.shape}",
            "Backbone": type(self.backbone).__name__,
            "Head": type(self.head).__name__,
            "Estimate": estimate and estimate.describe(self.task),
        }
        return render("summary.html", lines=lines)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a checkpoint that ``nystrom.load`` and every command can read, and return its path."""
        write_checkpoint({**self.checkpoint({}), **self._stored, KEY: self.about}, path)
        return Path(path)

    @python_errors()
    def export(
        self,
        path: str | os.PathLike[str],
        *,
        raw: bool = False,
        coverage: float | None = None,
        novelty: bool | None = None,
        quantiles: float | Sequence[float] | None = None,
    ) -> Path:
        """Write an ``.onnx`` or ``.pt2`` file, as ``nystrom.inference.export`` does.

        >>> import nystrom, sklearn.datasets
        >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
        >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
        >>> import torch
        >>> program = torch.export.load(model.export("wine.pt2")).module()
        >>> program(model.preprocess(wine)).shape
        torch.Size([178, 3])
        """
        return export(self, path, raw=raw, coverage=coverage, novelty=novelty, quantiles=quantiles)


@python_errors()
def load(
    checkpoint: str | os.PathLike[str], *, allow_import: Sequence[str] = (), backbone: nn.Module | None = None
) -> Model:
    """Return a fitted model, in evaluation mode on the CPU.

    >>> import nystrom, sklearn.datasets
    >>> wine = sklearn.datasets.load_wine(as_frame=True).frame
    >>> model = nystrom.fit(wine[::2], "target", "head/prototypes")
    >>> nystrom.load(model.save("wine.ckpt")).classes
    [0, 1, 2]

    Args:
        checkpoint: A file written by ``nystrom fit`` or ``save``, a run id, or "latest".
        allow_import: Packages besides ``nystrom`` whose classes the checkpoint may name.
        backbone: A module like your own that was fitted, if the checkpoint cannot describe its layers.
    """
    if isinstance(checkpoint, str) and names_a_run(checkpoint):
        from nystrom.tracking.lookup import resolve_checkpoint

        checkpoint = resolve_checkpoint(checkpoint)
    return Model.from_checkpoint(read_checkpoint(checkpoint), allow_import, backbone)
