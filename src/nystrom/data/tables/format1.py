"""The encoding of the first release, which its models and studies keep: gaps imputed, categories one-hot.

What this module computes must not change. A stored study knows its data by a hash of the encoded rows.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nystrom.data.tables.categories import retyped
from nystrom.data.tables.cells import MISSING, distinct_words
from nystrom.data.tables.columns import Column, Encoded, finite_numbers
from nystrom.data.tables.ids import is_plain_id
from nystrom.data.tables.table import Table

_MAX_CATEGORIES, _FEW_DISTINCT = 100, 20


@dataclass(frozen=True)
class ImputedColumn(Column):
    """A column of a format 1 model.

    Attributes:
        fill: What stands in for an empty cell.
        categories: The words that each get a 0/1 input, in order; None for a column of numbers.
    """

    fill: float | str
    categories: list[str] | None = None

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    def encode(self, table: Table, place: int) -> Encoded:
        if self.categories is None:
            values = finite_numbers(table, place, table.numbers(place))
            empty = np.isnan(values)
            return Encoded(np.where(empty, float(self.fill), values), imputed=int(empty.sum()))
        words, codes = distinct_words(table.cells(place))
        known = {word: slot for slot, word in enumerate(self.categories)}
        alike = Counter(map(retyped, known))
        known = {retyped(word): slot for word, slot in known.items() if alike[retyped(word)] == 1} | known
        wanted = [word or str(self.fill) for word in words]
        slots = np.array([known.get(word, known.get(retyped(word), -1)) for word in wanted], dtype=np.int64)[codes]
        imputed = int((codes == words.index("")).sum()) if "" in words else 0
        return Encoded(slots[:, None] == np.arange(self.width), imputed, unseen=int((slots < 0).sum()))


def learn_imputed_column(table: Table, place: int) -> Column | None:
    """Return a column as the first release learned it, or None if that left it out."""
    name, numbers = table.names[place], table.numbers(place)
    if not numbers.words.any():
        known = numbers.values[~np.isnan(numbers.values)]
        return ImputedColumn(name, float(np.median(known))) if len(known) and not is_plain_id(name, numbers) else None
    words, codes = distinct_words(table.columns[place])
    counts = {word: count for word, count in zip(words, np.bincount(codes).tolist(), strict=True) if word}
    filled = sum(counts.values())
    if not counts or len(counts) > max(_FEW_DISTINCT, filled // 2) or len(counts) == filled >= _FEW_DISTINCT // 2:
        return None
    common = sorted(counts, key=lambda word: (-counts[word], word))[:_MAX_CATEGORIES]
    # Where the column has its own word for "not known", pandas reads that word as an empty cell.
    fill = next((word for word in common if word.lower() in MISSING), common[0])
    return ImputedColumn(name, fill, sorted(common))
