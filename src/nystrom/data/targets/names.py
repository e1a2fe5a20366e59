"""``--data.class_names``: the classes that a user names, and the phrases by which an encoder reads them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nystrom.core.errors import InputError
from nystrom.core.messages import listed, quoted, warn
from nystrom.data.tables.cells import normalize_text
from nystrom.data.targets.classes import label_key, sort_classes

_FORM = "Give two or more, as in '[billing, refund]' or '{billing: charges and invoices, refund: money back}'."
_BETWEEN_WORDS = re.compile(r"[_\s]+|(?<=[a-z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W\d_]+")


def as_phrase(name: object) -> str:
    """Return a name as running text, so that ``card_arrival`` and ``CardArrival`` are two words."""
    return _BETWEEN_WORDS.sub(" ", normalize_text(str(name))).strip()


def _name_key(name: object) -> str:
    return as_phrase(label_key(name)).casefold()


def are_meaningful(phrases: Sequence[str]) -> bool:
    """Whether most phrases have a word that not all of them have, as ``3`` and ``class b`` do not."""
    words = [set(_WORD.findall(phrase.casefold())) for phrase in phrases]
    shared = set.intersection(*words)
    # A lone Latin letter is a code, but one Chinese character is a word.
    own = [any(len(word.encode()) > 1 for word in each - shared) for each in words]
    return 2 * sum(own) >= len(own)


@dataclass(frozen=True)
class ClassNames:
    """Each named class with its description, which may be empty. Without any, a class is known by its label."""

    descriptions: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Any) -> "ClassNames":
        """Check a list of names, or a mapping from names to descriptions."""
        if given is None:
            return cls()
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise InputError(f"--data.class_names is the single name {quoted(given)}. {_FORM}")
        pairs = list(given.items()) if isinstance(given, Mapping) else [(name, None) for name in given]
        descriptions: dict[str, str] = {}
        seen: dict[str, str] = {}
        for name, description in pairs:
            if isinstance(name, Mapping):
                raise InputError(f"--data.class_names has descriptions in brackets, where they need braces. {_FORM}")
            if not (isinstance(name, str | int | float) and _name_key(name)):
                raise InputError(f"--data.class_names has {quoted(name)}, which is no name. {_FORM}")
            if not isinstance(description, str | None):
                raise InputError(f"--data.class_names describes {quoted(name)} as {quoted(description)}. Give a text.")
            text, key = normalize_text(str(name)), _name_key(name)
            if "|" in text:
                raise InputError(f"--data.class_names has {quoted(text)}, but | joins several labels. Leave it out.")
            if key in seen:
                raise InputError(f"--data.class_names has both {quoted(seen[key])} and {quoted(text)}. Keep one.")
            seen[key] = text
            descriptions[text] = (description or "").strip()
        if len(descriptions) < 2:
            found = f"the single name {listed(descriptions)}" if descriptions else "no name"
            raise InputError(f"--data.class_names has {found}. {_FORM}")
        return cls(descriptions)

    def renamed(self, new_names: Mapping[str, str]) -> "ClassNames":
        """Return the names after renames and merges on the sheet. An old name goes on describing its class."""
        by_key = {_name_key(before): after for before, after in new_names.items()}
        spellings = {_name_key(name): name for name in self.descriptions if _name_key(name) not in by_key}
        texts: dict[str, list[str]] = {}
        for name, description in self.descriptions.items():
            after = by_key.get(_name_key(name), name)
            text = description or (as_phrase(name) if after != name else "")
            texts.setdefault(spellings.setdefault(_name_key(after), after), []).append(text)
        return ClassNames({name: ", ".join(filter(None, parts)) for name, parts in texts.items()})

    def __bool__(self) -> bool:
        return bool(self.descriptions)

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {_name_key(name): text for name, text in self.descriptions.items()}

    def __contains__(self, label: object) -> bool:
        return _name_key(label) in self._by_key

    def missing_from(self, labels: Iterable[Any]) -> list[str]:
        """Return the names that none of the labels spells, whatever its case and underscores."""
        keys = set(map(_name_key, labels))
        return [name for name in self.descriptions if _name_key(name) not in keys]

    def classes_with(self, labels: Sequence[Any]) -> list[Any]:
        """Return the sorted classes: the labels as they are spelt, and the names that have no label yet."""
        if unnamed := [label for label in labels if label not in self]:
            warn(
                f"--data.class_names lacks {listed(unnamed)}, which some rows have as their label. "
                "Each is a class too. If one means a class that is named, spell them alike."
            )
        classes = sort_classes([*labels, *self.missing_from(labels)])
        if len(classes) < 2:
            raise InputError(f"The merges on the sheet leave the single class {listed(classes)}. Name another.")
        return classes

    def phrases(self, classes: Sequence[Any]) -> list[str]:
        """Return what an encoder reads for each class: its name, and then any description."""
        names = [as_phrase(label) for label in classes]
        texts = [self._by_key.get(_name_key(label), "") for label in classes]
        if not are_meaningful(names):
            return [text or name for name, text in zip(names, texts, strict=True)]
        return [f"{name}: {text}" if text else name for name, text in zip(names, texts, strict=True)]


NO_NAMES = ClassNames()
