import pytest
import torch

from nystrom.solvers.optimizers import one_cycle, parameter_groups

PEAK = 0.1


def rates(steps, done=0):
    """Return the rate of each step that is left."""
    optimizer = torch.optim.SGD(parameter_groups(torch.nn.Linear(1, 1), PEAK))
    schedule, seen = one_cycle(optimizer, steps, done), []
    for _ in range(done, steps):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return seen


@pytest.mark.parametrize("steps", [1, 9, 10, 100])
def test_the_rate_rises_for_a_tenth_then_falls_and_is_never_zero(steps):
    seen = rates(steps)
    top = seen.index(max(seen))
    assert top <= steps / 10
    assert seen == sorted(seen[:top]) + sorted(seen[top:], reverse=True)
    assert min(seen) > 1e-4 * PEAK
    assert (0.4 if steps == 1 else 0.95) * PEAK < max(seen) <= PEAK
    assert steps == 1 or seen[-1] < 0.05 * PEAK
    assert steps < 100 or seen[0] < 0.05 * PEAK


@pytest.mark.parametrize(("steps", "done"), [(9, 1), (10, 9), (100, 5), (100, 60), (10, 10), (10, 15)])
def test_a_resumed_schedule_goes_on_where_it_was(steps, done):
    assert rates(steps, done) == pytest.approx(rates(steps)[done:])
