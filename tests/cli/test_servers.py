"""Real servers on loopback: the UI in a browser, a served model, and a tracking server."""

import json
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

from tests.samples import NYSTROM, free_port, listens, stop_tree, wait_until, write_tables


def test_the_ui_shows_the_run(cli, page):
    run_id, port = cli("fit", "--data.path", write_tables("insects"))["run_id"], free_port()
    server = subprocess.Popen([*NYSTROM, "ui", "--port", str(port)], stdout=subprocess.PIPE, text=True)
    try:
        address = server.stdout.readline().split()[3]
        assert address.startswith(f"http://127.0.0.1:{port}/")
        page.route(lambda url: not url.startswith(f"http://127.0.0.1:{port}/"), lambda route: route.abort())
        page.goto(address.replace("/runs?", f"/runs/{run_id}/artifacts?"), timeout=120_000)
        page.get_by_text("landmarks.png").first.wait_for(timeout=120_000)
        server.terminate()
        server.wait(30)
        wait_until(lambda: not listens(port), 30)
    finally:
        stop_tree(server)


def test_mlflow_serves_the_model(cli, monkeypatch):
    model, port = Path(cli("fit", "--data.path", write_tables("data"))["checkpoint"]).parent, free_port()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    server = subprocess.Popen(["mlflow", "models", "serve", "-m", model, "--port", str(port), "--env-manager", "local"])
    try:
        wait_until(lambda: server.poll() is not None or listens(port))
        rows = pd.read_csv("data/test.csv")[:3].drop(columns="label").iloc[:, ::-1]
        body = json.dumps({"dataframe_records": rows.to_dict("records")}).encode()
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
        )
        answers = json.load(urllib.request.urlopen(request, timeout=120))["predictions"]
    finally:
        stop_tree(server)
    assert [answer["prediction"] for answer in answers] == ["ant", "bee", "cat"]


@pytest.mark.xdist_group("tracking server")
def test_a_tracking_server_holds_the_checkpoint(cli, mlflow_server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "checkpoints")
    run_id = cli("fit", "--data.path", write_tables("data"))["run_id"]
    shutil.rmtree("mlruns")
    tested = cli("test", "--ckpt_path", "latest")
    assert (tested["run_id"], tested["metrics"]["test/accuracy"]) == (run_id, 1)
