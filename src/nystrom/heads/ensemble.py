"""A weighted mean of heads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, cast

import torch
from torch import Tensor, nn

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.examples import Examples
from nystrom.heads.base import Head
from nystrom.heads.folded import Mixture, mix
from nystrom.solvers.held_out import SCORED_ROWS, ScoredRows, score_held_out


class EnsembleHead(Head):
    """The weighted mean of its members' probabilities, or of their predicted quantities.

    Args:
        members: The heads. Each is fitted to all rows, with a seed of its own.
        weights: One for each member, or "validation" for non-negative least squares on the validation rows. Left out,
            or without such rows, they are equal.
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

    def create(self, data: Examples) -> None:
        for number, member in enumerate(self.members):
            member.initialize(replace(data, seed=data.seed + number))
        self.fill("log_outputs", torch.tensor(data.task.log_outputs, device=data.first.device))
        if self.fits_weights and data.validation:
            self.fill("shares", self._fitted_shares(data.validation.at_most(SCORED_ROWS)))
        elif not (data.keep_metric and self.shares.numel()):
            self.fill("shares", data.first.new_tensor(self.given_weights) / sum(self.given_weights))
        self.set_temperature(self._mixed_held_out(data))

    def _fitted_shares(self, held_out: Examples) -> Tensor:
        from scipy.optimize import nnls

        roots = held_out.dense_weights().sqrt()[:, None]
        columns = [(held_out.task.link(held_out.apply(member)) * roots).flatten() for member in self.members]
        wanted = (held_out.dense_targets() * roots).flatten()
        # The floor keeps the shares defined where no member helps.
        weights = nnls(torch.stack(columns, 1).cpu().numpy(), wanted.cpu().numpy())[0] + 1e-6
        return held_out.first.new_tensor(weights / weights.sum())

    def _mixed_held_out(self, data: Examples) -> ScoredRows | None:
        """Return the mixture of the members' held-out outputs, if they are all of the same rows."""
        kept = [member.held_out for member in self.members if member.held_out]
        if len(kept) < len(self.members) or not all(each.has_rows_of(kept[0]) for each in kept):
            return None
        pool = data.validation if kept[0].validation and data.validation else data
        rows, order = pool.rows.sort()
        outputs = mix([each.scores.to(self.shares) for each in kept], self.shares, self.log_outputs)
        scored = pool.select(order[torch.searchsorted(rows, kept[0].rows)])
        return score_held_out(outputs, scored, validation=kept[0].validation)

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
        return all(member.gains_from_refit for member in self.members)
