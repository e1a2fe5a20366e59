"""Two real gloo processes."""

import json
import shutil
from contextlib import ExitStack, chdir
from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.tracking.store import Store
from tests.processes import exit_code
from tests.samples import (
    CHEAP,
    REPRESENTATIVES,
    free_port,
    overlapping,
    quickly,
    read_csv,
    write_images,
    write_table,
    write_tables,
)
from tests.texts.conftest import TOPICS, sentences, write_encoder
from tests.training.own_parts import OWN, OWN_DATA


def solved_by(solver, **arguments):
    spec = json.dumps({"class_path": f"nystrom.solvers.{solver}", "init_args": arguments})
    return ["--config", "head/nystrom", "--model.head.features.n_landmarks", "12", "--model.head.solver", spec]


TABLE = ["fit", "--data.path", "data", "--model.assess", "false", "--trainer.max_epochs"]
IMAGES = ["fit", "--data.path", "images", "--data.val_fraction", "0.1", "--trainer.max_epochs", "2"]
CLOSED_FORMS = {
    "ridge": [*TABLE, "0", *solved_by("Ridge", method="direct")],
    "cg": [*TABLE, "0", *solved_by("Ridge", method="cg")],
    "logistic": [*TABLE, "0", *solved_by("Logistic", alpha=0.1)],
    "svm": [*TABLE, "0", *solved_by("SVM", alpha=0.1)],
    "few_labels": [*TABLE, "0", *solved_by("Ridge"), "--data.shots", "4", "--data.rest_unlabeled", "true"],
    "prototypes": [*TABLE, "0", "--config", "head/prototypes"],
}
TRAINED = {
    # Without validation rows the last step's weights are kept, and not those that rank 0 shared at the start.
    **{head[5:]: [*TABLE, "1", "--data.val_fraction", "0", *quickly(head)] for head in REPRESENTATIVES},
    "assessed": [*TABLE, "1", *quickly("head/nystrom", assess=True)],
    "frozen": [*IMAGES, "--config", "backbone/lenet", "--model.backbone.trainable", "false"],
    "own_parts": ["fit", *OWN, *OWN_DATA, "--trainer.max_epochs", "1"],
    "fine_tuned": [
        *IMAGES,
        "--config",
        "backbone/vgg19",
        "--model.backbone.layer",
        "pool1",
        "--config",
        "head/nystrom",
    ],
}
TEXTS = ["fit", "--data.path", "texts.csv", "--config", "backbone/text", "--model.backbone.name", "encoder"]
TEXTS += ["--model.assess", "false", "--data.class_names", json.dumps(TOPICS)]
TEXT_FITS = {"named": TEXTS, "tuned": [*TEXTS, "--model.backbone.trainable", "true"]}
FITS = TEXT_FITS | TRAINED | CLOSED_FORMS
USES = {
    "test": ["test", "--ckpt_path", "latest", "--data.path", "odd.csv"],
    "predict": ["predict", "--ckpt_path", "latest", "--data.path", "odd.csv", "--output", "two.csv"],
    "one_row": ["test", "--ckpt_path", "latest", "--data.path", "one.csv"],
}


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory, empty_store, fork):
    """A folder in which two torchrun nodes, with separate caches, have run all the commands."""
    with chdir(tmp_path_factory.mktemp("nodes")), pytest.MonkeyPatch.context() as patch, ExitStack() as running:
        shutil.copytree(empty_store, "mlruns")
        write_tables("data", draw=overlapping)
        write_images("images")
        texts = sentences(60)
        texts.assign(label=texts.label[:12]).to_csv("texts.csv", index=False)
        # Dropout would differ between one process and two.
        config = write_encoder(Path("encoder")) / "config.json"
        dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
        config.write_text(json.dumps(json.loads(config.read_text()) | dropout))
        for name, count in (("odd.csv", 101), ("one.csv", 1)):
            x, labels = overlapping(count, seed=5)
            write_table(name, x, [["ant", "bee", "cat"][label] for label in labels])
        Path("commands.json").write_text(json.dumps(FITS | USES))
        torchrun = ["torch.distributed.run", "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
        script = ["--start-method", "fork", "--run-path", Path(__file__).with_name("ranks.py"), "commands.json"]
        nodes = []
        for rank in "01":
            patch.setenv("NYSTROM_CACHE", f"cache{rank}")
            nodes.append(running.enter_context(fork(*torchrun, "--node-rank", rank, *script, output=f"{rank}.txt")))
        assert [exit_code(node) for node in nodes] == [0, 0]
        return Path.cwd()


def results(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_every_solver_equals_one_process(name, two_nodes, cli):
    alone = cli(*CLOSED_FORMS[name], "--data.path", two_nodes / "data")
    x = overlapping(seed=2)[0]
    found, wanted = (nystrom.load(fitted["checkpoint"])(x).softmax(1) for fitted in (results(two_nodes, name), alone))
    torch.testing.assert_close(found, wanted, atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", TEXT_FITS)
def test_texts_and_their_names_are_fitted_as_by_one_process(name, two_nodes, cli):
    here = ["--data.path", two_nodes / "texts.csv", "--model.backbone.name", two_nodes / "encoder"]
    models = [nystrom.load(fitted["checkpoint"]) for fitted in (results(two_nodes, name), cli(*TEXT_FITS[name], *here))]
    x = models[0].preprocess(sentences(30, seed=1))
    torch.testing.assert_close(*(model.embed(x) for model in models), atol=5e-3, rtol=0)
    torch.testing.assert_close(*(model(x).softmax(1) for model in models), atol=0.02, rtol=0)


@pytest.mark.parametrize("name", TRAINED)
def test_ranks_end_their_steps_with_equal_weights(name, two_nodes):
    first, second = (torch.load(two_nodes / f"{name}{rank}.pt") for rank in "01")
    assert first["steps"] == second["steps"] > 0
    torch.testing.assert_close(first["state"], second["state"], rtol=0, atol=0)


def test_each_rank_encodes_its_part(two_nodes):
    assert [torch.load(two_nodes / f"frozen{rank}.pt")["encoded"] for rank in "01"] == [12, 12]


def test_there_is_one_run_for_each_fit(two_nodes):
    with chdir(two_nodes):
        runs = [run for run in Store().search("") if "mlflow.parentRunId" not in run.data.tags]
    assert [run.info.status for run in runs] == ["FINISHED"] * len(FITS)


def test_scores_and_predictions_equal_one_process(two_nodes, cli):
    odd = ["--ckpt_path", results(two_nodes, "prototypes")["checkpoint"], "--data.path", two_nodes / "odd.csv"]
    metrics = results(two_nodes, "test")["metrics"]
    assert metrics["test/samples"] == 101
    assert metrics == pytest.approx(cli("test", *odd)["metrics"], rel=1e-5)
    assert results(two_nodes, "one_row")["metrics"]["test/samples"] == 1
    cli("predict", *odd, "--output", "one.csv")
    assert [(row["id"], row["prediction"]) for row in read_csv(two_nodes / "two.csv")] == [
        (row["id"], row["prediction"]) for row in read_csv("one.csv")
    ]


def test_the_trainer_flags_start_the_ranks(project, fork):
    ddp = ["--trainer.devices", 2, "--trainer.strategy", "ddp"]
    with fork("nystrom", "fit", "--data.path", write_tables("data"), *CHEAP, *ddp) as process:
        assert exit_code(process) == 0
    [run] = Store().search("")
    assert Path("output.txt").read_text().count("Fitted in") == 1
    assert (run.info.status, run.data.metrics["val/samples"]) == ("FINISHED", 36)
