"""HTML pages that need no other file, and show users' text as text."""

from pathlib import Path
from typing import Any

import jinja2

from nystrom.core.files import replacing

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nystrom.reports", "templates"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template of ``reports/templates``, and write all of the page or nothing."""
    page = _TEMPLATES.get_template(template).render(values)
    with replacing(path) as draft:
        # A file name need not be valid Unicode.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
