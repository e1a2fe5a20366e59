"""Runs the command in forks of this process, each of which can be struck at a chosen moment.

Forking saves importing everything again, but is only safe in a process that has opened no database and started no
thread. So tests start this as a program, and send it one JSON request a line.
"""

import functools
import gc
import importlib
import json
import os
import resource
import signal
import sys
import traceback

from nystrom.cli import main
from nystrom.tracking.store import import_mlflow

MOMENTS = {
    "sql": ("sqlalchemy.engine.default", "DefaultDialect", "do_execute"),
    "commit": ("sqlalchemy.engine.default", "DefaultDialect", "do_commit"),
    "encode": ("nystrom.training.encoder", "Encoder", "__call__"),
    "solve": ("nystrom.solvers.ridge", "Ridge", "solve"),
    "step": ("nystrom.training.module", "KernelModule", "training_step"),
    "rename": ("pathlib", "Path", "replace"),
    "write": ("pathlib", "Path", "write_bytes"),
}


def arm(moment, count, name):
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


def start(request, index):
    if child := os.fork():
        return child
    code = 0
    try:
        os.chdir(request["folder"])
        os.environ["NYSTROM_CACHE"] = "cache"
        errors = os.open(f"errors{index}.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(errors, 1)
        os.dup2(errors, 2)
        if request["strike"]:
            arm(*request["strike"])
        if request["file_limit"]:
            resource.setrlimit(resource.RLIMIT_FSIZE, (request["file_limit"],) * 2)
        main(request["arguments"])
    except SystemExit as stop:
        code = stop.code
    except BaseException:
        traceback.print_exc()
        code = 99
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    gc.disable()
    import_mlflow()
    for name in (
        "nystrom.cli.fit",
        "nystrom.reports.run",
        "torchmetrics.functional",
        "torch._dynamo",
        "mlflow.store.tracking.sqlalchemy_store",
        "scipy.optimize",
        "sklearn.cluster",
    ):
        importlib.import_module(name)
    gc.freeze()
    for line in sys.stdin:
        request = json.loads(line)
        children = [start(request, index) for index in range(request["copies"])]
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]), flush=True)
    os._exit(0)
