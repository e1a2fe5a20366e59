import shutil
from pathlib import Path

import pandas as pd
import pytest

import nystrom
from nystrom.backbones import Text
from nystrom.data import read_dataset
from nystrom.data.reading.label_file import LabelFile
from nystrom.data.reading.roles import Roles
from tests.data.checks import labels, refused
from tests.samples import read_csv, write_images
from tests.texts.conftest import sentences


def save_sheet(page):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(download.value.suggested_filename)
    return {row["id"]: row["label"] for row in read_csv("labels.csv")}


def test_a_whole_round_in_a_browser(cli, page, text, capsys):
    rows, names = sentences(45), {"food": "food", "sport": '<b>"x", y</b>', "money": "=1+1"}
    (rows.text + " </script><b>").to_frame().to_csv("pool.csv", index=False)
    truth, data = rows.label.map(names).rename(str), ["--data.path", "pool.csv", *text]
    cli("suggest", *data, "--count", 9)
    page.goto(Path("next.html").absolute().as_uri())
    first = [row["id"] for row in read_csv("next.csv")]
    assert page.locator("blockquote").first.inner_text() == rows.text[int(first[0])] + " </script><b>"
    for place, name in enumerate(first):
        if place == 4:
            page.reload()
        page.keyboard.type(truth[name] + "\n")
    assert page.locator("b").count() == 0
    assert save_sheet(page) == truth[first].replace("=1+1", "'=1+1").to_dict()

    capsys.readouterr()
    assert cli("fit", *data, "--data.labels", "labels.csv", "--model.assess", "false")["metrics"]["train/samples"] == 9
    assert "Encoding" not in capsys.readouterr().err
    cli("suggest", "--ckpt_path", "latest", "--count", 3)
    page.goto(Path("next.html").absolute().as_uri())
    second, guess = (
        [row["id"] for row in read_csv("next.csv")],
        page.locator("article input").first.get_attribute("placeholder"),
    )
    page.keyboard.press("Enter")
    save_sheet(page)
    assert guess in names.values() and not set(first) & set(second)
    assert LabelFile.read("labels.csv").labels == {**truth[first], second[0]: guess}


def test_only_new_images_are_encoded(cli, capsys):
    write_images("photos", unlabeled=3)
    flags = ["--data.path", "photos", "--config", "backbone/lenet", "--model.backbone.trainable", "false"]
    flags += ["--config", "head/prototypes", "--model.assess", "false"]
    cli("fit", *flags)
    shutil.move("photos/unlabeled/red0.png", "photos/train/red/moved.png")
    shutil.move("photos/test/red/0.png", "photos/train/red/added.png")
    Path("labels.csv").write_text("id;label\r\nunlabeled\\blue1.png;blue\r\n")
    capsys.readouterr()
    assert cli("fit", *flags, "--data.labels", "labels.csv")["metrics"]["train/samples"] == 27
    assert [line for line in capsys.readouterr().err.splitlines() if "Encoding" in line] == [
        "Encoding 1 new of 27 items."
    ]


def test_ids_are_those_of_suggest_in_both_splits(tmp_path):
    pd.DataFrame({"x": [0.5, 1.5, 2.7], "label": ["a", "b", ""]}).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame({"x": [3.5, 4.5]}).to_csv(tmp_path / "unlabeled.csv", index=False)
    dataset = read_dataset(tmp_path, label_file=LabelFile("file", {"1": "c", "train:2": "a", "train:0": "b"}))
    found = dict(zip(dataset.splits["train"].rows.ids, labels(dataset), strict=True))
    assert found == {"1": "c", "train:0": "b", "train:1": "b", "train:2": "a"}
    assert dataset.splits["unlabeled"].rows.ids == ["0"]
    with refused("1 id that no training or unlabelled row has: '3'"):
        read_dataset(tmp_path, label_file=LabelFile("file", {"3": "a"}))


@pytest.mark.parametrize(
    ("content", "message"), [("id,label\n1,a\n1,b\n", "earlier row"), ("a,b\n1,x\n", "lacks the column")]
)
def test_a_label_file_that_is_unclear_is_refused(tmp_path, content, message):
    (tmp_path / "labels.csv").write_text(content)
    with refused(message):
        LabelFile.read(str(tmp_path / "labels.csv"))


def test_the_labels_of_a_fit_stay_with_its_data(cli):
    for name in ("a.csv", "b.csv"):
        pd.DataFrame({"x": [row**1.5 for row in range(8)]}).to_csv(name, index=False)
    Path("labels.csv").write_text("id,label\n0,a\n1,a\n6,b\n7,b\n")
    cli(
        "fit", "--data.path", "a.csv", "--data.labels", "labels.csv", "-c", "head/prototypes", "--model.assess", "false"
    )
    cli("suggest", "--ckpt_path", "latest", "--data.path", "b.csv", "--count", 8)
    assert len(read_csv("next.csv")) == 8


def labelled(table, label, **settings):
    Path("rows.csv").write_text(table)
    Path("labels.csv").write_text(f'id,label\n0,"{label}"\n')
    return read_dataset("rows.csv", label_file=LabelFile.read("labels.csv"), **settings)


@pytest.mark.parametrize(
    ("table", "target"),
    [
        ("x,label\n.1,\n.5,a;b\n.7,a\n2,b;c\n3,b\n", None),
        ("x,c,b,a\n.1,,,\n.5,0,1,1\n.7,0,0,1\n2,1,1,0\n3,0,1,0\n", "c,b,a"),
    ],
)
def test_the_sheets_labels_join_those_of_the_data(project, table, target):
    dataset = labelled(table, "a|c", target=target)
    assert dataset.schema.classes == ["a", "b", "c"]
    assert (dataset.splits["train"].targets[:3] > 0).tolist() == [[1, 0, 1], [1, 1, 0], [1, 0, 0]]
    if target:
        assert read_dataset("rows.csv", schema=dataset.schema).splits["train"].targets[0].tolist() == [1, 1, -1]


def test_a_label_file_keeps_decimal_commas(project):
    dataset = labelled("x;y\n0,5;\n" + "".join(f"{x * x},5;{x},{x}\n" for x in range(1, 10)), "81,3")
    assert dataset.splits["train"].targets[:2, 0].tolist() == pytest.approx([81.3, 1.1])


def test_an_id_of_several_rows_is_refused(project):
    with refused("1 id that several rows share: '0'"):
        labelled("key,x,label\n0,.1,\n0,.5,\n1,.7,a\n2,2,b\n", "a", roles=Roles(id="key"))


def test_ids_keep_their_split_when_all_of_one_is_labelled(tmp_path):
    pd.DataFrame({"x": [0.5, 1.5, 2.7], "label": ["a", "b", ""]}).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame({"x": [3.5]}).to_csv(tmp_path / "unlabeled.csv", index=False)
    assert read_dataset(tmp_path, label_file=LabelFile("file", {"0": "a"})).splits["unlabeled"].rows.ids == ["train:2"]


def test_row_numbers_from_before_a_second_file_are_refused(tmp_path):
    for name in ("train", "unlabeled"):
        pd.DataFrame({"x": [0.5, 1.5, 2.7]}).to_csv(tmp_path / f"{name}.csv", index=False)
    with refused("file names rows by number.*'train:0' or as 'unlabeled:0'"):
        read_dataset(tmp_path, label_file=LabelFile("file", {"0": "a", "1": "b"}))
    dataset = read_dataset(tmp_path, label_file=LabelFile("file", {"unlabeled:0": "a", "train:1": "b"}))
    assert dict(zip(dataset.splits["train"].rows.ids, labels(dataset), strict=True)) == {"0": "a", "train:1": "b"}


def test_texts_of_unknown_tokens_get_a_warning(encoder):
    rows, settings = sentences(12), {"config": "head/prototypes", "assess": False}
    model = nystrom.fit(rows, backbone=Text(str(encoder)), **settings)
    with pytest.warns(UserWarning, match="about 50% are mostly unknown tokens.*multilingual"):
        model.predict(["โทรศัพท์ดีมาก card", "bank loan"])
