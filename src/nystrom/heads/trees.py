"""Boosted trees: LightGBM grows them, and they are kept as tensors, which export and load without it."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nystrom.core.clock import seconds_left
from nystrom.core.errors import InputError, check_count, check_positive
from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.ops.dispatch import is_traced
from nystrom.solvers.out_of_fold import SCORED_ROWS, OutOfFold
from nystrom.tasks import Classification, MultiLabel, Regression, Task, Tweedie

#: The trees see at most this many rows, and numbers.
MOST_ROWS, MOST_NUMBERS = 2**18, 2**25
#: Boosting stops after this many rounds without a lower loss on the fold that is held out.
PATIENCE = 15
#: Prediction in torch takes one step for each level of the deepest tree.
MOST_DEPTH = 10
#: The fused predictor numbers a tree's leaves by one byte.
MOST_LEAVES = 256
#: A threshold lies midway between two values, where a new value often falls. This keeps rounding from deciding.
THRESHOLD_MARGIN = 2.0**-17
BLOCK_NODES = 2**18


class _Tree(NamedTuple):
    """Split k sends a row to ``left[k]`` if its feature is at most the threshold. A child ``~j`` is leaf j."""

    features: np.ndarray
    thresholds: np.ndarray
    left: np.ndarray
    right: np.ndarray
    values: np.ndarray
    output: int


class BoostedTreesHead(Head):
    """The mean of one boosted model for each fold, which stops when that fold's loss no longer falls.

    Args:
        rounds: The most rounds of boosting.
        leaves: The most leaves of a tree.
        learning_rate: The factor on each tree.
        folds: The number of folds. They follow groups and time.
        random_splits: Try one random threshold for each column, as extremely randomised trees do.
    """

    #: (nodes,), the trees end to end, each node before its children. A leaf is its own child.
    features: Tensor
    thresholds: Tensor
    values: Tensor
    #: (nodes, 2)
    branches: Tensor
    #: (trees,), and the (trees, c) factors by which each tree adds to the outputs.
    roots: Tensor
    readout: Tensor

    def __init__(
        self,
        rounds: int = 300,
        leaves: int = 31,
        learning_rate: float = 0.1,
        folds: int = 4,
        random_splits: bool = False,
    ) -> None:
        super().__init__()
        check_count("rounds", rounds)
        check_count("leaves", leaves, least=2)
        if leaves > MOST_LEAVES:
            raise InputError(f"leaves is {leaves}. Give {MOST_LEAVES} or fewer.")
        check_count("folds", folds, least=2)
        check_positive("learning_rate", learning_rate)
        self.rounds, self.folds = rounds, folds
        self.options = {"num_leaves": leaves, "learning_rate": learning_rate, "extra_trees": random_splits}
        for name in ("features", "thresholds", "values", "branches", "roots"):
            self.slot(name)
        self.slot("readout", learned=True)

    @staticmethod
    def suits(task: Task) -> bool:
        """Whether LightGBM has the task's loss. A subclass of a task has a loss of its own."""
        return type(task) in (Classification, MultiLabel, Regression, Tweedie)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        if not self.suits(data.task):
            raise InputError(f"Boosted trees cannot learn {type(data.task).__name__}. Choose another head.")
        data = data.shuffled()
        # Where most counts are zero, only the others tell much.
        informative = float((data.require_targets() > 0).float().mean()) if isinstance(data.task, Tweedie) else 1
        most = min(int(MOST_ROWS / max(informative, 1e-3)), max(SCORED_ROWS, MOST_NUMBERS // data.width))
        data = data.select(torch.arange(min(len(data), most)))
        numbers = data.fold_numbers(self.folds)
        folds = int(numbers.max()) + 1
        if folds < 2:
            raise InputError("Boosted trees need rows to hold out, but all are of one group or time. Give more rows.")
        columns = (~data.embedded).nonzero()[:, 0] if not data.embedded.all() else torch.arange(data.width)
        x = data.apply(lambda rows: rows.flatten(1).cpu()[:, columns].float()).numpy()
        own = range(data.world.rank, folds, data.world.size)
        booster = _Booster(x, data, self.rounds, self.options | {"seed": data.seed % 2**31})
        fitted = [each for share in data.world.gather(booster.fit_folds(numbers.numpy(), own)) for each in share]
        fitted.sort(key=lambda fold: fold.number)

        # The logits of two classes are minus and plus half of one model's output.
        binary = isinstance(data.task, Classification) and data.n_outputs == 2
        outputs = torch.tensor([[-0.5, 0.5]]) if binary else torch.eye(data.n_outputs)
        self._store([tree for fold in fitted for tree in fold.trees], columns, outputs / folds, data.first)
        scored = torch.arange(min(len(data), SCORED_ROWS))
        predicted = torch.zeros(len(scored), len(outputs))
        for fold in fitted:
            predicted[numbers[scored] == fold.number] = torch.from_numpy(fold.predicted).float()
        return OutOfFold(data.select(scored), (predicted @ outputs).to(data.first.dtype), "cross_validation")

    def _store(self, trees: list[_Tree], columns: Tensor, outputs: Tensor, like: Tensor) -> None:
        sizes = np.array([2 * len(tree.values) - 1 for tree in trees])
        roots = sizes.cumsum() - sizes
        features, thresholds, values = np.zeros(sizes.sum(), np.int64), np.zeros(sizes.sum()), np.zeros(sizes.sum())
        branches = np.arange(sizes.sum()).repeat(2).reshape(-1, 2)
        for tree, root, size in zip(trees, roots, sizes, strict=True):
            splits = slice(root, root + size // 2)
            children = np.column_stack([tree.left, tree.right])
            branches[splits] = np.where(children < 0, splits.stop + ~children, root + children)
            features[splits], thresholds[splits] = tree.features, tree.thresholds
            values[splits.stop : root + size] = tree.values
        thresholds += THRESHOLD_MARGIN * (1 + np.abs(thresholds))
        for name, indices in (("features", columns[features]), ("branches", branches), ("roots", roots)):
            self.fill(name, torch.as_tensor(indices).to(like.device, torch.int32))
        self.fill("thresholds", torch.from_numpy(thresholds).to(like))
        self.fill("values", torch.from_numpy(values).to(like))
        self.fill("readout", outputs[[tree.output for tree in trees]].to(like))

    def scores(self, x: Tensor) -> Tensor:
        blocks = [x] if is_traced() else x.split(max(1, BLOCK_NODES // len(self.roots)))
        return torch.cat([self._leaf_values(block.flatten(1)) @ self.readout for block in blocks])

    def _leaf_values(self, x: Tensor) -> Tensor:
        nodes = self.roots.expand(x.shape[0], -1)

        def at(table: Tensor, indices: Tensor) -> Tensor:
            return table.index_select(0, indices.flatten()).view(indices.shape)

        for _ in range(MOST_DEPTH):
            goes_right = x.gather(1, at(self.features, nodes).long()) > at(self.thresholds, nodes)
            nodes = at(self.branches.flatten(), 2 * nodes + goes_right.int())
        return at(self.values, nodes)

    def chosen_settings(self) -> dict[str, float]:
        return {"trees": len(self.roots)}


class _Fold(NamedTuple):
    """A fold's trees, and their outputs for those of its rows that are scored."""

    number: int
    trees: list[_Tree]
    predicted: np.ndarray


class _Booster:
    """Fits LightGBM to folds. Each has a thread of its own, so no thread spins and none changes the result."""

    def __init__(self, x: np.ndarray, data: Examples, rounds: int, options: dict[str, Any]) -> None:
        import lightgbm

        self.lightgbm, self.x, self.rounds = lightgbm, x, rounds
        self.options = options | {"max_depth": MOST_DEPTH, "use_missing": False, "force_col_wise": True}
        self.options |= {"num_threads": 1, "verbose": -1, "min_data_in_leaf": min(20, max(2, len(x) // 50))}
        dense, weights = data.dense_targets().cpu().numpy(), data.dense_weights().cpu().numpy()
        self.rows, weights = np.arange(len(x)), weights / weights.mean()
        if isinstance(data.task, Tweedie):
            objective = {1: "poisson", 2: "gamma"}.get(data.task.power, "tweedie")  # type: ignore[call-overload]
            # LightGBM refuses a fold whose targets are all zero.
            self.options["objective"], self.labels = objective, dense.T + 1e-9
        elif isinstance(data.task, Regression):
            self.options["objective"], self.labels = "regression", dense.T
        elif isinstance(data.task, MultiLabel):
            self.options["objective"], self.labels = "cross_entropy", ((dense.T + 1) / 2).clip(0, 1)
        elif data.n_outputs == 2:
            self.options["objective"], self.labels = "cross_entropy", dense.T[1:].clip(0, 1)
        else:
            # A soft label becomes one row for each of its likely classes.
            self.rows, classes = np.nonzero(dense >= 0.1 * dense.max(1, keepdims=True))
            self.options |= {"objective": "multiclass", "num_class": data.n_outputs}
            self.labels, weights = classes[None], weights[self.rows] * dense[self.rows, classes]
        # Without a penalty, a leaf of rows that are already certain takes a huge Newton step.
        self.options["lambda_l2"] = 1.0
        self.weights = weights
        binning = {"feature_pre_filter": False, "bin_construct_sample_cnt": 20_000}
        self.binned: Any = lightgbm.Dataset(x[self.rows], params=self.options | binning).construct()

    def fit_folds(self, numbers: np.ndarray, folds: range) -> list[_Fold]:
        threads = max(1, min(torch.get_num_threads(), len(folds)))
        turns = -(-len(folds) // threads) * len(self.labels)
        seconds = seconds_left() / max(1, turns)
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(lambda fold: self._fit_fold(numbers, fold, seconds), folds))

    def _fit_fold(self, numbers: np.ndarray, fold: int, seconds: float) -> _Fold:
        held = numbers[self.rows] == fold
        scored = self.x[:SCORED_ROWS][numbers[:SCORED_ROWS] == fold]
        trees, predicted = [], []
        for output, labels in enumerate(self.labels):
            kept_rows, held_rows = (self._subset(np.flatnonzero(mask), labels) for mask in (~held, held))
            model, rounds = self._boost(kept_rows, held_rows, time.perf_counter() + seconds)
            outputs = model.predict(scored, num_iteration=rounds, raw_score=True, num_threads=1)
            predicted.append(outputs.reshape(len(scored), model.num_model_per_iteration()))
            trees += _parse(model.model_to_string(rounds), output, model.num_model_per_iteration())
        return _Fold(fold, trees, np.hstack(predicted))

    def _subset(self, rows: np.ndarray, labels: np.ndarray) -> Any:
        return self.binned.subset(rows).construct().set_label(labels[rows]).set_weight(self.weights[rows])

    def _boost(self, kept: Any, held: Any, deadline: float) -> tuple[Any, int]:
        """Return the model, and the number of rounds after which it was best."""
        model = self.lightgbm.Booster(self.options, kept).add_valid(held, "held")
        losses: list[float] = []
        while not losses or time.perf_counter() < deadline:
            exhausted = model.update()
            losses.append(model.eval_valid()[0][2])
            if exhausted or len(losses) >= min(self.rounds, int(np.argmin(losses)) + 1 + PATIENCE):
                break
        return model, int(np.argmin(losses)) + 1


def _parse(text: str, first_output: int, outputs: int) -> list[_Tree]:
    """Return the trees of LightGBM's text format, in which the outputs take turns."""
    trees = []
    for number, block in enumerate(text.partition("end of trees")[0].split("\nTree=")[1:]):
        lines = dict(line.partition("=")[::2] for line in block.splitlines())
        names = {"split_feature": int, "threshold": float, "left_child": int, "right_child": int, "leaf_value": float}
        arrays: list[np.ndarray] = [np.array(lines[name].split(), kind) for name, kind in names.items()]
        trees.append(_Tree._make([*arrays, first_output + number % outputs]))
    return trees
