"""A search along one axis, such as the penalty or the bandwidth."""

from collections.abc import Callable

from nystrom.solvers.base import Solution

#: A step must lower the held-out error by this share for the search to go on.
LEAST_GAIN = 2e-3


def line_search(attempt: Callable[[int], Solution], low: int, high: int) -> tuple[int, Solution]:
    """Step from 0 through the integers in ``[low, high]`` while the error falls: up, and if that is no use, down.

    Returns where the steps end if that clearly beats the start, and otherwise the start.
    """
    start = attempt(0)
    for direction in (1, -1):
        place, best = 0, start
        while best.errors is not None and low <= place + direction <= high:
            trial = attempt(place + direction)
            if trial.errors is None or not trial.errors.mean() < best.errors.mean() * (1 - LEAST_GAIN):
                break
            place, best = place + direction, trial
        if best.beats(start):
            return place, best
    return 0, start
