"""Models and studies keep the split that they were made with."""

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from lightning import Trainer

from nystrom.core.checkpoints import write_checkpoint
from nystrom.core.spec import build
from nystrom.training import DataModule, KernelModule

SMALL = ("--config", "head/linear", "--trainer.max_epochs", 0, "--model.assess", "false")
#: Of 100 rows in four copies: a tenth of the rows as format 1 held out, or a fifth of the groups.
BY_ROW, BY_GROUP = 40, 80


@pytest.fixture
def copies(project):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=list("abc"))
    pd.concat([rows.assign(label=np.arange(100) % 2)] * 4).to_csv("copies.csv", index=False)
    return "copies.csv"


def test_a_format_1_checkpoint_keeps_its_split(cli, refusal, copies):
    fitted = cli("fit", "--data.path", copies, *SMALL)
    assert fitted["metrics"]["val/samples"] == BY_GROUP
    content = torch.load(fitted["checkpoint"])
    del content["nystrom"]["schema"]["copies_together"], content["nystrom"]["config"]["data"]["time"]
    write_checkpoint(content, "old.ckpt")

    assert cli("validate", "--ckpt_path", "old.ckpt")["metrics"]["val/samples"] == BY_ROW
    assert "data.time" in refusal("validate", "--ckpt_path", "old.ckpt", "--data.time", "a")
    assert cli("fit", "--ckpt_path", "old.ckpt")["metrics"]["val/samples"] == BY_ROW

    module = KernelModule(head=build(content["nystrom"]["head"]))
    trainer = Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(module, datamodule=DataModule(copies, seed=0), ckpt_path="old.ckpt")
    assert module.score("val").metrics["samples"] == BY_ROW


def test_a_format_1_study_keeps_its_split(cli, copies, project):
    assert cli("tune", "--data.path", copies, "--trials", 1, *SMALL)["metrics"]["val/samples"] == BY_GROUP
    study = optuna.load_study(study_name="default", storage=f"sqlite:///{project}/mlruns/optuna.db")
    question = study.user_attrs["question"]
    del question["copies_together"]
    study.set_user_attr("question", question)
    assert cli("tune", "--data.path", copies, "--trials", 1, *SMALL)["metrics"]["val/samples"] == BY_ROW


def test_a_row_of_weight_3_outvotes_one_of_weight_1(cli):
    x = np.tile(np.linspace(0, 1, 200), 2)
    rows = pd.DataFrame({"x": x, "y": x + np.repeat([0, 4], 200), "w": np.repeat([1, 3], 200)})
    rows.to_csv("rows.csv", index=False)
    rows[["x"]].to_csv("new.csv", index=False)
    cli("fit", "--data.path", "rows.csv", "--data.weight", "w", *SMALL)
    cli("predict", "--ckpt_path", "latest", "--data.path", "new.csv")
    assert (pd.read_csv("predictions.csv").prediction - x).mean() == pytest.approx(3, abs=0.1)
