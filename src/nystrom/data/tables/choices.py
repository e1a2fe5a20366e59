"""What the user says about a table's columns, which overrules what their cells suggest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from nystrom.core.errors import InputError, check_choice, nearest
from nystrom.core.messages import MAX_LISTED, listed, quoted
from nystrom.data.tables.cells import normalize_text
from nystrom.data.tables.table import Table

#: Version 1 imputed gaps and one-hot encoded categories itself. Since version 2 the model's column stage does both.
VERSION = 2
KINDS = ("number", "category", "date", "text", "image")
DROPPED = "dropped"

#: A column's name, or several. YAML reads a name such as 2024 as a number.
Names = str | int | Sequence[str | int]


@dataclass(frozen=True)
class ColumnChoices:
    """How a training table's columns are to be learned.

    Attributes:
        kinds: The kinds of some columns, by name.
        drop: The columns to leave out.
        version: The version of the encoding. A study that the first release began keeps 1.
        blocks: Whether the model can take texts and images.
        required: Whether a table in which no column can be used is refused.
        roles: The columns of the "time" and of the "exposure", by their indices.
        by_shape: Guess from names and a sample's shapes alone, as the studies of earlier releases did.
    """

    kinds: Mapping[str | int, str] = field(default_factory=dict)
    drop: Names = ()
    version: int = VERSION
    blocks: bool = True
    required: bool = True
    roles: Mapping[int, str] = field(default_factory=dict)
    by_shape: bool = False

    def __post_init__(self) -> None:
        for name, kind in self.kinds.items():
            check_choice(f"--data.kinds for {quoted(name)}", kind, KINDS)

    @property
    def dropped(self) -> list[str | int]:
        return [self.drop] if isinstance(self.drop, str | int) else list(self.drop)

    def by_index(self, table: Table, targets: Collection[str] = ()) -> dict[int, str]:
        """Return the kind, or ``DROPPED``, of each column that was named."""
        chosen = {_index_of(table, name, "--data.kinds", targets): kind for name, kind in self.kinds.items()}
        return chosen | dict.fromkeys(named_columns(table, self.drop, "--data.drop", targets), DROPPED)

    def refuse_for(self, source: str) -> None:
        """Refuse any choice, for data that has no named columns."""
        if self.kinds or self.dropped:
            flag = "--data.kinds" if self.kinds else "--data.drop"
            raise InputError(f"{flag} names columns, but {source} has no named columns. Leave it out.")


NO_CHOICES = ColumnChoices()


def named_columns(table: Table, names: Names, flag: str, targets: Collection[str] = ()) -> list[int]:
    """Return the indices of columns other than the ``targets``. A text that names none is split at its commas."""
    indices = []
    for name in [names] if isinstance(names, str | int) else names:
        several = isinstance(name, str) and table.find(name) is None
        indices += [_index_of(table, part, flag, targets) for part in (str(name).split(",") if several else [name])]
    return indices


def _index_of(table: Table, given: str | int, flag: str, targets: Collection[str]) -> int:
    name = normalize_text(str(given))
    index = table.find(name)
    if index is None:
        advice = nearest(name, table.names)
        if len(table.names) > MAX_LISTED and advice.startswith("Choose"):
            advice = f"Choose from {listed(table.names)}."
        raise InputError(f"{flag} names {quoted(name)}, but {table.source} has no such column. {advice}")
    if table.names[index] in targets:
        raise InputError(
            f"{flag} names the target, {quoted(table.names[index])}. Name only inputs; --data.task sets its kind."
        )
    return index
