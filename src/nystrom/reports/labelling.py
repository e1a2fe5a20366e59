"""The sheet on which a user labels suggested rows in a browser."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nystrom.core.messages import notice
from nystrom.data import Rows, Schema
from nystrom.reports.pages import write_page
from nystrom.reports.previews import preview

PICTURE_SIDE = 224
MOST_ROWS = 1000


@dataclass(frozen=True)
class Suggestions:
    """Rows to label, with the model's guess for each, and the labels of ``--data.labels`` so far."""

    rows: Rows
    schema: Schema
    guesses: list[str]
    earlier: Mapping[str, str]
    source: str

    def write_sheet(self, path: Path) -> None:
        ids = self.rows.ids[:MOST_ROWS]
        if len(self.rows) > MOST_ROWS:
            notice(f"The sheet shows the first {MOST_ROWS:,} suggestions. Label those, and ask again.")
        cards = [
            (name, self.guesses[at], preview(self.rows, at, self.schema, PICTURE_SIDE)) for at, name in enumerate(ids)
        ]
        data = {"earlier": list(self.earlier.items()), "classes": list(map(str, self.schema.classes))}
        # The browser keeps a sheet's work under this name, so that a later sheet does not show it as its own.
        key = hashlib.sha256(json.dumps([self.source, ids, data]).encode()).hexdigest()[:16]
        write_page(path, "labelling.html", title="Label these next", cards=cards, data={**data, "key": key})
