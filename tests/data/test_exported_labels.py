"""Labels and tables as other tools export them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from nystrom.data import read_dataset, read_unseen
from nystrom.data.formats.output import write_table
from nystrom.data.reading.assembly import read_unseen_in_parts
from tests.data.checks import everything, inputs, labels, refused, said

X = [0.3, 0.1, 0.7, 0.2, 0.9, 0.4]
SETS = [["red"], ["blue", "red"], ["green, dark"], ["blue", "green, dark"], [], None]
BITS = [[0, 0, 1], [1, 0, 1], [0, 1, 0], [1, 1, 0], [0, 0, 0]]
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
}


@pytest.fixture
def read(tmp_path):
    def read(cells, form="frame", **options):
        if form == "pair":
            return read_dataset((np.array(X)[: len(cells), None], cells), **options)
        frame = pd.DataFrame({"x": X[: len(cells)], "label": pd.Series(cells, dtype=object)})
        if form == "frame":
            return read_dataset(frame, **options)
        WRITERS[form](frame, tmp_path / f"rows.{form}")
        return read_dataset(tmp_path / f"rows.{form}", **options)

    return read


def bits(dataset):
    assert dataset.schema.task == "multilabel"
    return (dataset.splits["train"].targets > 0).int().tolist()


each_form = pytest.mark.parametrize("form", ["frame", "pair", *WRITERS])


@each_form
def test_lists_are_several_labels(read, form):
    dataset = read(SETS, form)
    assert (dataset.schema.classes, bits(dataset)) == (["blue", "green, dark", "red"], BITS)
    assert bits(read([[7], [3, 7], [5], [3, 5], []], form)) == BITS


@each_form
def test_vectors_are_several_labels_or_classes_or_numbers(read, form):
    assert bits(read([*BITS, None], form)) == BITS
    assert labels(read([[0, 1, 0], [1, 0, 0], None, [0, 0, 1]], form)) == [1, 0, 2]
    assert read([[0.5, 2.0], [1.5, -1.0], [4.0, 0.25]], form).splits["train"].targets[1].tolist() == [1.5, -1]


SPELLINGS = {
    "JSON": json.dumps,
    "tuple": lambda items: str(tuple(items)),
    "set": lambda items: str(set(items)),
    "NumPy": lambda items: str(np.array(items)),
    "NumPy scalars": lambda items: str(list(np.array(items))),
    "choices": lambda items: items[0] if len(items) == 1 else json.dumps({"choices": items}),
    "stored choices": lambda items: items[0] if len(items) == 1 else {"choices": items},
    "stored lists among words": lambda items: items[0] if len(items) == 1 else items,
    "taxonomy": lambda items: json.dumps([{"taxonomy": [[item] for item in items]}]),
    "regions": lambda items: [{"start": 0, "text": "a", "labels": [item]} for item in items],
    "marks": lambda items: {name: name in items for name in ("red", "blue", "green, dark")},
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize("form", ["frame", "csv", "jsonl"])
def test_every_spelling_of_a_list_is_read_alike(read, spell, form):
    assert bits(read(list(map(spell, SETS[:5])), form)) == BITS


@pytest.mark.parametrize("spell", [np.array, np.float32, np.bool_, lambda row: ",".join(map(str, row))])
def test_every_spelling_of_a_vector_is_read_alike(read, spell):
    assert bits(read([spell(row) for row in BITS], "csv")) == BITS


def test_lists_of_one_are_plain_labels(read):
    assert labels(read([["a"], ["b"], {"choices": ["a"]}], "csv")) == ["a", "b", "a"]
    ratings = read([json.dumps([{"rating": stars}]) for stars in (1.5, 2.5, 4)], "csv", task="regression")
    assert ratings.splits["train"].targets.flatten().tolist() == [1.5, 2.5, 4]


@pytest.mark.parametrize("cells", [["[0, 10]", "[10, 20]"], ["[0, 1]", "(1, 2]"], ["[deleted]", "kept"]])
def test_brackets_alone_make_no_list(read, cells):
    assert labels(read(cells)) == cells


def test_an_older_model_keeps_the_classes_that_it_took_from_such_cells(read):
    cells = ["[0, 1]", "[1, 0]"]
    schema = replace(read(["a", "b"]).schema, classes=cells)
    assert labels(read(cells, schema=schema)) == cells


def test_label_studios_full_export(write):
    def annotation(names):
        return {"result": [{"from_name": "colour", "type": "choices", "value": {"choices": names}}]}

    tasks = [
        {"id": 1, "data": {"x": x}, "annotations": [] if names is None else [annotation(names)]}
        for x, names in zip(X, SETS, strict=True)
    ]
    dataset = read_dataset(write("export.json", json.dumps(tasks)), target="colour")
    assert (bits(dataset), len(dataset.splits["unlabeled"].rows)) == (BITS, 1)


@pytest.mark.parametrize("odd", ["Kept", "kept."])
def test_labels_that_look_alike_are_pointed_out(read, notices, odd):
    read(["kept", "kept", odd, "lost"])
    assert said(notices, repr(odd), "look alike")


@pytest.mark.parametrize(("name", "amount", "expected"), [("Total", 9, True), ("", 465, True), ("north", 31, False)])
def test_a_closing_total_is_pointed_out(notices, name, amount, expected):
    read_dataset(pd.DataFrame({"region": ["north", "south"] * 15 + [name], "y": [*range(1, 31), amount]}))
    assert said(notices, "row 30 looks like a row of totals") == expected


ANSWERS = [f"{['Yes', 'No'][row % 2]},{row % 7},{['Town', 'City', 'Farm'][row % 3]},{row % 4}" for row in range(30)]
SURVEYS = {
    "SurveyMonkey": ["Response,Open-Ended Response,Response,Response"],
    "Qualtrics": ["Do you run?,Start Date,Where?,Pets?", ",".join(f'"{{""ImportId"":""QID{n}""}}"' for n in range(4))],
    "questions": ["Do you run?,How far?,Where?,Pets?"],
}


@pytest.mark.parametrize("extra", SURVEYS.values(), ids=SURVEYS)
def test_a_surveys_further_headers_are_no_rows(write, tmp_path, notices, monkeypatch, extra):
    expected = read_dataset(write("plain.csv", "\n".join(["Q1,Q2,Q3,Q4", *ANSWERS])), target="Q1")
    assert not said(notices, "header row")
    path = write("survey.csv", "\n".join(["Q1,Q2,Q3,Q4", *extra, *ANSWERS]))
    frame = pd.read_csv(path)
    frame.to_excel(tmp_path / "survey.xlsx", index=False)
    for source in (path, tmp_path / "survey.xlsx", frame, (frame.drop(columns="Q1"), frame.Q1)):
        found = read_dataset(source, target="Q1")
        assert (inputs(found), labels(found)) == (inputs(expected), labels(expected))
    assert said(notices, "more header row")

    monkeypatch.setattr("nystrom.data.formats.discovery.PART_BYTES", 350)
    parts = [rows for rows, _ in read_unseen_in_parts(path, expected.schema)]
    assert [name for rows in parts for name in rows.ids] == list(map(str, range(30)))
    assert everything(read_unseen(frame, expected.schema)[0])[len(extra) :].tolist() == inputs(expected)


def test_the_parts_of_a_question_get_names(write):
    lines = [
        "Respondent ID,Runs?,Pets,,,,",
        ",Response,Cat,Dog,Fish,Bird,Ant",
        "1,Yes,Cat,,Fish,,",
        "2,No,,Dog,,Bird,Ant",
    ]
    schema = read_dataset(write("survey.csv", "\n".join(lines)), target="Runs?").schema
    assert (schema.classes, schema.input_names[-2:]) == (["No", "Yes"], ["Pets - Bird", "Pets - Ant"])


def test_response_may_be_a_class(write):
    assert labels(read_dataset(write("trial.csv", "arm,label\nA,Response\nB,None seen\nA,None seen")))[0] == "Response"


@pytest.mark.parametrize("remark", ["", "seen"])
def test_excels_short_rows_are_padded_in_place(write, notices, remark):
    rows = [f"{row % 7},{'ab'[row % 2]}" for row in range(60)]
    whole = [f"{cells},{'' if 15 <= row < 31 else remark}" for row, cells in enumerate(rows)]
    expected = read_dataset(write("whole.csv", "\n".join(["x,label,remark", *whole])))
    found = read_dataset(write("short.csv", "\n".join(["x,label,remark", *whole[:15], *rows[15:31], *whole[31:]])))
    assert (inputs(found), labels(found)) == (inputs(expected), labels(expected))
    assert said(notices, "16 rows with fewer cells") == bool(remark)


def test_a_row_that_has_lost_a_cell_is_refused(write):
    with refused("row 3, has 2 cells, not 3"):
        read_dataset(write("rows.csv", "x,z,label\n1,2,a\n3,b\n5,6,b\n"))
    with refused("row 4, has 2 cells, not 3"):
        read_dataset(write("rows.csv", 'x,label,remark\n1,a,\n2,b,\n3,"a\n4,b,\n'))


def test_a_sheet_says_that_it_cuts_a_long_cell(tmp_path, notices):
    write_table(tmp_path / "out.xlsx", {"note": [" a", "b" * 40_000]})
    assert said(notices, "'note' has 1 cell cut at 32,767")
    assert load_workbook(tmp_path / "out.xlsx").active["A2"].value == " a"


@pytest.mark.parametrize("brackets", ["[]", "{}"])
def test_lists_may_lack_their_quotes(read, brackets):
    cells = [brackets[0] + items + brackets[1] for items in ("c", "a, c", "b", "a,b", "")]
    assert bits(read(cells, "csv")) == BITS


def test_pairs_of_measurements_are_two_targets():
    rows = pd.DataFrame({"x": np.arange(30) / 2, "y": [f"[{400 + row}, {900 - row}]" for row in range(30)]})
    assert read_dataset(rows).splits["train"].targets[1].tolist() == [401, 899]


def test_a_first_row_of_rare_categories_is_no_header():
    rows = pd.DataFrame({name: ["rare"] + ["p", "q"] * 15 for name in ("a", "b", "label")})
    assert labels(read_dataset(rows))[0] == "rare"


def test_a_lone_short_row_is_refused_even_beside_an_empty_column(write):
    with refused("row 3, has 3 cells, not 4"):
        read_dataset(write("rows.csv", "a,b,y,note\n1,2,3,\n1.5,33.3,2\n4,5,6,\n"))


def test_label_studios_notes_on_the_labelling_are_no_inputs():
    rows = pd.DataFrame({"x": X, "annotation_id": 3, "annotator": 1, "lead_time": np.arange(len(X)) / 3})
    assert read_dataset(rows.assign(label=np.resize(["a", "b"], len(X)))).schema.input_names == ["x"]
