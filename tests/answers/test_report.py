import shutil
from pathlib import Path

from nystrom.tracking.store import Store
from tests.samples import customers, quickly, write_images


def show(page, path="report.html"):
    page.goto(Path(path).absolute().as_uri())
    assert page.locator("b").count() == 0
    return page.locator("h3").all_inner_texts()


def test_reports_on_tables(cli, page, churn, prices):
    new = customers(300, seed=1)
    new.to_csv("new.csv", index=False)
    cli("report", "--ckpt_path", churn.save("churn.ckpt"), "--data.path", "new.csv")
    assert {"Confusion", "ROC", "Precision and recall", "Thresholds", "Reliability", "calls", "plan"} <= set(show(page))
    assert f"accuracy {(churn.predict(new).prediction == new.churned).mean():.2%}" in page.inner_text("#headline")
    assert page.locator("#importances td").first.inner_text() == "calls"
    assert "<b>" in page.locator("#effects text").all_text_contents()
    wrong = new.customer[churn.predict(new).prediction != new.churned]
    assert set(page.locator("#errors td:first-child").all_inner_texts()) <= set(wrong)

    cli("report", "--ckpt_path", prices.save("prices.ckpt"))
    assert {"Residuals", "True against predicted", "size"} <= set(show(page))
    assert "from 800 held-out rows" in page.inner_text("#headline")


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
