import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from nystrom.ops import dispatch
from nystrom.ops.distances import manhattan_distances

triton = pytest.importorskip("triton")


def test_every_kernel_compiles_for_ampere_and_hopper_without_spilling():
    program = [sys.executable, Path(__file__).with_name("compile_triton.py"), "80", "90"]
    kernels = json.loads(subprocess.check_output(program, env={**os.environ, "TRITON_INTERPRET": "0"}))
    names = ("_forward", "_gradient", "_rows", "_haar_transposed")
    wanted = {(name, target) for name in names for target in ("sm_80", "sm_90")}
    assert {(kernel["name"], kernel["target"]) for kernel in kernels} == wanted
    assert [kernel for kernel in kernels if kernel["spilled_bytes"]] == []


@pytest.fixture
def undecided():
    """The real check for Triton, with its answer forgotten before and after."""
    check = dispatch._has_triton
    check.cache_clear()
    yield check
    check.cache_clear()


def test_without_a_c_compiler_the_reference_runs(undecided, cuda, monkeypatch, tmp_path):
    def launch(*_):
        """Before its first launch Triton builds a small C module."""
        triton.runtime.build.compile_module_from_src("", "launcher")

    monkeypatch.setattr("nystrom.ops.cuda.distances.forward", launch)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    x = torch.rand(5, 3)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="Triton cannot run.*compiler") as said:
        patch.setattr(dispatch, "_has_triton", undecided)
        found = [manhattan_distances(x.cuda(), x.cuda()) for _ in range(2)]
    assert len(said) == 1 and found[1].is_cuda
    torch.testing.assert_close(found[1].cpu(), torch.cdist(x, x, p=1))
