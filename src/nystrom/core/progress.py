"""Progress bars, which the command line and ``verbose`` turn on."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

Item = TypeVar("Item")

_console: Console | None = None


def show_progress(console: Console | None) -> None:
    """Draw bars on ``console`` from now on, or nowhere if it is None."""
    global _console
    _console = console


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    """Yield the items under a bar that vanishes at the end. A bar inside another stays hidden."""
    console = _console
    if console is None or not (console.is_terminal or console.is_jupyter) or len(items) < 2:
        yield from items
        return
    show_progress(None)
    try:
        with Progress(console=console, transient=True) as progress:
            yield from progress.track(items, description=escape(description))
    finally:
        show_progress(console)
