"""What heads are compared with besides each other: ignoring the inputs, and scikit-learn's boosted trees."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.examples import Examples
from nystrom.model.network import Network
from nystrom.training import DataModule
from nystrom.training.encoder import Encoder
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

    def fit(self, name: str, data: DataModule) -> tuple[SplitScorer, float]:
        """Return the fitted peer, and the seconds that it took."""
        began = time.perf_counter()
        if name != TREES:
            outputs = self.task.baseline(data.examples("train").require_targets())
            return lambda split: outputs.expand(len(data.rows(split)), -1), time.perf_counter() - began
        train = self._features(data, "train").weighted(self.config["model"].get("class_weight"))
        if len(train) * train.width * train.n_outputs > MOST_WORK:
            raise InputError(f"they would take too long on {train.width:,} features and {train.n_outputs:,} outputs.")
        x, began = train.apply(_flat), time.perf_counter()
        # A column with nothing in it has no bins.
        x[:, x.isnan().all(0)] = 0
        trees = self.task.boosted_trees(x, train.require_targets(), train.weights, **self._options(data))
        return lambda split: trees(self._features(data, split).apply(_flat)), time.perf_counter() - began

    def _options(self, data: DataModule) -> dict[str, Any]:
        schema = data.dataset.schema
        coded = (
            [0 < field.n_categories <= MOST_CATEGORIES for field in schema.fields]
            if schema.columns and not schema.blocks
            else None
        )
        return {"categorical_features": coded, "random_state": data.seed}

    def _features(self, data: DataModule, split: str) -> Examples:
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


def _flat(x: Tensor) -> Tensor:
    return x.flatten(1).cpu()
