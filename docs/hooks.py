"""Fills the reference pages from the code when MkDocs builds the site, so that they cannot fall behind it."""

import contextlib
import importlib
import io
import os
import re

import griffe

from nystrom.cli import main

_HELP = re.compile(r"<!-- output of: nystrom (.*) -->")
_NAMES = re.compile(r"<!-- docstrings of: (\S+) -->")
_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class FenceExamples(griffe.Extension):
    """Marks a docstring's examples as code, which Markdown would take for quotations."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


def _help(found: re.Match[str]) -> str:
    os.environ["COLUMNS"] = "100"
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main(found[1].split())
    return f"```text\n{printed.getvalue().strip()}\n```"


def _docstrings(found: re.Match[str]) -> str:
    return "\n\n".join(f"::: {found[1]}.{name}" for name in importlib.import_module(found[1]).__all__)


def on_page_markdown(markdown: str, **_: object) -> str:
    return _NAMES.sub(_docstrings, _HELP.sub(_help, markdown))
