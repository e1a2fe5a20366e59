import os
import threading
import time

import psutil
import pytest
import torch

from nystrom.core.clock import seconds_left, time_limit
from nystrom.core.threads import sharing_cores, side_by_side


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


def has_idle_teams(wanted):
    deadline = time.monotonic() + 10
    while any(thread.name == "idle team" for thread in threading.enumerate()) != wanted:
        if time.monotonic() > deadline:
            return not wanted
        time.sleep(0.02)
    return wanted


@pytest.mark.skipif(os.cpu_count() < 2, reason="One core has no partner to wait for.")
def test_threads_sleep_only_while_the_machine_is_busy_and_the_fit_lasts(two_threads, monkeypatch):
    load = [100.0]
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.setattr(psutil, "cpu_percent", lambda: load[0])
    with sharing_cores():
        assert has_idle_teams(True)
        load[0] = 0.0
        assert not has_idle_teams(False)
        load[0] = 100.0
        assert has_idle_teams(True)
    assert not has_idle_teams(False)


def test_jobs_side_by_side_overlap_keep_the_time_limit_and_give_the_threads_back(two_threads):
    meeting = threading.Barrier(2, timeout=10)

    def job():
        meeting.wait()
        return torch.get_num_threads(), seconds_left() < 60

    with time_limit(60):
        assert side_by_side([job, job]) == [(1, True), (1, True)]
    with pytest.raises(ZeroDivisionError):
        side_by_side([int, lambda: 1 / 0])
    assert torch.get_num_threads() == 2
