"""HTML pages that need no other file, and show users' text as text."""

from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from nystrom.core.errors import InputError
from nystrom.core.files import replacing

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nystrom.reports", "templates"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def _breakable(text: object) -> Markup:
    """Escape a name, and let lines break after its underscores."""
    return Markup("_<wbr>").join(str(text).split("_"))


_TEMPLATES.filters["breakable"] = _breakable


def check_page_name(argument: str, path: Path) -> None:
    """Refuse a name under which a page could replace a file of data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{argument} is {path}, but a report is a web page. End the name with .html.")


def render(template: str, **values: Any) -> str:
    """Fill a template of ``reports/templates``."""
    return _TEMPLATES.get_template(template).render(values)


def write_page(path: Path, template: str, **values: Any) -> None:
    """Write all of the page or nothing."""
    page = render(template, **values)
    with replacing(path) as draft:
        # A file name need not be valid Unicode.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")
