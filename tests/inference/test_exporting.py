import importlib.util
import json

import pytest
import torch

from nystrom.backbones import LeNet
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.data import Schema
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.inference import export, exporting
from nystrom.inference.probes import probes
from nystrom.solvers import Ridge
from tests.samples import REPRESENTATIVES


def onnx_session(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path)


def assert_close(found, wanted):
    wanted = wanted.detach()
    torch.testing.assert_close(torch.as_tensor(found), wanted, atol=5e-3 * float(wanted.abs().max()), rtol=0)


@pytest.fixture
def onnx_path(tmp_path, operator_table):
    return tmp_path / "model.onnx"


# The contract suite traces every head, and the ONNX file is converted from that trace.
@pytest.mark.parametrize("network", REPRESENTATIVES, indirect=True)
def test_a_head_exports_to_onnx(network, table, onnx_path, capfd):
    session, x = onnx_session(export(network, onnx_path)), table[0]
    assert capfd.readouterr() == ("", "")
    assert_close(session.run(["scores"], {"input": x.numpy()})[0], network(x))
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == ["ant", "bee", "café"]
    assert Schema.from_dict(json.loads(about["preprocessing"])) == network.schema
    assert session.get_inputs()[0].shape == ["batch", 5]
    assert b"folding.py" not in onnx_path.read_bytes()


@pytest.mark.parametrize("name", ["head/chi2", "head/compact_partitioned"])
def test_program_reloads(name, shipped, table, tmp_path):
    network, about = shipped(name), {"classes": ""}
    program = torch.export.load(export(network, tmp_path / "model.pt2"), extra_files=about)
    assert_close(program.module()(table[0]), network(table[0]))
    assert json.loads(about["classes"]) == network.classes


def test_a_cut_backbone_exports(fit, onnx_path):
    x, y = torch.rand(12, 1, 28, 28), torch.arange(12) % 3
    backbone = LeNet(layer="pool1").initialize(ImageFormat(1, 28, 28))
    network = fit(LinearHead(Nystrom(n_landmarks=4), Ridge()), backbone, x, y)
    session = onnx_session(export(network.train(), onnx_path))
    assert network.training
    assert_close(session.run(None, {"input": x.numpy()})[0], network.eval()(x))


def test_probes_reach_the_kernel(shipped):
    network = shipped("head/nystrom")
    assert network.head.features.columns(network.embed(probes(network, 10))).amax(1).min() > 0.1


def test_a_file_that_disagrees_is_not_kept(shipped, tmp_path, monkeypatch):
    wrong = exporting.fold_around_features(shipped("head/linear"))
    wrong.scorer.weight *= 1.05
    monkeypatch.setattr(exporting, "fold_around_features", lambda _, **options: wrong)
    path = tmp_path / "model.pt2"
    path.write_text("earlier")
    with pytest.raises(InputError, match="not kept"):
        export(shipped("head/linear"), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_bad_requests_name_the_remedy(shipped, tmp_path, monkeypatch):
    network = shipped("head/linear")
    with pytest.raises(InputError, match=r"\.onnx or \.pt2"):
        export(network, tmp_path / "model.bin")
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="pip install onnx"):
        export(network, tmp_path / "model.onnx")
