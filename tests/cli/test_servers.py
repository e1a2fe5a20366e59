"""Real servers on loopback: the UI in a browser, a served model, and a tracking server."""

import json
import shutil
import sys
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

from tests.processes import exit_code
from tests.samples import CHEAP, free_port, listens, quickly, wait_until, write_tables


def test_the_ui_shows_the_run(cli, page, fork):
    run_id, port = cli("fit", "--data.path", write_tables("insects"), *quickly("head/nystrom"))["run_id"], free_port()
    with fork("nystrom", "ui", "--port", port) as server:
        wait_until(lambda: "\n" in Path("output.txt").read_text())
        address = Path("output.txt").read_text().split()[3]
        assert address.startswith(f"http://127.0.0.1:{port}/")
        page.route(lambda url: not url.startswith(f"http://127.0.0.1:{port}/"), lambda route: route.abort())
        page.goto(address.replace("/runs?", f"/runs/{run_id}/artifacts?"), timeout=120_000)
        page.get_by_text("landmarks.png").first.wait_for(timeout=120_000)
        server.terminate()
        assert exit_code(server) is not None
        wait_until(lambda: not listens(port), 30)


def test_mlflow_serves_the_model(cli, monkeypatch, fork):
    model, port = Path(cli("fit", "--data.path", write_tables("data"), *CHEAP)["checkpoint"]).parent, free_port()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    with fork("mlflow", "models", "serve", "-m", model, "--port", port, "--env-manager", "local") as server:
        wait_until(lambda: not server.is_alive() or listens(port))
        rows = pd.read_csv("data/test.csv")[:3].drop(columns="label").iloc[:, ::-1]
        body = json.dumps({"dataframe_records": rows.to_dict("records")}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        answers = json.load(urllib.request.urlopen(request, timeout=120))["predictions"]
    assert [answer["prediction"] for answer in answers] == ["ant", "bee", "cat"]


def test_a_tracking_server_holds_the_checkpoint(cli, mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "checkpoints")
    fitted = cli("fit", "--data.path", write_tables("data"), *CHEAP)
    shutil.rmtree("mlruns")
    validated = cli("validate", "--ckpt_path", "latest")
    assert validated["run_id"] == fitted["run_id"]
    assert validated["metrics"]["val/loss"] == pytest.approx(fitted["metrics"]["val/loss"])
