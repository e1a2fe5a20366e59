"""A weighted mean of heads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.examples import Examples
from nystrom.heads.base import Head, fit_calibrated
from nystrom.heads.folded import Mixture, mix
from nystrom.solvers.out_of_fold import SEARCH_ROWS, OutOfFold


class EnsembleHead(Head):
    """The weighted mean of its members' probabilities, or of their predicted targets.

    Args:
        members: The heads. Each is fitted to all rows, with a seed of its own.
        weights: One for each member, or "validation" for non-negative least squares on the validation rows. Left out,
            or until there are such rows, they are equal.
    """

    shares: Tensor
    log_outputs: Tensor

    def __init__(self, members: Sequence[Head], weights: Sequence[float] | Literal["validation"] | None = None) -> None:
        super().__init__()
        if isinstance(weights, str):
            check_choice("weights", weights, ["validation"])
        self.given_weights = [1.0] * len(members) if weights is None or isinstance(weights, str) else list(weights)
        if not members or len(self.given_weights) != len(members):
            raise InputError(
                f"The ensemble has {len(members)} members and weights {weights}. Give one or more of each."
            )
        for weight in self.given_weights:
            check_positive("A member's weight", weight)
        self.members, self.fits_weights = cast(list[Head], nn.ModuleList(members)), isinstance(weights, str)
        self.slot("shares")
        self.slot("log_outputs")

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold | None:
        predictions = [
            fit_calibrated(member, replace(data, seed=data.seed + number), keep_metric)
            for number, member in enumerate(self.members)
            if member.gains_from_refit or not keep_metric
        ]
        self.fill("log_outputs", torch.tensor(data.task.log_outputs, device=data.first.device))
        if self.fits_weights and data.validation:
            self.fill("shares", self._fitted_weights(data.validation.at_most(SEARCH_ROWS)))
        elif not self.shares.numel():
            self.fill("shares", data.first.new_tensor(self.given_weights) / sum(self.given_weights))
        return self._mixed([each for each in predictions if each and each.method == "leave_one_out"])

    def _fitted_weights(self, held_out: Examples) -> Tensor:
        from scipy.optimize import nnls

        roots = held_out.dense_weights().sqrt()[:, None]
        columns = [(held_out.task.link(held_out.apply(member)) * roots).flatten() for member in self.members]
        wanted = (held_out.dense_targets() * roots).flatten()
        # The floor keeps the weights defined where no member helps.
        weights = nnls(torch.stack(columns, 1).cpu().numpy(), wanted.cpu().numpy())[0] + 1e-6
        return held_out.first.new_tensor(weights / weights.sum())

    def _mixed(self, left_out: list[OutOfFold]) -> OutOfFold | None:
        """Return the mixture of the members' leave-one-out outputs, on the rows for which all of them have one."""
        if len(left_out) < len(self.members):
            return None
        common = left_out[0].data
        for each in left_out[1:]:
            common = common.select(torch.isin(common.rows, each.data.rows))
        outputs = [each.outputs[each.positions_of(common.rows)].to(self.shares) for each in left_out]
        return OutOfFold.of(common, mix(outputs, self.shares, self.log_outputs), "leave_one_out") if common else None

    def scores(self, x: Tensor) -> Tensor:
        return mix([member(x) for member in self.members], self.shares, self.log_outputs)

    def space(self, x: Tensor) -> Tensor:
        return self.members[0].space(x)

    def fold_scores(self, factor: Tensor, offset: Tensor) -> nn.Module:
        return Mixture([member.fold() for member in self.members], self.shares, self.log_outputs, factor, offset)

    @property
    def solved(self) -> bool:
        return all(member.solved for member in self.members)

    @property
    def refinable(self) -> bool:
        return not self.solved

    @property
    def gains_from_refit(self) -> bool:
        return self.solved and any(member.gains_from_refit for member in self.members)
