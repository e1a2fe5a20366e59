"""Whether a column that looks like an id tells anything about the target."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, quoted
from nystrom.data.tables.blocks import SAMPLED_CELLS, mean_words
from nystrom.data.tables.cells import distinct_words, parse_numbers
from nystrom.data.tables.choices import ColumnChoices
from nystrom.data.tables.ids import has_id_name
from nystrom.data.tables.table import Table
from nystrom.data.tables.units import mixed_units, split_amount
from nystrom.splitting.copies import FEW_DISTINCT

MOST_ROWS = 20_000
#: By how many standard errors a row's target must follow those of its neighbours. Chance seldom goes so far.
LEAST_EVIDENCE = 4.0
#: A row is predicted from this many neighbours on each side, and from a sixteenth of all rows.
NEIGHBORS = (1, 8)
#: Successive slopes of sorted random targets differ by half their sum on average, and those of a curve by far less.
LEAST_ROUGHNESS = 0.35
#: The share of a nearly sorted file's rows that may break its order.
MOST_BREAKS = 0.05
#: Two rows of one name may be one row twice.
LEAST_IN_CATEGORY = 3


@dataclass(frozen=True)
class KnownTargets:
    """The training targets, as far as a column's kind depends on them.

    Attributes:
        rows: The rows of the table that have one.
        values: For each of those, its numbers (n, c), or the index of its class (n, 1).
        are_classes: Which of the two it is.
    """

    rows: np.ndarray
    values: np.ndarray
    are_classes: bool

    def without_copies(self, inputs: np.ndarray) -> "KnownTargets":
        """Keep one of the rows that agree in their other ``inputs`` and targets, since they predict each other.

        Where those inputs take few values, rows agree by chance, and all stay.
        """
        if len(np.unique(inputs)) <= FEW_DISTINCT:
            return self
        firsts = np.sort(np.unique(np.column_stack([inputs[self.rows], self.values]), axis=0, return_index=True)[1])
        return KnownTargets(self.rows[firsts], self.values[firsts], self.are_classes)

    def follow(self, column: np.ndarray) -> bool:
        """Whether each row's target can be predicted from the rows next to it along a column of numbers."""
        _, values = self._along(column)
        targets = self._standardized(values[:: max(1, len(values) // MOST_ROWS)])
        sums, places = np.pad(targets.cumsum(0), ((1, 0), (0, 0))), np.arange(len(targets))
        for side in (*NEIGHBORS, max(1, len(targets) // 16)):
            starts, stops = np.maximum(places - side, 0), np.minimum(places + side + 1, len(targets))
            if _predicts(sums[stops] - sums[starts] - targets, targets):
                return True
        return False

    def follow_categories(self, codes: np.ndarray) -> bool:
        """Whether each row's target can be predicted from the other rows of its category."""
        codes = codes[self.rows]
        sizes = np.bincount(codes)[codes]
        common = sizes >= LEAST_IN_CATEGORY
        if not common.any():
            return False
        codes, targets = codes[common], self._standardized(self.values)[common]
        sums = np.column_stack([np.bincount(codes, each) for each in targets.T])
        return _predicts((sums[codes] - targets) / sizes[common, None], targets)

    def are_sorted_by(self, column: np.ndarray, *, nearly: bool = False) -> bool:
        """Whether the column could have numbered the rows after they were sorted by their targets.

        Args:
            nearly: Allow a few breaks, as where rows were appended or sorted files were joined.
        """
        positions, values = self._along(column)
        breaks = nearly * MOST_BREAKS * len(values)
        steps = np.diff(values, axis=0)
        distinct = len(np.unique(values, axis=0))
        if 2 * distinct <= len(values):
            return bool(steps.any(1).sum() < distinct + breaks)
        slopes = steps[:, 0] / np.diff(positions)
        if min((slopes > 0).sum(), (slopes < 0).sum()) > breaks:
            return False
        sums = np.abs(slopes[1:] + slopes[:-1])
        return bool(np.mean(np.abs(np.diff(slopes))[sums > 0] / sums[sums > 0]) > LEAST_ROUGHNESS)

    def _along(self, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the column's distinct values in order, and a target for each. A repeated row would predict itself."""
        known = ~np.isnan(column[self.rows])
        positions, firsts = np.unique(column[self.rows][known], return_index=True)
        return positions, self.values[known][firsts]

    def _standardized(self, values: np.ndarray) -> np.ndarray:
        """Return centred indicators of the commonest classes, or centred ranks, which no heavy tail can dominate."""
        from scipy.stats import rankdata

        if self.are_classes:
            classes, counts = np.unique(values, return_counts=True)
            dense = (values == classes[np.argsort(-counts)[:32]]).astype(float)
        else:
            dense = rankdata(values, axis=0)
        return dense - dense.sum(0) / max(len(dense), 1)


def kind_that_predicts(
    table: Table, index: int, known: KnownTargets, others: list[int], choices: ColumnChoices
) -> str | None:
    """Return the kind as which a column that looks like an id predicts held-out rows, if there is one."""
    numbers = table.numbers(index)
    kind, values = "number", numbers.values
    if numbers.words.any():
        words, codes = distinct_words(table.cells(index))
        _refuse_telling_mix_of_units(table, index, known)
        if known.follow_categories(codes):
            return "category"
        if not (choices.blocks and are_phrases(table, index)):
            return None
        # Phrases that start alike are neighbours in the alphabet.
        kind, values = "text", np.argsort(np.argsort(words))[codes].astype(float)
    if not (known.follow(values) and known.without_copies(_number_rows(table, others)).follow(values)):
        return None
    steps = np.diff(values[~np.isnan(values)])
    # The rows of a sorted file may have been shuffled after they were numbered.
    named_as_id = has_id_name(table.names[index])
    numbers_the_file = (steps >= 0).all() or (steps <= 0).all() or named_as_id
    return None if numbers_the_file and known.are_sorted_by(values, nearly=named_as_id) else kind


def _refuse_telling_mix_of_units(table: Table, index: int, known: KnownTargets) -> None:
    """Amounts in several units cannot be read, and must not be lost as ids. Addresses and ranks look the same."""
    if not (units := mixed_units(table.columns[index])):
        return
    own_units, amounts = zip(*map(split_amount, table.texts(index)), strict=True)
    commonest = np.array(own_units) == Counter(own_units).most_common(1)[0][0]
    if known.follow(np.where(commonest, parse_numbers(pa.array(amounts, pa.large_string())).values, np.nan)):
        raise InputError(
            f"Column {quoted(table.names[index])} of {table.source} mixes the units {listed(units)}. "
            "Convert it to one unit, or leave it out with --data.drop."
        )


def _number_rows(table: Table, indices: list[int]) -> np.ndarray:
    """Return a number for each row, which rows that agree in these columns share."""
    numbers = np.zeros(len(table), np.int64)
    for index in indices:
        codes = table.cells(index).dictionary_encode(null_encoding="encode").indices.to_numpy()
        numbers = np.unique(numbers * len(table) + codes, return_inverse=True)[1]
    return numbers


def are_phrases(table: Table, index: int) -> bool:
    return mean_words(table.texts(index)[:SAMPLED_CELLS]) > 1.5


def _predicts(guesses: np.ndarray, targets: np.ndarray) -> bool:
    """Test the correlation. Each pair of neighbours enters it twice, which doubles its variance."""
    norms = np.linalg.norm(guesses) * np.linalg.norm(targets)
    correlation = np.clip((guesses * targets).sum() / norms, -0.999, 0.999) if norms else 0.0
    return bool(np.arctanh(correlation) * np.sqrt(len(targets) / 2) > LEAST_EVIDENCE)
