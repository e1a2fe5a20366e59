"""Faults for a forked command to meet."""

import functools
import importlib
import os
import resource
import signal

MOMENTS = {
    "sql": ("sqlalchemy.engine.default", "DefaultDialect", "do_execute"),
    "commit": ("sqlalchemy.engine.default", "DefaultDialect", "do_commit"),
    "encode": ("nystrom.fitting.encoder", "Encoder", "__call__"),
    "solve": ("nystrom.solvers.ridge", "Ridge", "solve"),
    "step": ("nystrom.training.module", "KernelModule", "training_step"),
    "fit": ("nystrom.training.module", "KernelModule", "on_fit_start"),
    "rename": ("pathlib", "Path", "replace"),
    "write": ("pathlib", "Path", "write_bytes"),
}


def signal_at(moment, count, name):
    """Return what makes a process send itself the named signal when a moment comes for the ``count``-th time."""
    return functools.partial(_arm, moment, count, name)


def file_limit(size):
    """Return what keeps a process from writing a file of more bytes than this."""
    return functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))


def _arm(moment, count, name):
    module, owner, method = MOMENTS[moment]
    owner = getattr(importlib.import_module(module), owner)
    original, calls = getattr(owner, method), []

    @functools.wraps(original)
    def strike(*args, **kwargs):
        calls.append(None)
        if len(calls) == count:
            if moment == "write":
                original(args[0], args[1][: len(args[1]) // 2])
            os.kill(os.getpid(), signal.Signals[name])
        return original(*args, **kwargs)

    setattr(owner, method, strike)
