"""The two promises. Add to the stored files; never change or remove what is in them."""

import importlib
import inspect
import json
from pathlib import Path

import pandas as pd
import pytest
import torch

import nystrom
from nystrom.cli import main
from nystrom.training.config_files import shipped_names
from tests.samples import write_tables

PUBLIC = json.loads(Path(__file__).with_name("public.json").read_text())
STORED = Path(__file__).with_name("format1.ckpt")
#: What the model answered when it was stored.
LOGITS = [[6.7324, -0.3773, -0.5058], [-0.3265, 3.2177, 2.9329]]


@pytest.mark.parametrize(("path", "arguments"), PUBLIC["names"].items())
def test_public_names_keep_their_arguments(path, arguments):
    module, _, name = path.rpartition(".")
    module = importlib.import_module(module)
    found = getattr(module, name)
    assert name in module.__all__
    parameters = (
        list(inspect.signature(found.__init__).parameters)[1:]
        if isinstance(found, type)
        else list(inspect.signature(found).parameters)
    )
    assert parameters[: len(arguments)] == arguments


@pytest.mark.parametrize(("command", "flags"), PUBLIC["flags"].items())
def test_commands_keep_their_flags(command, flags, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert set(flags) <= set(capsys.readouterr().out.replace(",", " ").split())


def test_shipped_configs_keep_their_names():
    assert set(PUBLIC["configs"]) <= set(shipped_names())


def test_a_checkpoint_of_format_1_predicts_and_resumes(cli):
    model = nystrom.load(STORED)
    rows = pd.DataFrame(
        [[3.5, 0.5, 0.5, 0.5, 0.5, 0.5], [0.5, 2.0, 2.0, 0.5, 0.5, None]], columns=[f"x{n}" for n in range(6)]
    )
    assert model.classes == ["ant", "bee", "cat"]
    torch.testing.assert_close(model(model.preprocess(rows)), torch.tensor(LOGITS), atol=1e-3, rtol=1e-3)
    resumed = cli("fit", "--ckpt_path", STORED, "--data.path", write_tables("data"), "--trainer.max_epochs", 3)
    assert resumed["metrics"]["val/accuracy"] == 1
