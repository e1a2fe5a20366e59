import threading

import pytest
import torch

from nystrom.core.threads import sharing_cores


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_a_fit_keeps_to_a_cpu_quota_and_gives_the_threads_back(two_threads, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    with sharing_cores():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


def test_the_idle_teams_end_with_the_fit_even_if_it_fails(two_threads):
    before = set(threading.enumerate())
    with pytest.raises(KeyError), sharing_cores():
        started = set(threading.enumerate()) - before
        raise KeyError
    for thread in started:
        thread.join(5)
    assert not any(thread.is_alive() for thread in started)
