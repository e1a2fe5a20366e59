"""The default for tables: random effects for large categories, and a blend of kernel heads and boosted trees."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from nystrom.core.clock import seconds_left, share_of_time
from nystrom.core.errors import InputError, check_count
from nystrom.core.folding import frozen_copy
from nystrom.core.slots import SlotModule, parts_of
from nystrom.core.threads import side_by_side
from nystrom.examples import Examples
from nystrom.heads.base import Head, fit_calibrated
from nystrom.heads.effects import RandomEffects
from nystrom.heads.folded import Mixture, mix
from nystrom.heads.trees import BoostedTreesHead
from nystrom.solvers.out_of_fold import OutOfFold

#: A member stays, and leads to the next, only if it lowers the root of the squared error by this share.
LEAST_GAIN = 0.001
#: A learned metric flatters its own leave-one-out error, the more so the fewer rows there are for each column. So the
#: weights are drawn towards equal ones, by this many times the error over the rows a column.
SHRINKAGE = 3.0
#: Trees are tried from this many rows. Fewer cannot tell whether they help.
LEAST_TREE_ROWS = 100


class TableHead(Head):
    """Gives large categories random effects, fits the members, and blends those that lower the held-out error.

    The weights come from the members' out-of-fold predictions or, under groups or time, from the validation rows.

    Args:
        members: Heads that predict out of fold, such as ``BoostedTreesHead`` and ``GrowingHead``.
        spare_members: Further ones, each of which is fitted only if the one before it has lowered the error.
        spare_rows: Tables with more rows than this get no spare members, since their first ones vary little.
    """

    shares: Tensor
    log_outputs: Tensor
    mean: Tensor
    level: Tensor
    input_like_slots = ("mean",)

    def __init__(self, members: Sequence[Head], spare_members: Sequence[Head] = (), spare_rows: int = 4000) -> None:
        super().__init__()
        if not members:
            raise InputError("TableHead has no members. Give one or more.")
        check_count("spare_rows", spare_rows, least=0)
        # The weights hold for these very members, so epochs must leave them alone.
        frozen = nn.ModuleList([*members, *spare_members]).requires_grad_(False)
        self.effects, self.members = RandomEffects(), cast(list[Head], frozen)
        self.n_first, self.spare_rows = len(members), spare_rows
        for name in ("shares", "log_outputs", "mean"):
            self.slot(name)
        self.slot("level", learned=True)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        self.fill("mean", data.sample(256).flatten(1).mean(0))
        self.fill("level", torch.zeros_like(self.output_scale))
        self.fill("log_outputs", torch.tensor(data.task.log_outputs, device=data.first.device))
        with share_of_time(0.25):
            features = self.effects.cross_fit(data.flat()).in_memory(2**26)
        dependent = not data.splitter.leave_one_out_is_valid
        # A refit of dependent rows has no validation rows, and so keeps the weights that those gave.
        settled = dependent and not data.validation and self.shares.numel() > 0
        judges = features.validation if dependent else None
        candidates = self.shares.nonzero()[:, 0].tolist() if settled else self._candidates(features)

        def fit_member(number: int) -> OutOfFold | None:
            seeded = replace(features, seed=data.seed + number, order_seed=data.seed)
            return fit_calibrated(self.members[number], seeded)

        fitted = {}
        if self._fits_side_by_side(features):
            results = side_by_side([partial(fit_member, number) for number in candidates])
            fitted = dict(zip(candidates, results, strict=True))
        predictions: dict[int, OutOfFold] = {}
        judged: dict[int, OutOfFold] = {}
        for turn, number in enumerate(candidates):
            spare = number >= self.n_first and not settled
            member, late = self.members[number], data.world.broadcast(seconds_left() < 0)
            # With no time left a kernel head still gives its additive model, which is far better than one tree.
            repeated = any(type(self.members[each]) is type(member) for each in predictions)
            if (late and repeated) or (spare and not self._has_paid(judged)):
                break
            # Trees cost less than kernels do, so an equal share leaves the others some of theirs.
            with share_of_time(1 / max(1, min(self.n_first, len(candidates)) - turn)):
                predicted = fitted[number] if fitted else fit_member(number)
            if predicted is None:
                raise InputError(f"{type(member).__name__} predicts nothing out of fold. Give validation rows.")
            predictions[number] = predicted
            judged[number] = OutOfFold(judges, judges.apply(member).cpu(), "validation") if judges else predicted

        weights = {number: float(self.shares[number]) for number in predictions} if settled else _blend(judged)
        shares = data.first.new_tensor([weights.get(number, 0.0) for number in range(len(self.members))])
        self.fill("shares", data.world.broadcast(shares.cpu() / shares.sum().cpu()).to(shares))
        for member, share in zip(self.members, self.shares, strict=True):
            if not share:
                _empty(member)
        rows, outputs = _aligned([predictions[number] for number in self.used])
        mixed = mix([each.to(shares) for each in outputs], self.shares[self.used], self.log_outputs)
        rows = replace(rows, source=data.source, validation=None)
        return OutOfFold.of(rows, mixed, "leave_one_out") if rows else None

    def _fits_side_by_side(self, data: Examples) -> bool:
        """Whether the rows are so few that a member cannot use several threads. Ranks and time limits need an order."""
        alone = data.first.is_cpu and data.world.size == 1 and math.isinf(seconds_left())
        return alone and len(data) <= self.spare_rows and torch.get_num_threads() > 1

    def _candidates(self, data: Examples) -> list[int]:
        count = len(self.members) if len(data) <= self.spare_rows else self.n_first
        trees_suit = BoostedTreesHead.suits(data.task) and len(data) >= LEAST_TREE_ROWS and not data.embedded.all()
        trees_suit = trees_suit and bool(data.fold_numbers(2).any())
        suited = [each for each in range(count) if trees_suit or not isinstance(self.members[each], BoostedTreesHead)]
        return suited or [0]

    @staticmethod
    def _has_paid(judged: dict[int, OutOfFold]) -> bool:
        """Whether the last member has lowered the blend's error by several times the least gain."""
        if len(judged) < 2:
            return True
        products = _error_products(list(judged.values()))
        gain = 1 - (_best_weights(products)[1] / max(_best_weights(products[:-1, :-1])[1], 1e-30)) ** 0.5
        return next(iter(judged.values())).data.world.broadcast(gain > 10 * LEAST_GAIN)

    @property
    def used(self) -> list[int]:
        """The members that are in the blend."""
        return [number for number, member in enumerate(self.members) if member.output_scale.numel()]

    def scores(self, x: Tensor) -> Tensor:
        features = self.effects(x.flatten(1))
        outputs = [self.members[each](features) for each in self.used]
        return mix(outputs, self.shares[self.used], self.log_outputs) + self.level

    def space(self, x: Tensor) -> Tensor:
        features = self.effects(x.flatten(1))
        kernels = [each for each in self.used if not isinstance(self.members[each], BoostedTreesHead)]
        return self.members[kernels[0]].space(features) if kernels else features

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        members = [self.members[each].fold() for each in self.used]
        blend = Mixture(members, self.shares[self.used], self.log_outputs, factor, offset + self.level * factor)
        return nn.Sequential(frozen_copy(self.effects), blend)

    def chosen_settings(self) -> dict[str, float]:
        return {f"weight_{number}": share for number, share in enumerate(self.shares.tolist())}

    @property
    def takes_indices(self) -> bool:
        return True

    @property
    def gains_from_refit(self) -> bool:
        return True


def _empty(member: Head) -> None:
    for part in parts_of(member, SlotModule):
        for name, slot in [*part.named_buffers(recurse=False), *part.named_parameters(recurse=False)]:
            part.fill(name, slot.new_empty(0))


def _aligned(predictions: list[OutOfFold]) -> tuple[Examples, list[Tensor]]:
    """Return the rows that all have predicted, and each one's outputs for them."""
    common = predictions[0].data
    for each in predictions[1:]:
        common = common.select(torch.isin(common.rows, each.data.rows))
    return common, [each.outputs[each.positions_of(common.rows)] for each in predictions]


def _error_products(predictions: list[OutOfFold]) -> np.ndarray:
    """Return the matrix ``C`` for which ``wᵀ C w`` is the penalised squared error of a blend whose weights sum to 1."""
    rows, outputs = _aligned(predictions)
    targets = rows.task.dense(rows.require_targets()).double()
    roots = (rows.dense_weights().cpu() * rows.usable).double().sqrt()[:, None]
    errors = torch.stack([(rows.task.residuals(each.double(), targets) * roots).flatten() for each in outputs])
    products = (errors @ errors.T).numpy()
    return products + np.eye(len(products)) * products.diagonal().min() * SHRINKAGE * rows.n_columns / len(rows)


def _best_weights(products: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the weights, not negative and of sum 1, that minimise ``wᵀ C w``, and that minimum."""
    from scipy.optimize import nnls

    # The least of wᵀ C w - 2 Σ w lies in the same direction.
    root = np.linalg.cholesky(products / max(products.trace(), 1e-300) + 1e-12 * np.eye(len(products)))
    weights = nnls(root.T, np.linalg.solve(root, np.ones(len(root))))[0]
    weights /= weights.sum()
    return weights, float(weights @ products @ weights)


def _blend(predictions: dict[int, OutOfFold]) -> dict[int, float]:
    """Return the members' weights, without those that the blend can spare."""
    numbers, products = list(predictions), _error_products(list(predictions.values()))
    kept = list(range(len(numbers)))
    while True:
        weights, error = _best_weights(products[np.ix_(kept, kept)])
        others = [each for each in kept if each != kept[int(weights.argmin())]]
        if not others or _best_weights(products[np.ix_(others, others)])[1] > error * (1 + LEAST_GAIN) ** 2:
            return {numbers[each]: float(weight) for each, weight in zip(kept, weights, strict=True)}
        kept = others
