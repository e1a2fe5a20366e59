"""Telling whether the process that owns a run or a trial is still there."""

import os
import socket

import psutil


def process_name() -> str:
    """Name this process so that ``has_died`` cannot mistake a later one with its number for it."""
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"


def has_died(process: str) -> bool:
    """Whether the named process is known to be gone. Of other machines nothing is known."""
    host, pid, born = process.rsplit(" ", 2)
    if host != socket.gethostname():
        return False
    try:
        found = psutil.Process(int(pid))
        return found.status() == psutil.STATUS_ZOMBIE or abs(found.create_time() - float(born)) > 5
    except psutil.NoSuchProcess:
        return True


def is_another_live_process(process: str) -> bool:
    """Whether the named process is known to be running, and is not this one."""
    host, pid, _ = process.rsplit(" ", 2)
    return host == socket.gethostname() and int(pid) != os.getpid() and not has_died(process)
