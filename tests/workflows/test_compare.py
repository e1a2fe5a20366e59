import shlex
import statistics
from pathlib import Path

import pytest
import torch
import yaml

import nystrom
from nystrom.reports.comparison.files import notes, table
from nystrom.reports.comparison.results import Results
from nystrom.tasks import Classification
from nystrom.tracking.store import Store
from nystrom.uncertainty.estimates import resampled
from nystrom.workflows.compare.grid import Grid
from nystrom.workflows.configs import read_config, shipped_names, stack
from tests.browser import check_layout
from tests.samples import CHEAP, blobs, overlapping, read_csv, rings, shrunk, write_images, write_table, write_tables

EXPERIMENTS = [name for name in shipped_names() if "compare" in read_config(name)]
GRID = ["compare", "--data.path", "data", "--output", "out", "--compare.heads", "[head/nystrom]"]
GRID += ["--trainer.max_epochs", 0]


def test_a_grid_resumes_and_reports(cli, page, pictures):
    write_tables("data", ("<b>&", "=1+1", "$x_$"), draw=rings)
    cli(*GRID, "--compare.sizes", "[1, 8]", "--compare.seeds", 1, "--data.val_fraction", 0.2)
    first = read_csv("out/results.csv")
    cli(*GRID, "--compare.sizes", "[1, 8]", "--compare.seeds", 2, "--data.val_fraction", 0.2)
    rows = read_csv("out/results.csv")
    assert rows[:6] == first
    assert [(row["head"], row["size"]) for row in first] == [
        ("linear probe", ""),
        ("prototypes", ""),
        ("nystrom", "1"),
        ("nystrom", "8"),
        ("the majority class", ""),
        ("boosted trees", ""),
    ]
    assert [run.info.status for run in Store().search("")] == ["FINISHED"] * (1 + 12)
    scores = [100 * float(row["test_accuracy"]) for row in rows if row["size"] == "1"]
    assert f"{statistics.mean(scores):.2f} ± {statistics.stdev(scores):.2f}" in Path("out/results.md").read_text()

    kernel, linear = (float(rows[index]["test_accuracy"]) for index in (9, 6))
    assert kernel > 0.85 and linear < 0.6
    assert float(first[4]["test_accuracy"]) == pytest.approx(20 / 61) and float(first[5]["test_accuracy"]) > 0.75

    Path("out/report.html").rename("alone.html")
    page.goto(Path("alone.html").absolute().as_uri())
    assert "<b>&" in page.locator("#classes .name").all_inner_texts()
    assert page.locator("b").count() == 0
    assert page.locator("tbody tr").count() == 6
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True]
    check_layout(page)
    assert "first seed alone" not in page.inner_text("body")

    flags = shlex.split(page.locator("#headline code").first.inner_text())
    assert flags == ["--config", "head/nystrom", "--model.head.features.n_landmarks", "8"]
    fitted = cli("fit", "--data.path", "data", *flags, "--trainer.max_epochs", 0, "--model.assess", "false")
    assert nystrom.load(fitted["checkpoint"]).head.features.width == 8


def test_changed_test_rows_are_scored_again(cli):
    for names, accuracy in ((("ant", "bee", "cat"), 1), (("bee", "cat", "ant"), 0)):
        x, labels = blobs(30, seed=1)
        write_table(write_tables("data", train=30) / "test.csv", x, [names[label] for label in labels])
        cli(*GRID, "--compare.heads", "[]", "--compare.seeds", 1, "--compare.shots", "[3]")
        assert {round(float(row["test_accuracy"])) for row in read_csv("out/results.csv")} == {accuracy}


def test_a_config_can_be_swapped_in_every_head():
    grid = Grid({"one": ["head/dense", "paper/giffon_recipe"]}, swap={"paper/giffon_recipe": "paper/giffon_quick"})
    *_, cell = grid.cells({**stack([]), "seed_everything": 0}, Classification((0, 1)))
    assert cell.config["trainer"] == read_config("paper/giffon_quick")["trainer"]


def test_the_advice_ignores_test_scores():
    def record(head, val, test, size):
        costs = {"stored_numbers": size, "fit_seconds": 1, "predict_microseconds": 1}
        return {"head": head, "size": None, "shots": None, "unlabeled": False, "val": val, "test": test, **costs}

    records = [record("large", 0.9, 0.1, 100), record("small", 0.895, 0.1, 10), record("lucky", 0.5, 1.0, 1)]
    advice = Results(records, "accuracy", "data", [], []).advice()
    assert (advice["Best on validation"], advice["Smallest, and about as good"]) == ("large", "small")


def test_a_tied_peer_may_be_the_fastest_and_one_validated_seed_is_said():
    def record(head, seconds, **more):
        return {"head": head, "size": None, "shots": None, "unlabeled": False, "fit_seconds": seconds, **more}

    costs = {"stored_numbers": 9, "predict_microseconds": 1}
    records = [record("kernel", 14, val=0.9, **costs), record("trees", 1, val=0.899, peer=True)]
    records += [record("kernel", 14, **costs), record("trees", 1, peer=True)]
    results = Results(records, "accuracy", "data", [], [])
    assert results.advice()["Fastest to fit, and about as good"] == "trees"
    assert results.advice()["Smallest, and about as good"] == "kernel"
    assert any("first seed alone" in note for note in notes(results))


def test_a_lead_of_two_rows_is_a_tie_and_a_steady_small_one_is_not():
    task, truth = Classification((0, 1)), torch.arange(400) % 2

    def record(head, wrong_rows):
        outputs = torch.eye(2)[truth]
        outputs[wrong_rows] = 1 - outputs[wrong_rows]
        scores = {
            "val": task.measure("accuracy", outputs, truth),
            "resampled": resampled(task, "accuracy", outputs, truth),
        }
        costs = {"stored_numbers": 1, "fit_seconds": 1, "predict_microseconds": 1}
        return {"head": head, "size": None, "shots": None, "unlabeled": False, **scores, **costs}

    # Unpaired, the intervals of the first and the last would overlap.
    records = [record("best", slice(0, 80)), record("other rows", slice(60, 142)), record("more rows", slice(0, 92))]
    results = Results(records, "accuracy", "data", [], [])
    assert results.advice()["Tied on validation"] == "best, other rows"
    assert table(results)[2][-1].startswith("-0.50 (") and table(results)[2][-1].endswith("a tie")


def test_a_backbone_is_trained_once_and_few_labels_are_cross_validated(cli, capsys):
    write_images("data")
    cli(*GRID, "--config", "backbone/lenet", "--compare.seeds", 1)
    notices = capsys.readouterr().err
    assert notices.count("Training the backbone") == 1
    assert notices.count("Encoding") == 2
    assert [float(row["val_accuracy"]) for row in read_csv("out/results.csv")][:3] == [1, 1, 1]


def test_regression_and_a_head_that_cannot_run(cli):
    x, _ = blobs(400)
    write_table("data/train.csv", x - 1, (x[:, 0] * x[:, 3]).tolist())
    cli(*GRID, "--compare.heads", "[head/nystrom, head/chi2]", "--compare.seeds", 1, "--model.metric", "mae")
    linear, kernel, chi2, mean, _ = read_csv("out/results.csv")
    assert float(kernel["val_mae"]) < float(linear["val_mae"]) < float(mean["val_mae"])
    said = Path("out/results.md").read_text()
    assert "on validation: nystrom" in said and "from 400 held-out rows" in said
    assert "negative" in chi2["error"]


def plotted_scores(panel):
    """Return the heights of a panel's points and level lines."""
    points = [height for bars in panel.containers for height in bars.lines[0].get_ydata()]
    return sorted(points + [line.get_ydata()[0] for line in panel.lines if line.get_linestyle() == "--"])


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_runs(name, cli, drawn):
    write_tables("data", train=60, test=30, draw=overlapping)
    grid = read_config(name)["compare"]
    for label, entry in grid["heads"].items():
        entry = grid["heads"][label] = {"configs": [entry]} if isinstance(entry, str) else entry
        head = shrunk(stack(entry["configs"])["model"]["head"])
        entry["set"] = {"model.head": head, **entry.get("set", {}), "trainer.max_steps": 2}
        entry["sizes"] = entry.get("sizes", grid.get("sizes", []))[:1]
    Path("short.yaml").write_text(yaml.safe_dump({"compare": {**grid, "seeds": 1, "shots": grid.get("shots", [])[:1]}}))
    data = ["--data.path", "data", "--data.val_fraction", 0.2]
    cli("compare", "--config", name, "--config", "short.yaml", *data, "--output", "out")
    rows = [row for row in read_csv("out/results.csv") if row["head"] not in ("the majority class", "boosted trees")]
    assert {row["head"] for row in rows} == {"linear probe", "prototypes", *grid["heads"]}
    assert [row["error"] for row in rows if row["error"]] == []
    if grid.get("maps"):
        panels = drawn("out/maps.png").axes
        assert {panel.get_title() for panel in panels} == set(grid["heads"])
        assert all([len(dots.get_offsets()) for dots in panel.collections] == [10, 10, 10] for panel in panels)
        return
    measure, unit = ("kernel_error", 1) if grid.get("approximation") else ("test_accuracy", 100)
    scores = sorted(unit * float(row[measure]) for row in rows if row[measure])
    for panel in drawn("out/scores.png").axes:
        assert plotted_scores(panel) == pytest.approx(scores)


@pytest.mark.parametrize(("name", "labels"), [("letter", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"), ("usps", "0123456789")])
def test_the_slides_binary_tasks(name, labels, cli):
    x, _ = blobs(len(labels) * 2)
    write_table("all.csv", x, 2 * list(labels))
    cli("fit", "--config", f"paper/si_{name}", *CHEAP, "--data.path", "all.csv")
    cli("predict", "--ckpt_path", "latest")
    assert {row["prediction"] for row in read_csv("predictions.csv")} <= set(
        read_config(f"paper/si_{name}")["data"]["groups"]
    )
    assert cli("test", "--ckpt_path", "latest", "--data.path", "all.csv")["metrics"]["test/samples"] == len(x)
