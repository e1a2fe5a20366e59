"""SIGTERM and Ctrl-C as one exception, which a training loop can put off until it has saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOPS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """The process was asked to stop. Lightning would turn a KeyboardInterrupt into an exit of its own."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_code = 128 + number


def interrupt(number: int, frame: FrameType | None = None) -> None:
    raise Interrupted(number)


def handle_stops(handler: Callable[[int, FrameType | None], None]) -> None:
    """Send both signals to ``handler``. Only the main thread may, so elsewhere this does nothing."""
    if threading.current_thread() is threading.main_thread():
        for number in STOPS:
            signal.signal(number, handler)


@contextmanager
def interruptible() -> Iterator[None]:
    """Within the block, both signals raise ``Interrupted``."""
    before = {number: signal.getsignal(number) for number in STOPS}
    handle_stops(interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            if threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)
