import doctest
import importlib
from pathlib import Path

import pytest

import nystrom

SOURCE = Path(nystrom.__file__).parent
MODULES = [
    path.relative_to(SOURCE).with_suffix("") for path in SOURCE.rglob("*.py") if ">>> " in path.read_text("utf-8")
]


@pytest.mark.parametrize("name", sorted(".".join(("nystrom", *path.parts)) for path in MODULES))
def test_the_examples_in_docstrings_run(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted
    assert not result.failed
