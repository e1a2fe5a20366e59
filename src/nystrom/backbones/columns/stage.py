"""Imputing gaps, log-compressing heavy tails and one-hot encoding categories, in plain torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nystrom.backbones.columns.profile import LARGEST, Profile, profile_of
from nystrom.core.inputs import Field, least_common_count
from nystrom.core.slots import SlotModule
from nystrom.examples import Examples

SAMPLED_ROWS, SAMPLED_NUMBERS = 2**17, 2**24
#: A value is far outside the training range if it lies this many widths of that range beyond it.
FAR_WIDTHS = 0.5

#: Among more categories than the first number, one of a single row gets no indicator. No more than the second get one.
MANY_CATEGORIES, MOST_INDICATORS = 100, 4096
#: For a head that takes indices, a column of more categories gives one.
INDEXED_FROM = 32

_FIXED_PROFILES = {"cycle": Profile(median=0.5), "code": Profile(median=-1.0), "ignored": Profile()}


class ColumnStage(SlotModule):
    """Turns a table's input tensor into unscaled features: the numbers, gap flags, indicators and indices.

    A gap is NaN or an outlier, and becomes the median. Beyond a threshold ``k``, ``x`` becomes
    ``k + s·log(1 + (x - k) / s)``. Until it is fitted, the stage changes nothing.
    """

    # One entry for each field, as ``Profile`` describes them. The thresholds are empty if no tail is heavy.
    median: Tensor
    least: Tensor
    most: Tensor
    low_fence: Tensor
    high_fence: Tensor
    low_knee: Tensor
    high_knee: Tensor
    tail_scale: Tensor
    #: The fields that give a number, those that give a gap flag, and for each category its field and code.
    numbers: Tensor
    flagged: Tensor
    coded: Tensor
    codes: Tensor
    #: The fields that give an index: the code plus one, and 0 for an unknown category.
    indexed: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in (*Profile._fields, "numbers", "flagged", "coded", "codes", "indexed"):
            self.slot(name, optional=True)

    @property
    def fitted(self) -> bool:
        return self.median.numel() > 0

    @property
    def expands(self) -> bool:
        """Whether the features are other than one for each field."""
        return self.flagged.numel() > 0 or len(self.numbers) < len(self.median)

    @property
    def sources(self) -> Tensor:
        """The field that each feature comes from."""
        return torch.cat([self.numbers, self.flagged, self.coded, self.indexed.long()])

    def fit(self, data: Examples, fields: Sequence[Field], *, indices: bool = False) -> None:
        """Profile the fields. Every rank that holds the same examples finds the same.

        Args:
            indices: Whether large categories stay indices.
        """
        sample, has_nan = _sample_with_extremes(data)
        profiles = [
            _FIXED_PROFILES.get(field.role) or profile_of(column, field.role)
            for field, column in zip(fields, sample.T.contiguous().numpy(), strict=True)
        ]
        found = dict(zip(Profile._fields, torch.tensor(profiles, dtype=torch.float32).T, strict=True))
        if (found["low_knee"] == -LARGEST).all() and (found["high_knee"] == LARGEST).all():
            found |= dict.fromkeys(("low_knee", "high_knee", "tail_scale"), torch.empty(0))
        has_gaps = has_nan | ((sample < found["low_fence"]) | (sample > found["high_fence"])).any(0)
        sizes = torch.tensor([field.n_categories for field in fields])
        found["numbers"] = (~with_role(fields, "code")).nonzero()[:, 0]
        found["flagged"] = (has_gaps & with_role(fields, "quantity", "time")).nonzero()[:, 0]
        found["indexed"] = ((sizes > INDEXED_FROM) & indices).nonzero()[:, 0]
        codes = [_codes_with_indicators(counts, indices) for counts in count_categories(data, fields)]
        found["coded"] = torch.repeat_interleave(torch.tensor(list(map(len, codes))))
        found["codes"] = torch.cat(codes).float()
        device = self.median.device
        for name, value in found.items():
            self.fill(name, value.to(device))

    def forward(self, x: Tensor) -> Tensor:
        if not self.fitted:
            return x
        parts = [self.without_categories(x)]
        if self.coded.numel():
            parts.append((x.index_select(1, self.coded) == self.codes).to(parts[0].dtype))
        if self.indexed.numel():
            codes = x.index_select(1, self.indexed)
            parts.append(torch.where(codes >= 0, codes + 1, 0).to(parts[0].dtype))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def without_categories(self, x: Tensor) -> Tensor:
        """Return the numbers and the gap flags."""
        known = (x >= self.low_fence) & (x <= self.high_fence)
        x = torch.where(known, x, self.median)
        if self.tail_scale.numel():
            inner = torch.minimum(torch.maximum(x, self.low_knee), self.high_knee)
            x = inner + (x - inner).sign() * self.tail_scale * ((x - inner).abs() / self.tail_scale).log1p()
        if len(self.numbers) < len(self.median):
            x = x.index_select(1, self.numbers)
        if self.flagged.numel():
            x = torch.cat([x, (~known).index_select(1, self.flagged).to(x.dtype)], 1)
        return x

    def linear_range(self) -> tuple[Tensor, Tensor]:
        """Return the bounds between which a value stays as it is."""
        if not self.tail_scale.numel():
            return self.low_fence, self.high_fence
        return self.low_fence.maximum(self.low_knee), self.high_fence.minimum(self.high_knee)

    def outlier_mask(self, x: Tensor) -> Tensor:
        """Return which cells hold a value that is treated as a gap."""
        return (x < self.low_fence) | (x > self.high_fence)

    def far(self, x: Tensor) -> Tensor:
        """Return which cells lie far outside the training range."""
        low, high = self.near_range()
        return (x < low) | (x > high)

    def near_range(self) -> tuple[Tensor, Tensor]:
        """Return the bounds beyond which a value is ``far``."""
        margin = FAR_WIDTHS * (self.most - self.least)
        return (self.least - margin).maximum(self.low_fence), (self.most + margin).minimum(self.high_fence)

    def excess(self, x: Tensor) -> Tensor:
        """Return for each row a squared distance, in about standard deviations, that its outliers stand for."""
        x = x[:, : len(self.median)]
        beyond = (self.least - x).maximum(x - self.most) / (self.most - self.least).clamp(min=1e-6)
        counted = self.outlier_mask(x) & (self.most > self.least)
        return torch.where(counted, 4 * beyond.clamp(max=1e15), 0).square().sum(1)

    def inputs_like(self, features: Tensor) -> Tensor:
        """Return inputs without gaps whose features are near the given ones."""
        parts = self.numbers, self.flagged, self.coded, self.indexed
        numbers, _, categories, _ = features.split(list(map(len, parts)), 1)
        x = features.new_zeros(len(features), len(self.median))
        x[:, self.numbers] = numbers
        if self.tail_scale.numel():
            inner = x.clamp(self.low_knee, self.high_knee)
            x = inner + (x - inner).sign() * self.tail_scale * ((x - inner).abs() / self.tail_scale).expm1()
        for field in self.coded.unique():
            x[:, field] = self.codes[self.coded == field][categories[:, self.coded == field].argmax(1)].to(x)
        return x.clamp(self.least, self.most)


def count_categories(data: Examples, fields: Sequence[Field]) -> list[Tensor]:
    """Return for each field how many rows have each of its categories, if it has any."""
    sizes = torch.tensor([field.n_categories for field in fields])
    coded, counts = sizes.nonzero()[:, 0], torch.zeros(int(sizes.sum()), dtype=torch.long)
    for _, x in data.chunks() if len(coded) else ():
        codes = x.cpu().index_select(1, coded)
        places = (codes.nan_to_num().long() + (sizes.cumsum(0) - sizes)[coded])[(codes >= 0) & (codes < sizes[coded])]
        counts.index_add_(0, places, torch.ones_like(places))
    return list(counts.split(sizes.tolist()))


def _codes_with_indicators(counts: Tensor, indices: bool) -> Tensor:
    if indices and len(counts) > INDEXED_FROM:
        return (counts >= least_common_count(counts.sum().item())).nonzero()[:, 0]
    commonest = counts.argsort(descending=True, stable=True)[:MOST_INDICATORS]
    if len(counts) > MANY_CATEGORIES and counts.max() > 1:
        commonest = commonest[counts[commonest] > 1]
    return commonest.sort().values


def with_role(fields: Sequence[Field], *roles: str) -> Tensor:
    """Return which of the fields have one of the roles."""
    return torch.tensor([field.role in roles for field in fields])


def _sample_with_extremes(data: Examples) -> tuple[Tensor, Tensor]:
    """Return a bounded sample, and which fields have NaN in any row.

    Each chunk's lowest and highest values join a sample that leaves rows out, so that no rare value goes unseen.
    """
    sampled = data.at_most(max(1, min(SAMPLED_ROWS, SAMPLED_NUMBERS // data.width)))
    parts, has_nan = [sampled.read(sampled.rows).cpu()], torch.zeros(data.width, dtype=torch.bool)
    if len(sampled) == len(data):
        return parts[0], parts[0].isnan().any(0)
    for _, x in data.chunks():
        has_nan |= x.isnan().any(0).cpu()
        parts.append(torch.stack([x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)]).cpu())
        parts[-1][parts[-1].isinf()] = torch.nan
    return torch.cat(parts), has_nan
