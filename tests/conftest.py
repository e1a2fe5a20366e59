import gc
import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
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


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from nystrom.tracking.store import Store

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
def cli(project, request, monkeypatch):
    """Runs the command in this process, and returns what it writes to --results."""
    from nystrom.cli import main

    if "pictures" not in request.fixturenames:
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: Path(path).touch())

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
        yield playwright.chromium.launch(executable_path=browser).new_page()


@pytest.fixture
def pictures():
    """Asks for figures to be rendered. That takes as long as a small fit, so other tests leave empty files."""


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory):
    """The address of a real MLflow server on loopback, which holds the artifacts too."""
    from nystrom.cli.ui import LIGHTER
    from tests.samples import free_port, listens, stop_tree, wait_until

    port = free_port()
    arguments = ["server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", *arguments, "--backend-store-uri", "sqlite:///server.db"],
        cwd=tmp_path_factory.mktemp("server"),
        env={**os.environ, **LIGHTER},
    )
    try:
        wait_until(lambda: listens(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        stop_tree(server)
