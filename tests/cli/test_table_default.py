"""When a table gets its default head, and what becomes of its validation rows."""

from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.heads import LinearHead, RobustHead
from tests.samples import overlapping, quickly, write_images, write_tables


@pytest.fixture(autouse=True)
def few_steps(project, monkeypatch):
    monkeypatch.setattr("nystrom.solvers.table_learning.MOST_PASSES", 2)
    write_tables("data", draw=overlapping)


@pytest.mark.parametrize(
    ("flags", "kind"),
    [
        (["--model.class_weight", "balanced"], RobustHead),
        (["--model.head.features.n_landmarks", 8], LinearHead),
        (["--config", "keys.yaml"], LinearHead),
    ],
)
def test_only_a_head_that_nobody_touched_is_replaced(flags, kind, cli):
    Path("keys.yaml").write_text("model.head.features.n_landmarks: 8")
    fitted = cli("fit", "--data.path", "data", "--trainer.max_epochs", 1, "--model.assess", "false", *flags)
    assert type(nystrom.load(fitted["checkpoint"]).head) is kind


def test_images_keep_adaptive_nystrom(cli):
    fitted = cli("fit", "--data.path", write_images("images"), "--config", "backbone/none", "--model.assess", "false")
    assert type(nystrom.load(fitted["checkpoint"]).head) is LinearHead


def test_the_model_learns_from_its_validation_rows_but_is_not_scored_on_them(cli):
    kept_out, refitted = (
        cli("fit", "--data.path", "data", "--model.refit", refit, *quickly("head/table")) for refit in ("false", "true")
    )
    heads = [nystrom.load(each["checkpoint"]).head for each in (kept_out, refitted)]
    assert [head.head.members[0].expansion.duals.shape[1] for head in heads] == [324, 360]
    # Only the temperature is the refitted model's.
    assert refitted["metrics"]["val/auc"] == pytest.approx(kept_out["metrics"]["val/auc"], abs=1e-3)
    assert refitted["metrics"]["val/accuracy"] == kept_out["metrics"]["val/accuracy"]
    honest = pytest.approx(refitted["metrics"]["val/loss"])
    assert cli("validate", "--ckpt_path", "latest")["metrics"]["val/loss"] == honest
    resumed = cli("fit", "--ckpt_path", "latest")
    assert resumed["metrics"]["val/loss"] == honest
    assert torch.equal(nystrom.load(resumed["checkpoint"]).head.output_scale, heads[1].output_scale)


def test_a_new_study_starts_from_it(cli):
    result = cli("tune", "--data.path", "data", "--trials", 2)
    assert [trial["state"] for trial in result["trials"]] == ["COMPLETE"] * 2
    assert "model.head.head.members.1.steps" in result["trials"][1]["params"]
    assert type(nystrom.load(result["checkpoint"]).head) is RobustHead
    assert len(cli("tune", "--data.path", "data", "--trials", 3)["trials"]) == 3
