"""Serve the MLflow UI for ./mlruns on 127.0.0.1."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from nystrom.cli.terminal import Parser
from nystrom.core.errors import InputError
from nystrom.core.messages import redact

HOST = "127.0.0.1"
LIGHTER = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, __doc__)
    parser.add_argument("--port", type=int, default=5000, help="The port (default: %(default)s).")
    port = parser.parse_args(arguments).port
    if (uri := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        print(f"The runs are on a server already: {redact(uri)}")
        return
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Choose another with --port.") from error

    from nystrom.tracking.store import Store

    store = Store()
    # In the environment, a database's password stays out of the process list.
    environment = {**LIGHTER, **os.environ, "MLFLOW_BACKEND_STORE_URI": store.uri}
    server = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    server += ["--no-serve-artifacts", "--default-artifact-root", store.artifacts.as_uri()]
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(server, env=environment, stdout=output, stderr=subprocess.STDOUT)
        try:
            while process.poll() is None and not _answers(port):
                time.sleep(0.2)
            if process.poll() is None:
                # Without the workflow type, the UI opens on its pages for language models.
                page = f"experiments/{store.experiment}/runs?workflowType=machine_learning"
                print(f"MLflow is at http://{HOST}:{port}/#/{page} (Ctrl-C stops it)", flush=True)
            process.wait()
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.terminate()
        output.seek(0)
        raise InputError(f"MLflow's server stopped: {(output.read().splitlines() or [''])[-1]}. Start it again.")


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
