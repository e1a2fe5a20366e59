"""Whether a column that looks like an id tells anything about the target."""

from dataclasses import dataclass

import numpy as np

from nystrom.splitting.copies import FEW_DISTINCT

MOST_ROWS = 20_000
#: By how many standard errors a row's target must follow those of its neighbours. Chance does so once in 300 columns.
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


def _predicts(guesses: np.ndarray, targets: np.ndarray) -> bool:
    """Test the correlation. Each pair of neighbours enters it twice, which doubles its variance."""
    norms = np.linalg.norm(guesses) * np.linalg.norm(targets)
    correlation = np.clip((guesses * targets).sum() / norms, -0.999, 0.999) if norms else 0.0
    return bool(np.arctanh(correlation) * np.sqrt(len(targets) / 2) > LEAST_EVIDENCE)
