"""Two real gloo processes."""

import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.tracking.store import Store
from tests.samples import (
    HEADS,
    blobs,
    command,
    free_port,
    quickly,
    read_csv,
    stop_tree,
    write_images,
    write_table,
    write_tables,
)

pytestmark = pytest.mark.xdist_group("distributed")

TABLE = ["fit", "--data.path", "data", "--trainer.max_epochs"]
IMAGES = ["fit", "--data.path", "images", "--data.val_fraction", "0.1", "--trainer.max_epochs", "2"]
FITS = {
    **{head[5:]: [*TABLE, "1", *quickly(head)] for head in HEADS},
    "frozen": [*IMAGES, "--config", "backbone/lenet", "--model.backbone.trainable", "false"],
    "fine_tuned": [
        *IMAGES,
        "--config",
        "backbone/vgg19",
        "--model.backbone.layer",
        "pool1",
        "--config",
        "head/nystrom",
    ],
    "few_labels": [*TABLE, "1", "--data.shots", "2", "--data.rest_unlabeled", "true"],
    "closed_form": [*TABLE, "0", "--model.head.features.n_landmarks", "20"],
}
USES = {
    "test": ["test", "--ckpt_path", "latest", "--data.path", "hard.csv"],
    "predict": ["predict", "--ckpt_path", "latest", "--data.path", "hard.csv", "--output", "two.csv"],
    "one_row": ["test", "--ckpt_path", "latest", "--data.path", "one.csv"],
}


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory, empty_store):
    """A folder in which two torchrun nodes, with separate caches, have run all the commands."""
    with chdir(tmp_path_factory.mktemp("nodes")), pytest.MonkeyPatch.context() as patch:
        shutil.copytree(empty_store, "mlruns")
        write_tables("data")
        write_images("images")
        for name, count in (("hard.csv", 101), ("one.csv", 1)):
            write_table(name, blobs(count, seed=5)[0], [["ant", "bee", "cat", "ant"][row % 4] for row in range(count)])
        Path("commands.json").write_text(json.dumps(FITS | USES))
        launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--master-addr", "127.0.0.1"]
        launch += ["--master-port", str(free_port())]
        nodes = []
        for rank in "01":
            patch.setenv("NYSTROM_CACHE", f"cache{rank}")
            nodes.append(
                subprocess.Popen([*launch, "--node-rank", rank, Path(__file__).with_name("ranks.py"), "commands.json"])
            )
        try:
            assert [node.wait(500) for node in nodes] == [0, 0]
        finally:
            for node in nodes:
                stop_tree(node)
        return Path.cwd()


@pytest.mark.parametrize("name", FITS)
def test_ranks_end_with_equal_weights(name, two_nodes):
    first, second = (torch.load(two_nodes / f"{name}{rank}.pt")["state"] for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_each_rank_encodes_its_part(two_nodes):
    assert [torch.load(two_nodes / f"frozen{rank}.pt")["encoded"] for rank in "01"] == [12, 12]


def test_there_is_one_run_for_each_fit(two_nodes):
    with chdir(two_nodes):
        assert [run.info.status for run in Store().search("")] == ["FINISHED"] * len(FITS)


def test_the_closed_form_and_its_scores_equal_one_process(two_nodes, cli):
    shared = json.loads((two_nodes / "closed_form.json").read_text())["checkpoint"]
    alone = cli(*FITS["closed_form"], "--data.path", two_nodes / "data")["checkpoint"]
    torch.testing.assert_close(nystrom.load(shared)(blobs()[0]), nystrom.load(alone)(blobs()[0]), atol=2e-3, rtol=1e-3)

    hard = ["--ckpt_path", shared, "--data.path", two_nodes / "hard.csv"]
    metrics = json.loads((two_nodes / "test.json").read_text())["metrics"]
    assert metrics["test/samples"] == 101
    assert metrics == pytest.approx(cli("test", *hard)["metrics"], rel=1e-5)
    assert json.loads((two_nodes / "one_row.json").read_text())["metrics"]["test/samples"] == 1
    cli("predict", *hard, "--output", "one.csv")
    assert [(row["id"], row["prediction"]) for row in read_csv(two_nodes / "two.csv")] == [
        (row["id"], row["prediction"]) for row in read_csv("one.csv")
    ]


def test_the_trainer_flags_start_the_ranks(project):
    done = command("fit", "--data.path", write_tables("data"), "--trainer.devices", 2, "--trainer.strategy", "ddp")
    [run] = Store().search("")
    assert done.stdout.count("Fitted in") == 1
    assert (run.info.status, run.data.metrics["val/samples"]) == ("FINISHED", 36)
