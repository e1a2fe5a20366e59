"""Programs in processes of their own. Each is forked from one server, because the imports take ten seconds."""

import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import sys
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import psutil

SERVER = multiprocessing.get_context("forkserver")


def start_server():
    SERVER.set_forkserver_preload(["tests.preloaded"])
    # The server finds ``tests`` in its working folder.
    with chdir(Path(__file__).parents[1]):
        multiprocessing.forkserver.ensure_running()


@contextmanager
def forked(module, *arguments, output="output.txt", prepare=None):
    """Run ``python -m module`` in this folder and environment, and at the end kill all that is left of it.

    Args:
        output: The file for stdout and stderr.
        prepare: Called in the new process first.
    """
    output = Path(output).absolute()
    output.write_text("")
    process = SERVER.Process(target=_run, args=(module, list(map(str, arguments)), dict(os.environ), output, prepare))
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.join()
        # Pytest shows this if the test fails.
        print(output.read_text())


def exit_code(process):
    """Wait for a forked process. A signal that killed it gives a negative code."""
    process.join(400)
    return process.exitcode


def _run(module, arguments, environment, output, prepare):
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    with output.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if prepare:
        prepare()
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)
