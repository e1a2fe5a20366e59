"""Converting what format 1 stored, as it is loaded. Each function fills in what the first release did without saying.

State dicts need no conversion: the slots that format 2 added are optional, and load empty. A table's columns keep their
encoding, which is in ``data/tables/format1.py``, because the weights were fitted to it.
"""

from collections.abc import Mapping
from typing import Any

#: Copies of a row were split like any other rows. A model's validation rows must stay the same.
_SPLIT = {"copies_together": False}


def upgrade_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {**_SPLIT, **schema}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """No column had a role. Saying so lets a resumed fit refuse one as a change."""
    data = config.get("data")
    if not data or "class_path" in data:
        return config
    return {**config, "data": {"weight": None, "split_by": None, "time": None, "id": None, **data}}


def upgrade_study(question: Mapping[str, Any]) -> dict[str, Any]:
    """A study cross-validated only where it had no validation rows at all."""
    return {**_SPLIT, "encoding": 1, "cross_validates": False, **question}


def upgrade_comparison(state: Mapping[str, Any]) -> dict[str, Any]:
    return {**_SPLIT, **state}
