"""A user's own backbone and data module, from flags and configs to built objects."""

import sys
from pathlib import Path

import pytest
import torch
from jsonargparse import ArgumentParser

from nystrom.cli.request import make_parser, parse_request
from nystrom.core.errors import InputError
from nystrom.core.spec import build, describe

SOURCE = """
import enum, pathlib, lightning, torch

class Pooling(enum.Enum):
    mean, max = 1, 2

class Net(torch.nn.Module):
    def __init__(self, sizes: tuple[int, int], pooling: Pooling = Pooling.mean, act: type = torch.nn.ReLU):
        super().__init__()
        self.sizes, self.pooling, self.act = sizes, pooling, act

class Data(lightning.LightningDataModule):
    def __init__(self, folder: pathlib.Path, batch_size=4):
        super().__init__()
        self.folder, self.batch_size = folder, batch_size
"""
ALLOWED = ["--allow_import", "users_parts"]
DATA = {"class_path": "users_parts.Data", "init_args": {"folder": "rows"}}


@pytest.fixture(autouse=True)
def _parts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("users_parts.py").write_text(SOURCE)
    Path("own.yaml").write_text(f"data: {DATA}")
    yield
    sys.modules.pop("users_parts", None)


def parsed(*flags):
    return parse_request("fit", make_parser("fit"), flags).config


def test_a_backbone_gets_the_types_that_it_asks_for_and_its_own_defaults():
    flags = ["--model.backbone=users_parts.Net", "--model.backbone.sizes=[3, 4]", "--model.backbone.pooling=max"]
    spec = parsed(*flags, *ALLOWED)["model"]["backbone"]
    net = build(spec, ["users_parts"])
    assert (net.sizes, net.pooling.value, net.act) == ((3, 4), 2, torch.nn.ReLU)
    assert describe(net) == spec


def test_a_short_name_that_torch_has_too_is_ours():
    assert parsed("--model.backbone=Identity")["model"]["backbone"]["class_path"] == "nystrom.backbones.Identity"


@pytest.mark.parametrize(
    "flags",
    [
        ["--data", "users_parts.Data", "--data.folder", "rows"],
        ["--config", "data/digits", "--data.class_path=users_parts.Data", "--data.init_args.folder=rows"],
        ["--data", str(DATA)],
        ["--config", "own.yaml"],
    ],
)
def test_a_data_module_is_named_by_its_class(flags):
    assert parsed(*flags, *ALLOWED)["data"] == DATA
    assert build(DATA, ["users_parts"]).folder == Path("rows")


@pytest.mark.parametrize("flags", [["--config", "own.yaml", "--config", "data/digits"], ["--data", "{name: digits}"]])
def test_our_own_data_settings_stay_flat(flags):
    assert parsed(*flags)["data"]["name"] == "digits"


@pytest.mark.parametrize(
    "flags", [["--data=users_parts.Data"], ["--config=own.yaml"], ["--model.backbone=users_parts.Net"]]
)
def test_nothing_is_imported_without_leave(flags):
    with pytest.raises(InputError, match="--allow_import users_parts"):
        parsed(*flags)
    assert "users_parts" not in sys.modules


def test_a_stored_argument_imports_nothing_without_leave_and_the_callers_parsers_stay_free():
    spec = {"class_path": "users_parts.Net", "init_args": {"sizes": [1, 2], "act": "this.Layer"}}
    with pytest.raises(InputError, match="--allow_import this"):
        build(spec, ["users_parts"])
    assert "this" not in sys.modules
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--layer", type=type)
    assert parser.parse_args(["--layer=torch.nn.Tanh"]).layer is torch.nn.Tanh


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data=users_parts.Data"], "required: folder"),
        (["--data=users_parts.Net"], "subclass of LightningDataModule"),
        (["--model.backbone=users_parts.Data"], "subclass of Module"),
        (["--config=own.yaml", "--data.batchsize=2"], "Did you mean 'batch_size'"),
        (["--model.head.features.kernel.gamma=wide"], r"gamma.*float.*wide"),
    ],
)
def test_a_wrong_setting_is_named(flags, cause):
    with pytest.raises(InputError, match=cause):
        parsed(*flags, *ALLOWED)
