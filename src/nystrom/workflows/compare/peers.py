"""What heads are compared with besides each other: ignoring the inputs, and scikit-learn's boosted trees."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.data.rows.mixed import plain_columns
from nystrom.examples import Examples
from nystrom.fitting.data import SplitData
from nystrom.fitting.encoder import Encoder
from nystrom.model.network import Network
from nystrom.tasks import Tweedie
from nystrom.tasks.base import Scorer, Task
from nystrom.workflows.configs import Config
from nystrom.workflows.runner import FitRunner
from nystrom.workflows.setup import prepare

TREES = "boosted trees"
#: The trees take time in proportion to rows, features and outputs, and some minutes at this product.
MOST_WORK = 2e8
MOST_CATEGORIES = 255

#: Gives a fitted model's outputs for a split of its data.
SplitScorer = Callable[[str], Tensor]


class Peers:
    """Fits the peers to a table's own columns, or else to the features that the heads get."""

    def __init__(self, runner: FitRunner, config: Config) -> None:
        self.runner, self.config, self.task = runner, config, runner.task
        self.names = [self.task.baseline_name, TREES]

    def fit(self, name: str, data: SplitData) -> tuple[SplitScorer, float]:
        """Return the fitted peer, and the seconds that it took."""
        began = time.perf_counter()
        if name != TREES:
            train = data.examples("train")
            outputs = self.task.baseline(train.require_targets(), train.weights)
            outputs = outputs - _exposures(data, "train").mean().log()
            return lambda split: outputs + _exposures(data, split).log(), time.perf_counter() - began
        train = self._features(data, "train").weighted(self.config["model"].get("class_weight"))
        if len(train) * train.width * train.n_outputs > MOST_WORK:
            raise InputError(f"they would take too long on {train.width:,} features and {train.n_outputs:,} outputs.")
        x, began = train.apply(_flat), time.perf_counter()
        # A column with nothing in it has no bins.
        x[:, x.isnan().all(0)] = 0
        targets, weights = self._rates(data, train)
        schema = data.dataset.schema
        if schema.exposure_feature is not None:
            x[:, _exposure_fields(data) if schema.kind == "table" else [schema.exposure_feature]] = 0
        trees = boosted_trees(self.task, x, targets, weights, **self._options(data))

        def outputs_for(split: str) -> Tensor:
            return trees(self._features(data, split).apply(_flat)) + _exposures(data, split).log()

        return outputs_for, time.perf_counter() - began

    def _rates(self, data: SplitData, train: Examples) -> tuple[Tensor, Tensor | None]:
        """Return the training targets for one unit of any exposure, and their weights."""
        if not isinstance(self.task, Tweedie):
            return train.require_targets(), train.weights
        rates, weights = self.task.rates(train.require_targets(), _exposures(data, "train"))
        return rates, weights * train.dense_weights()

    def _options(self, data: SplitData) -> dict[str, Any]:
        schema = data.dataset.schema
        coded = (
            [0 < field.n_categories <= MOST_CATEGORIES for field in schema.fields]
            if schema.columns and not schema.blocks
            else None
        )
        return {"categorical_features": coded, "random_state": data.seed}

    def _features(self, data: SplitData, split: str) -> Examples:
        schema = data.dataset.schema
        if schema.kind == "table":
            ignored = [place for place, field in enumerate(schema.fields) if field.role == "ignored"]
            return data.examples(split).mapped(lambda x: x.index_fill(1, x.new_tensor(ignored).long(), 0))
        data.use_format(self._network.schema.image, self._network.schema.blocks)
        return Encoder(self._network, opened=data.features).encode(data.examples(split))

    @cached_property
    def _network(self) -> Network:
        module = prepare(self.config, allow_import=self.runner.allow_import)[0]
        return module.blank_network(self.runner.data_for(self.config)).eval()


def _exposure_fields(data: SplitData) -> list[int]:
    schema = data.dataset.schema
    return [place for place, field in enumerate(schema.fields) if field.role == "exposure"] if schema.columns else []


def _exposures(data: SplitData, split: str) -> Tensor:
    """Return each row's (n, 1) exposure, which is 1 where the data has none."""
    rows, fields = data.rows(split), _exposure_fields(data)
    return plain_columns(rows)[torch.arange(len(rows))][:, fields] if fields else torch.ones(len(rows), 1)


def boosted_trees(task: Task, x: Tensor, targets: Tensor, weights: Tensor | None, **options: Any) -> Scorer:
    """Fit scikit-learn's boosted trees, and return what gives their outputs."""
    if task.name == "classification":
        return _classifier(x, targets, task.n_outputs, weights, options)
    if task.name == "multilabel":
        by_label = [_classifier(x, (column > 0).long(), 2, weights, options) for column in targets.T]
        return lambda rows: torch.cat([logits(rows).diff(dim=1) for logits in by_label], 1)
    if isinstance(task, Tweedie):
        # scikit-learn's trees have no Tweedie loss, and Poisson's takes zeros too.
        model = HistGradientBoostingRegressor(loss="gamma" if task.power == 2 else "poisson", **options)
        model.fit(x, targets[:, 0], sample_weight=weights)
        return lambda rows: torch.from_numpy(model.predict(rows)).float().log()[:, None]
    by_target = [HistGradientBoostingRegressor(**options).fit(x, column, sample_weight=weights) for column in targets.T]
    return lambda rows: torch.stack([torch.from_numpy(trees.predict(rows)) for trees in by_target], 1).float()


def _classifier(x: Tensor, labels: Tensor, n_classes: int, weights: Tensor | None, options: dict[str, Any]) -> Scorer:
    # Early stopping holds rows out of every class, and refuses a class of one row.
    stopping = False if 1 in labels.bincount() else "auto"
    trees = HistGradientBoostingClassifier(early_stopping=stopping, **options).fit(x, labels, sample_weight=weights)

    def logits(rows: Tensor) -> Tensor:
        probabilities = torch.zeros(len(rows), n_classes)
        probabilities[:, trees.classes_] = torch.from_numpy(trees.predict_proba(rows)).float()
        return probabilities.clamp(min=1e-9).log()

    return logits


def _flat(x: Tensor) -> Tensor:
    return x.flatten(1).cpu()
