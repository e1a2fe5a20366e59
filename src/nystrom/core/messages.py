"""How figures are shown, and keeping repeated work quiet."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

PERCENTAGES = frozenset(("accuracy", "balanced_accuracy", "macro_f1", "micro_f1", "calibration_error", "recall"))


def shown(metric: str, value: float) -> str:
    """Return a metric, such as "test/accuracy", as people read it."""
    if PERCENTAGES & set(metric.split("/")[:2]):
        return f"{value:.2%}"
    return f"{value:,.0f}" if float(value).is_integer() or abs(value) >= 1e4 else f"{value:.4g}"


@contextmanager
def hushed(*names: str) -> Iterator[None]:
    """Within the block, drop all but errors from the named loggers, or else from ours."""
    loggers = [logging.getLogger(name) for name in names or ["nystrom"]]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
