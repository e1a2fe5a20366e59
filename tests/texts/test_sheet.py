"""The labelling sheet, in a browser."""

from pathlib import Path

import pytest

from nystrom.data import read_dataset
from nystrom.data.reading.label_file import LabelFile
from tests.data.checks import refused
from tests.samples import read_csv
from tests.texts.test_loop import save_sheet

QUICK = ["--config", "head/prototypes", "--model.assess", "false"]


@pytest.fixture
def sheet(cli, page):
    """Opens the sheet of a round on 40 rows, of which the first have the data's own labels."""

    def open_sheet(*flags, count=6, own=()):
        labels = [*own, *[""] * 40]
        Path("pool.csv").write_text("x,label\n" + "".join(f"{x**1.5},{labels[x]}\n" for x in range(40)))
        cli("suggest", "--data.path", "pool.csv", "--count", count, *flags)
        page.goto(Path("next.html").absolute().as_uri())
        return [row["id"] for row in read_csv("next.csv")]

    return open_sheet


def field(page, name):
    return page.locator(f'article[data-id="{name}"] input')


def hint(page):
    return page.locator("article:focus-within .hint").inner_text()


def classes(page):
    items = page.locator("#classes li").all()
    return {each.locator(".name").inner_text(): int(each.locator(".count").inner_text()) for each in items}


def saved_dataset(page):
    save_sheet(page)
    return read_dataset("pool.csv", label_file=LabelFile.read("labels.csv"))


def test_a_second_round_shows_the_first_and_takes_corrections(sheet, page, cli):
    first = sheet(count=4)
    page.keyboard.type("cat\ndog\ncat\ndog\n")
    save_sheet(page)
    cli("fit", "--data.path", "pool.csv", "--data.labels", "labels.csv", *QUICK)
    page.evaluate("localStorage.clear()")
    assert not set(first) & set(sheet("--ckpt_path", "latest"))
    assert "4 earlier" in page.inner_text("#count") and page.locator("#earlier table").count() == 4
    field(page, first[0]).fill("dog")
    page.keyboard.press("Enter")
    assert save_sheet(page) == dict(zip(first, ["dog", "dog", "cat", "dog"], strict=True))


def test_labels_outlast_a_new_sheet_but_not_a_correction_in_the_file(sheet, page):
    first = sheet(count=4)
    page.keyboard.type("cat\ndog\nbird\n")
    sheet(count=9)
    assert save_sheet(page) == dict(zip(first, ["cat", "dog", "bird"], strict=False))
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("bird", "fish"))
    sheet("--data.labels", "labels.csv")
    assert save_sheet(page)[first[2]] == "fish"


def test_two_tabs_keep_each_others_labels(sheet, page):
    ids, other = sheet(), page.context.new_page()
    other.goto(page.url)
    field(other, ids[1]).fill("dog")
    other.keyboard.press("Enter")
    page.wait_for_selector(".done")
    other.close()
    field(page, ids[0]).fill("cat")
    page.keyboard.press("Enter")
    page.reload()
    assert save_sheet(page) == {ids[0]: "cat", ids[1]: "dog"}


def test_a_typo_can_be_retyped_and_a_class_renamed_or_merged(sheet, page):
    ids = sheet()
    page.keyboard.type("lionn\nLEopard\ntigr\ntigr\npuma\n")
    for name, text in zip(ids, ["lion", "leopard"], strict=False):
        field(page, name).fill(text)
        page.keyboard.press("Enter")
    for before, after in (("tigr", "tiger"), ("puma", "lion")):
        page.locator("#classes li", has_text=before).get_by_text("Rename").click()
        page.keyboard.type(after + "\n")
    assert classes(page) == {"tiger": 2, "lion": 2, "leopard": 1}
    assert save_sheet(page) == dict(zip(ids, ["lion", "leopard", "tiger", "tiger", "lion"], strict=False))


def test_the_sheet_says_what_enter_will_do(sheet, page):
    ids = sheet()
    page.keyboard.type("caterpillar")
    assert hint(page) == "Enter adds the new class caterpillar."
    page.keyboard.type("\ncat")
    assert hint(page) == "Enter: caterpillar. Shift+Enter adds the new class cat."
    page.keyboard.press("Shift+Enter")
    assert page.locator("#classes kbd").all_inner_texts() == ["1", "2"]
    page.keyboard.type("1\nCAT\n")
    page.locator("#classes .name").last.click()
    assert save_sheet(page) == dict(zip(ids, ["caterpillar", "cat", "caterpillar", "cat", "cat"], strict=False))


def test_a_half_typed_name_becomes_no_class(sheet, page):
    ids = sheet(own=["card_arrival", "card_linking"])
    page.keyboard.type("card\n")
    assert "card_arrival, card_linking" in hint(page) and page.locator(".done").count() == 0
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.keyboard.type("pin")
    assert save_sheet(page) == {ids[0]: "card_linking"} and "1 typed but not entered" in page.inner_text("#warning")
    page.reload()
    assert field(page, ids[1]).input_value() == "pin" and classes(page) == {"card_arrival": 1, "card_linking": 2}


def test_a_cleared_field_is_none_of_these_and_is_not_asked_again(sheet, page):
    ids = sheet(own=["a", "b"])
    guess = field(page, ids[0]).get_attribute("placeholder")
    page.keyboard.type("\nx")
    page.keyboard.press("Backspace")
    assert hint(page) == "Enter: none of these. Esc brings back the guess."
    page.keyboard.press("Enter")
    assert save_sheet(page) == {ids[0]: guess, ids[1]: ""}
    page.evaluate("localStorage.clear()")
    assert ids[1] not in sheet("--data.labels", "labels.csv", own=["a", "b"], count=36)
    assert save_sheet(page) == {ids[0]: guess, ids[1]: ""}


def test_two_labels_on_every_row_are_several_labels(sheet, page):
    sheet()
    page.keyboard.type("card | urgent\nloan | urg\ncard|later\nloan|later\n")
    schema = saved_dataset(page).schema
    assert (schema.task, schema.classes) == ("multilabel", ["card", "later", "loan", "urgent"])


def test_commas_in_names_join_nothing(sheet, page):
    sheet()
    page.keyboard.type("red\nblue\nblue, red\n")
    schema = saved_dataset(page).schema
    assert (schema.task, schema.classes) == ("classification", ["blue", "blue, red", "red"])


def test_a_file_without_labels_is_named(sheet, page):
    sheet()
    page.click("#save")
    assert "nothing to save" in page.inner_text("#warning")
    Path("labels.csv").write_text("id,label\n")
    with refused("labels.csv gives no row a label"):
        read_dataset("pool.csv", label_file=LabelFile.read("labels.csv"))


def edit_file(**changes):
    """Change or, with None, delete rows of the saved file."""
    labels = {row["id"]: row["label"] for row in read_csv("labels.csv")} | changes
    Path("labels.csv").write_text("id,label\n" + "".join(f"{name},{each}\n" for name, each in labels.items() if each))


def test_edits_and_deletions_in_the_file_win_also_in_an_older_tab(sheet, page):
    ids = sheet()
    page.keyboard.type("cat\ndog\ncat\ndog\ncat\ndog\n")
    field(page, ids[0]).fill("dog")
    page.keyboard.press("Enter")
    saved = save_sheet(page)
    older = page.context.new_page()
    older.goto(page.url)
    added = next(name for name in map(str, range(40)) if name not in ids)
    edit_file(**{ids[0]: "cat", ids[1]: None, added: "bird"})
    sheet("--data.labels", "labels.csv")
    del saved[ids[1]]
    assert save_sheet(page) == save_sheet(older) == saved | {ids[0]: "cat", added: "bird"}


def test_a_stale_file_undoes_nothing(sheet, page):
    ids = sheet()
    page.keyboard.type("cat\ndog\n")
    save_sheet(page)
    stale = Path("labels.csv").read_bytes()
    field(page, ids[1]).fill("cow")
    page.keyboard.type("\ncat\ndog\ncat\n")
    saved = save_sheet(page)
    Path("labels.csv").write_bytes(stale)
    sheet("--data.labels", "labels.csv")
    assert save_sheet(page) == saved and saved[ids[1]] == "cow"


def test_unsaved_labels_stay_on_their_rows_when_a_file_is_added(cli, page):
    Path("data").mkdir()
    Path("data/train.csv").write_text("x,label\n" + "".join(f"{x**1.5},\n" for x in range(20)))
    cli("suggest", "--data.path", "data", "--count", 2)
    page.goto(Path("next.html").absolute().as_uri())
    page.keyboard.type("cat\ndog\n")
    before = save_sheet(page)
    Path("data/unlabeled.csv").write_text("x\n" + "".join(f"{x + 0.5}\n" for x in range(20)))
    cli("suggest", "--data.path", "data", "--count", 2)
    page.reload()
    assert save_sheet(page) == {f"train:{name}": label for name, label in before.items()}


def test_slips_make_no_class_and_change_no_label(sheet, page):
    ids = sheet(count=3)
    page.keyboard.type("play music\nmusic\n8\n")
    assert "No class has the key 8" in hint(page)
    page.keyboard.press("Escape")
    page.keyboard.type("dog\n")
    page.locator("#classes .name").first.click()
    assert save_sheet(page) == dict(zip(ids, ["play music", "play music", "dog"], strict=True))


def test_a_merged_name_can_be_a_class_again_and_two_labels_one(sheet, page):
    ids = sheet(count=3)
    page.keyboard.type("cat\ndog\n")
    page.locator("#classes li", has_text="cat").locator(".rename").click()
    page.keyboard.type("dog\n")
    field(page, ids[2]).fill("cat|dog")
    page.keyboard.press("Enter")
    assert saved_dataset(page).schema.task == "multilabel" and page.evaluate("renamed('cat')") == "cat"
    sheet("--data.labels", "labels.csv")
    field(page, ids[2]).fill("cat")
    page.keyboard.press("Enter")
    assert saved_dataset(page).schema.task == "classification"
