import doctest
import importlib
import re
import sys
from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.heads import LinearHead
from nystrom.solvers import Ridge
from tests.samples import accuracy, rings, write_tables

SOURCE = Path(nystrom.__file__).parent
MODULES = [
    path.relative_to(SOURCE).with_suffix("") for path in SOURCE.rglob("*.py") if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", sorted(".".join(("nystrom", *path.parts)) for path in MODULES))
def test_the_examples_in_docstrings_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted
    assert not result.failed


def blocks(language):
    manual = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    return re.findall(f"```{language}\n(.*?)```", manual, re.DOTALL)


def test_the_manuals_kernel_fits_by_the_command(cli, monkeypatch):
    Path("my_parts.py").write_text("\n".join(blocks("python")), "utf-8")
    Path("euclidean.yaml").write_text(blocks("yaml")[0], "utf-8")
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_tables("data", train=240, draw=rings)
    fitted = cli("fit", "--data.path", "data", "--config", "euclidean.yaml", "--allow_import", "my_parts")
    model = nystrom.load(fitted["checkpoint"], allow_import=["my_parts"])
    assert type(model.head.features.kernel).__name__ == "Euclidean"
    assert accuracy(model, *rings(900, seed=1)) > 0.88


def test_the_manuals_feature_map_fits_a_parabola():
    defined, x = {}, rings()[0]
    exec("\n".join(blocks("python")), defined)
    head = LinearHead(defined["Squares"](), Ridge(1e-6)).initialize(x, x.square().sum(1))
    torch.testing.assert_close(head(2 * x)[:, 0], (2 * x).square().sum(1), atol=0, rtol=1e-3)
