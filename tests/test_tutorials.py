"""The scripts in examples/, and the tutorials that are drawn from them."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

from nystrom.backbones import Text
from tests.texts.conftest import write_encoder

ROOT = Path(__file__).parents[1]
#: What each script must print, and the least percentage in the last line that matches.
PRINTED = {
    "table": (r"Accuracy on the test rows: ([\d.]+)%", 90),
    "counts": (r"was enough: (\d+)%", 85),
    "texts": (r"Right on all tickets: (\d+)%", 80),
    "own_backbone": (r"test images: ([\d.]+)%", 85),
    "sweep": (r"numbers +([\d.]+)%", 93),
    "export_onnx": (r"other rows: ([\d.]+)%\nThe same as model.predict: True", 85),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_an_example_runs(name, cli, monkeypatch, capsys, request):
    script = ROOT / "examples" / f"{name}.py"
    if name == "texts":
        # A folder with the default encoder's name takes the place of its download.
        write_encoder(Path(Text().name), words=re.findall(r"\w+", script.read_text("utf-8")))
    if name == "export_onnx":
        request.getfixturevalue("operator_table")
    # A new process would spend its time on imports.
    monkeypatch.setattr(subprocess, "run", _in_this_process(cli, subprocess.run))
    runpy.run_path(str(script), run_name="__main__")
    pattern, least = PRINTED[name]
    assert float(re.findall(pattern, capsys.readouterr().out)[-1]) >= least


def _in_this_process(cli, run):
    return lambda words, **options: cli(*words[3:]) if words[1:3] == ["-m", "nystrom"] else run(words, **options)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/tutorials/*.md")), ids=lambda page: page.stem)
def test_a_tutorial_is_its_example(page):
    text = page.read_text("utf-8")
    script = (ROOT / re.search(r"examples/\w+\.py", text)[0]).read_text("utf-8").split('"""\n', 1)[1]
    assert "".join(re.findall("```python\n(.*?)```", text, re.DOTALL)).split() == script.split()
