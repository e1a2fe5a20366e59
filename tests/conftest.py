import gc
import importlib
import json
import logging
import os
import shutil
from contextlib import ExitStack, chdir
from functools import cache
from pathlib import Path

import pytest

# Tests run two at a time and some fork, for which one thread each is both faster and safer.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.pop("MLFLOW_TRACKING_URI", None)
gc.set_threshold(100_000)


def pytest_configure():
    import torch

    # Triton reads this when it is first imported, which collecting any test may cause.
    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # One worker runs these, so the fork server and the tracking server start once. The largest group starts first.
    for item in items:
        if "fork" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("forks"))


@pytest.fixture(autouse=True)
def _no_trace_log(monkeypatch):
    """With pytest's handlers on this logger, torch records a stack for every step of a trace."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "handlers", [])


@pytest.fixture(scope="session")
def fork():
    """``with fork(module, *arguments) as process`` runs a program without paying for its imports."""
    from tests.processes import forked, start_server

    start_server()
    return forked


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from nystrom.tracking.store import Store, import_mlflow

    # MLflow reads all its migration scripts for each store that it opens, and every test has its own store.
    import_mlflow()
    schemas = importlib.import_module("mlflow.store.db.utils")
    schemas._get_latest_schema_revision = cache(schemas._get_latest_schema_revision)
    with chdir(tmp_path_factory.mktemp("store")):
        return Store().folder


@pytest.fixture
def project(tmp_path, monkeypatch, empty_store):
    """An empty working folder. Its store is a copy, because creating one takes seconds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NYSTROM_CACHE", str(tmp_path / "cache"))
    shutil.copytree(empty_store, tmp_path / "mlruns")
    return tmp_path


@pytest.fixture
def cli(project, drawn):
    """Runs the command in this process, and returns what it writes to --results."""
    from nystrom.cli import main

    def run(*arguments):
        reports = arguments[0] in ("fit", "validate", "test", "tune")
        main([*map(str, arguments), *(["--results", "results.json"] if reports else [])])
        return json.loads(Path("results.json").read_text()) if reports else None

    return run


@pytest.fixture
def refusal(cli, capsys):
    """Runs a command that must fail, and returns its one line of error."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli(*arguments)
        errors = capsys.readouterr().err
        assert stop.value.code not in (0, None)
        assert "Traceback" not in errors
        assert errors.splitlines()[-1].startswith("Error: ")
        return errors.splitlines()[-1]

    return run


@pytest.fixture
def page():
    """A page in a real browser."""
    from playwright.sync_api import sync_playwright

    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("neither chromium nor google-chrome is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_context().new_page()


@pytest.fixture
def drawn(request, monkeypatch):
    """Gives the figure that was saved to a path. Assert on that, because the file is empty without ``pictures``."""
    from matplotlib.figure import Figure

    figures, render = {}, Figure.savefig

    def save(figure, target, **options):
        if "pictures" in request.fixturenames or not isinstance(target, Path):
            render(figure, target, **options)
        if isinstance(target, Path):
            target.touch()
            # A figure is saved as a draft, whose inode survives the renaming.
            figures[target.stat().st_ino] = figure

    monkeypatch.setattr(Figure, "savefig", save)
    return lambda path: figures[Path(path).stat().st_ino]


@pytest.fixture
def pictures():
    """Asks for figures to be rendered. That takes as long as a small fit, so other tests leave empty files."""


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory, fork, empty_store):
    """The address of a real MLflow server on loopback, which holds the artifacts too. Use an experiment of your own."""
    from nystrom.cli.ui import LIGHTER
    from tests.samples import free_port, listens, wait_until

    port, folder = free_port(), tmp_path_factory.mktemp("server")
    shutil.copy(empty_store / "mlflow.db", folder)
    server = ["server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    with ExitStack() as running:
        with chdir(folder), pytest.MonkeyPatch.context() as patch:
            for name, value in LIGHTER.items():
                patch.setenv(name, value)
            running.enter_context(fork("mlflow", *server, "--backend-store-uri", "sqlite:///mlflow.db"))
        wait_until(lambda: listens(port))
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def cuda():
    """A pretend CUDA device with TF32 on, which every Trainer uses."""
    from tests.pretend_device import pretend_device

    with pretend_device("cuda", tf32=True) as device:
        yield device


@pytest.fixture
def mps():
    """A pretend Apple GPU, which every Trainer uses."""
    from tests.pretend_device import pretend_device

    with pretend_device("mps") as device:
        yield device


@pytest.fixture(scope="session")
def operator_table():
    """Torch builds the same table of ONNX operators for every export, which is half the time of a small one."""
    pytest.importorskip("onnxscript")
    registry = importlib.import_module("torch.onnx._internal.exporter._registration").ONNXRegistry
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "from_torchlib", staticmethod(cache(registry.from_torchlib)))
        yield


@pytest.fixture
def notices():
    """The notices given so far, whatever another test has done to the logger."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("nystrom")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    yield messages
    logger.removeHandler(handler)
    logger.setLevel(level)
