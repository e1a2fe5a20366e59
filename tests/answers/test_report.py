import re
import shutil
import warnings
import zlib
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nystrom
from nystrom.core.messages import NystromWarning
from nystrom.data.formats import discovery
from nystrom.reports.model.charts import Chart, Series, lay_out
from nystrom.reports.model.thresholds import by_recall
from nystrom.tracking.store import Store
from tests.browser import cells, check_layout, show
from tests.samples import customers, quickly, write_images

LINEAR = {"config": "head/linear", "trainer": {"max_epochs": 0}}


def number(text):
    return float(text.split()[0].replace(",", "").rstrip("%"))


def painted_in_print(page):
    """Return how many shapes the PDF fills, and how many lines it draws, in the charts' blue."""
    streams = re.findall(rb"FlateDecode\s*/Length \d+>> stream\n(.*?)\nendstream", page.pdf(format="A4"), re.DOTALL)
    drawing = b"".join(map(zlib.decompress, streams))
    parts = re.findall(rb"0 \.447\d* \.698\d* rg(.*?)(?= RG|\Z)", drawing, re.DOTALL)
    return [sum(part.count(operator) for part in parts) for operator in (b"\nf\n", b"\nS\n")]


def test_a_report_on_two_classes(cli, page, churn):
    new = customers(300, seed=1)
    new.to_csv("new.csv", index=False)
    cli("report", "--ckpt_path", churn.save("churn.ckpt"), "--data.path", "new.csv")
    assert {"Confusion", "ROC", "Precision and recall", "Thresholds", "Reliability", "calls", "plan"} <= set(show(page))
    answers = churn.predict(new, probabilities=True)
    right = answers.prediction == new.churned
    assert f"predicts “churned” correctly for {right.mean():.1%}" in page.inner_text("#headline")
    assert f"accuracy {right.mean():.2%}" in page.inner_text("#headline")
    assert page.locator("#warning").count() == 0
    assert all(fact in page.inner_text("#facts") for fact in ("churned", "300 rows of new.csv", str(date.today())))
    assert page.locator("#importances td").first.inner_text() == "calls"
    assert "<b>" in page.locator("#effects text").all_text_contents()
    assert set(page.locator("#errors td:first-child").all_inner_texts()) <= set(new.customer[~right])

    [(_, threshold, count, _, recall)] = [row for row in cells(page, "Thresholds for a recall") if row[0] == "80%"]
    flagged = churn.predict(new, threshold=float(threshold)).prediction == "yes"
    assert number(count) == flagged.sum()
    assert 80 <= number(recall) == round(100 * flagged[new.churned == "yes"].mean(), 1) < 83
    [(meaning, brier, _)] = [row for row in cells(page, "Scores") if row[0].startswith("brier")]
    assert "summed over the classes" in meaning and "twice" in meaning
    assert brier == f"{2 * ((answers['probability:yes'] - (new.churned == 'yes')) ** 2).mean():.3f}"

    check_layout(page)


def test_a_rare_class_gets_thresholds_far_below_a_tenth():
    probabilities = np.linspace(0.00001, 0.01, 1000)
    rows = by_recall(probabilities, np.arange(1000) % 100 == 99, "fraud").rows
    assert rows[3] == ["80%", "0.0030", "701 (70.1%)", "1.1%", "80.0%"]


def test_an_axis_writes_its_ticks_alike():
    layout = lay_out(Chart("", "", "", [Series([1950, 2010], [0, 14_000])]))
    assert [text for _, text in layout.y_ticks] == ["0", "5,000", "10,000", "15,000"]
    assert "2000" in [text for _, text in layout.x_ticks]


@pytest.mark.parametrize(("count", "title"), [(10, "Confusion"), (32, "Commonest confusions"), (3, "Labels")])
def test_many_long_names_fit_the_page(count, title, page, tmp_path):
    random = np.random.default_rng(0)
    labels = np.arange(1200) % count
    x = random.normal(size=(count, 2))[labels] + random.normal(size=(1200, 2)) / 3
    rows = pd.DataFrame(x, columns=["<b>" + "Unbroken" * 8, "b"])
    rows["label"] = [f"<b>balance_not_updated_after_{'cheque' * 5}_{label}" for label in labels]
    if title == "Labels":
        rows["label"] += np.where(rows.b > 0, "|urgent", "")
    show(page, nystrom.fit(rows[:800], **LINEAR).report(rows[800:], tmp_path / "r.html"))
    assert cells(page, title)
    check_layout(page)


def test_house_prices_from_fit_to_the_runs_page(cli, page, monkeypatch):
    houses = customers(800)[["plan", "size", "price"]].assign(price=lambda rows: 1000 * rows.price + 0.25)
    wrong = [369, 20, 100, 555, 700, 799]
    houses.loc[wrong, "price"] += 100_000 * np.arange(12, 6, -1)
    Path("houses.csv").write_text("Sales of the year\n" + houses.to_csv(index=False))
    fit = ["--data.path", "houses.csv", "--data.target", "price", "--config", "head/linear", "--trainer.max_epochs", 0]
    run_id = cli("fit", *fit)["run_id"]
    reads, find = [], discovery._find_plain
    monkeypatch.setattr(discovery, "_find_plain", lambda path, *more: reads.append(path.name) or find(path, *more))
    cli("report", "--ckpt_path", "latest")
    assert reads == ["houses.csv"]

    assert {"Residuals", "True against predicted", "size"} <= set(show(page))
    assert "from 320 held-out rows" in page.inner_text("#headline")
    assert all(fact in page.inner_text("#facts") for fact in ("price", "houses.csv", "A linear model", run_id))
    worst = [row.split("\t") for row in page.locator("#errors tbody tr").all_inner_texts()]
    # The file has a title above its header.
    assert [row[0].split()[1] for row in worst[:6]] == [str(index + 3) for index in wrong]
    assert "372" in page.inner_text("#suspects")
    _, true, predicted, error, *columns = worst[0]
    assert true == f"{houses.price[369]:,.0f}"
    assert number(error) == pytest.approx(number(predicted) - number(true), abs=1)
    assert f"size = {houses['size'][369]}" in "".join(columns)
    figures = [cell for row in cells(page, "Reliability") + cells(page, "Scores") for cell in row[1:]]
    assert all(re.fullmatch(r"\d{1,3}(,\d{3})*|-?0\.\d{3}", cell) for cell in figures)
    check_layout(page)
    bars, charts = painted_in_print(page)
    assert bars >= page.locator(".bar").count() > 0 and charts >= page.locator("svg").count() > 0

    run = Store().find_run(run_id)
    own_page = Path("report.html").read_text()
    with warnings.catch_warnings(action="ignore"):
        cli("report", "--ckpt_path", "latest", "--data.path", "houses.csv")
    assert reads == ["houses.csv"] * 2
    assert (run.folder / "report.html").read_text() == own_page
    show(page, run.folder / "report_houses.csv.html")
    assert "fitted on" in page.inner_text("#warning") and "from 800 training rows" in page.inner_text("#headline")
    assert "held-out" not in page.inner_text("body")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        (customers(2500).sample(300, random_state=0), "These are the rows that the model was fitted on"),
        (pd.concat([customers(2500)[:40], customers(260, seed=1)]), "at least 40 of these 300 rows"),
    ],
)
def test_training_rows_are_never_called_held_out(rows, said, churn, tmp_path):
    with pytest.warns(NystromWarning, match=said):
        text = churn.report(rows.assign(customer="other"), tmp_path / "r.html").read_text()
    assert said in text and "held-out" not in text
    assert f"own estimate is accuracy {churn.estimate.value:.2%}" in text


def test_training_rows_are_known_by_their_embeddings(tmp_path):
    x = torch.randn(300, 40, generator=torch.Generator().manual_seed(0)).numpy()
    labels = x[:, :2].argmax(1)
    np.savez(tmp_path / "x.npz", x_train=x[:100], y_train=labels[:100])
    model = nystrom.fit(tmp_path / "x.npz", val_fraction=0, **LINEAR)
    assert model.schema.kind == "features"
    with pytest.warns(NystromWarning, match="at least 30 of these 230 rows"):
        model.report((x[70:], labels[70:]), tmp_path / "r.html")


def test_rows_that_repeat_by_chance_are_not_training_rows(tmp_path):
    old, new = (customers(400, seed)[["calls", "plan", "churned"]] for seed in (0, 1))
    model = nystrom.fit(old, "churned", **LINEAR)
    assert 'id="warning"' not in model.report(new, tmp_path / "r.html").read_text()
    with pytest.warns(NystromWarning, match="fitted on"):
        model.report(old, tmp_path / "r.html")


def test_a_run_gets_its_report_and_a_wrong_label_its_picture(cli, page):
    write_images("photos")
    shutil.move("photos/train/red/0.png", "photos/train/blue/red.png")
    fitted = cli("fit", "--data.path", "photos", "--config", "backbone/none", *quickly("head/nystrom", assess=True))
    assert cli("test", "--ckpt_path", "latest")["metrics"]["test/recall/green"] == 1
    run = Store().find_run(fitted["run_id"])
    show(page, shutil.copy(run.folder / "report.html", "alone.html"))
    picture = page.locator("#suspects img").first
    assert (picture.get_attribute("alt"), picture.evaluate("image => image.naturalWidth")) == ("train/blue/red.png", 96)

    assert run.tags["mlflow.note.content"].startswith("accuracy ")
    assert {"chosen/penalty", "chosen/gamma", "estimate/accuracy"} <= run.metrics.keys()
    assert run.client.get_run(run.id).inputs.dataset_inputs[0].dataset.name == "photos"
