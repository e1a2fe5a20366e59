"""Commands import only what they need."""

import json
import subprocess
import sys

import pytest

from tests.samples import CHEAP, read_csv, write_tables

SCRIPT = """
import json, sys
from nystrom.cli import main
try:
    main(sys.argv[1:])
except SystemExit:
    pass
print(json.dumps(list(sys.modules)))
"""


def run(*arguments):
    """Return the modules that a command imports, and all that it prints."""
    done = subprocess.run([sys.executable, "-c", SCRIPT, *arguments], capture_output=True, text=True, check=True)
    *lines, modules = done.stdout.splitlines()
    return set(json.loads(modules)), "\n".join([*lines, done.stderr])


def test_predict_needs_no_framework_and_no_compiler(cli):
    fitted = cli("fit", "--data.path", write_tables("data"), *CHEAP)
    modules, said = run("predict", "--ckpt_path", "latest", "--data.path", "data/test.csv")
    assert not modules & {"lightning", "mlflow", "sqlalchemy", "numba", "sklearn", "torchmetrics", "torchvision"}
    assert f"run {fitted['run_id']} (data, finished)" in said
    settings = ["--trainer.devices", 1, "--data.batch_size", 7]
    cli("predict", "--ckpt_path", "latest", "--data.path", "data/test.csv", *settings, "--output", "lightning.csv")
    assert read_csv("predictions.csv") == read_csv("lightning.csv")


IN_PYTHON = """
import sys, nystrom
rows = {"a": [0, 1, 8, 9], "y": list("llhh")}
model = nystrom.load(nystrom.fit(rows, config="head/prototypes", assess=False).save("model.ckpt"))
model.score(rows), model.report(rows), model._repr_html_()
print(model.predict({"a": 7}).prediction[0], {"lightning", "mlflow", "optuna"} & set(sys.modules))
"""


def test_a_closed_form_in_python_needs_no_framework(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", IN_PYTHON], text=True, cwd=tmp_path) == "h set()\n"


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        (["fit", "--data.path", "absent.csv"], "absent.csv does not exist"),
        (["tune", "--config=absent.yaml"], "no config file"),
        (["predict", "--ckpt_path", "absent.ckpt"], "no checkpoint file"),
        (["predict", "--help"], "--coverage"),
        (["test", "--help"], "--data.path"),
    ],
)
def test_help_and_missing_files_wait_for_no_torch(project, arguments, wanted):
    modules, said = run(*arguments)
    assert "torch" not in modules and wanted in said and len(said.splitlines()) < 60
