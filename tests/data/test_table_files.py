"""Tables as people save them give the values of the clean one, or a message that names the cause."""

import bz2
import gzip
import io
import lzma

import openpyxl
import pandas as pd
import pytest

from nystrom.core.messages import NystromWarning
from nystrom.data import read_dataset
from tests.data.checks import everything, inputs, labels, read_inputs, refused, said

CLEAN = "size,city,count,label\n1.5,Zürich,1200,cat\n-2.25,New York,7,dog\n0.5,Zürich,30,cat\n"
VALUES = [[1.5, 1, 1200], [-2.25, 0, 7], [0.5, 1, 30]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def frame():
    return pd.read_csv(io.StringIO(CLEAN))


def each_cell(pattern, separator=","):
    return "".join(separator.join(map(pattern.format, line.split(","))) + "\n" for line in CLEAN.splitlines())


SAVED = {
    "clean.csv": CLEAN,
    "semicolons.CSV": CLEAN.replace(",", ";"),
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "bars.TXT": CLEAN.replace(",", "|"),
    "no-extension": CLEAN,
    "decimal-commas.csv": GERMAN,
    "thousands-points.csv": GERMAN.replace("1200", "1.200"),
    "thousands-spaces.csv": GERMAN.replace("1200", "1\u00a0200"),
    "thousands-commas.csv": CLEAN.replace("1200", '"1,200"'),
    "quoted-decimal-commas.csv": each_cell('"{}"').replace(".", ","),
    "typographic-minus.csv": CLEAN.replace("-", "−"),
    "brackets.csv": CLEAN.replace("-2.25", "(2.25)"),
    "trailing-minus.csv": CLEAN.replace("-2.25", "2.25-"),
    "exponent.csv": CLEAN.replace("1200", "+1.2E+03"),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "utf-16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16-unmarked.csv": CLEAN.encode("utf-16-be"),
    "windows.csv": CLEAN.encode("cp1252"),
    "decomposed.csv": CLEAN.replace("ü", "u\u0308", 1),
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.csv": CLEAN.strip(),
    "title.csv": f"Animals, by city\n\n{CLEAN}",
    "padded-title.csv": f"Animals,,,\nExported,2024,,\n,,,\n{CLEAN}",
    "two-row-header.csv": f"Body,,Other,\n{CLEAN}",
    "full-two-row-header.csv": f"Body,Place,Other,Outcome\n{CLEAN}",
    "sep-line.csv": f"sep=;\n{GERMAN}",
    "empty-rows.csv": CLEAN.replace("cat\n", "cat\n\n  \n,,,\n"),
    "trailing-separator.csv": CLEAN.replace("\n", ",\n"),
    "trailing-on-rows.csv": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "trailing-on-header.csv": f"{HEADER},\n{BODY}",
    "pandas-index.csv": frame().to_csv(),
    "pandas-index-twice.csv": pd.read_csv(io.StringIO(frame().to_csv())).to_csv(),
    "header-case.csv": f" Size ,CITY,Count , LABEL\n{BODY}",
    "spaces.csv": each_cell(" {} "),
    "spaces-and-quotes.csv": each_cell('"{}"', ", "),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.CSV.BZ2": bz2.compress(CLEAN.encode()),
    "packed.tsv.xz": lzma.compress(CLEAN.replace(",", "\t").encode()),
    "gzip-unnamed.csv": gzip.compress(CLEAN.encode("utf-16")),
    "bzip2-misnamed.csv.gz": bz2.compress(CLEAN.encode()),
    "xz-misnamed.csv.bz2": lzma.compress(CLEAN.encode()),
    "not-packed.csv.gz": CLEAN,
    "two-members.csv.gz": gzip.compress(f"{HEADER}\n".encode()) + gzip.compress(BODY.encode()) + bytes(8),
    "plain.parquet": frame().to_parquet(),
    "indexed.parquet": frame().set_axis([5, 9, 2]).astype({"city": "category"}).to_parquet(),
    "named-index.parquet": frame().set_axis(pd.Index([5, 9, 2], name="sample")).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_table_reads_as_the_clean_one(write, name):
    path = write(name, SAVED[name])
    dataset = read_dataset(path)
    assert inputs(dataset) == VALUES
    assert labels(dataset) == ["cat", "dog", "cat"]
    assert list(dataset.splits["train"].rows.ids) == (["0", "4", "5"] if name == "empty-rows.csv" else ["0", "1", "2"])
    assert everything(read_inputs(path, read_dataset(write("clean.csv", CLEAN)).schema)).tolist() == VALUES


def test_a_workbook(tmp_path, notices):
    book = openpyxl.Workbook()
    for row in (
        ["Animals"],
        [],
        ["size", "weight", "label"],
        [1.125, "2,5", "007"],
        [],
        [2, "3,5", -1],
        [3, None, "NA"],
    ):
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(tmp_path / "book.XLSX")
    with pytest.warns(NystromWarning, match="2 sheets"):
        dataset = read_dataset(tmp_path / "book.XLSX")
    assert str(inputs(dataset)) == "[[1.125, 2.5], [2.0, 3.5], [3.0, nan]]"
    assert labels(dataset) == ["007", "-1", "NA"]
    assert said(notices, "2 sheets")


def test_an_error_in_a_workbook_is_not_an_empty_cell(tmp_path):
    book = openpyxl.Workbook()
    for row in (["size", "label"], [1, "cat"], ["#DIV/0!", "dog"], [3, "cat"]):
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    with refused("row 3.*'#DIV/0!' among numbers"):
        read_dataset(tmp_path / "book.xlsx")


def test_cells_may_hold_separators_and_line_breaks(write):
    dataset = read_dataset(write("t.csv", 'a,label\n1,"x, y"\n2,"two\nlines"\n3,"5"" disk"\n'))
    assert labels(dataset) == ["x, y", "two lines", '5" disk']


def test_a_row_of_data_is_never_taken_for_the_header(write):
    path = write("t.csv", "a,,b\n1,y,2\n3,n,4\n")
    assert inputs(read_dataset(path, labels_optional=True), "unlabeled") == [[1, 2], [3, 4]]


def test_points_that_might_mark_thousands_are_pointed_out(write, notices):
    assert inputs(read_dataset(write("t.csv", "a;y\n1.250;x\n17;z\n"))) == [[1.25], [17]]
    assert said(notices, "decimal points")


def test_a_very_wide_table(write):
    names = [f"a{place:01000}" for place in range(140)]
    text = "\n".join(",".join([*cells, label]) for cells, label in ((names, "y"), ("1" * 140, "a"), ("2" * 140, "b")))
    assert inputs(read_dataset(write("t.csv", text))) == [[1] * 140, [2] * 140]


BROKEN = {
    "empty.csv": ("", "is empty"),
    "header-only.csv": (HEADER, "has no rows"),
    "no-header.csv": ("1,2,0\n3,4,1\n", "has no header"),
    "no-target.csv": (CLEAN.replace("label", "kind"), "'kind'.*--data.target"),
    "twice.csv": (CLEAN.replace("count", "size"), "2 columns called 'size'"),
    "short-row.csv": (f"Title\n{CLEAN}\n1,Bern\n", "row 7, has 2 cells, not 4"),
    "long-row.csv": (CLEAN + "1,5,Bern,3,cat\n", "row 5, has 5 cells, not 4"),
    "open-quote.csv": (CLEAN.replace("dog", '"dog'), "row 3, opens a quotation mark"),
    "ambiguous.csv": ('a,label\n"1,234",x\n17,y\n', "row 2.*'1,234'.*decimals or thousands"),
    "stray-word.csv": (CLEAN.replace("cat\n", "cat\n \n\n", 1).replace(",7,", ",seven,"), "row 5.*'count' has 'seven'"),
    "currency.csv": ("price,label\n$5,x\n€7.50,y\n", r"row 2.*'\$5'.*same currency"),
    "infinite.csv": (CLEAN.replace(",7,", ",inf,"), "row 3.*not a finite"),
    "too-large.csv": (CLEAN.replace(",7,", ",1e39,"), "row 3.*not a finite"),
    "one-class.csv": (CLEAN.replace("dog", "cat"), "only one class, 'cat'"),
    "only-labels.csv": ("label\ncat\ndog\n", "no input columns"),
    "mixed-encodings.csv": (CLEAN.encode() + "1,Köln,2,cat\n".encode("cp1252"), "line 5.*UTF-8"),
    "truncated.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "Cannot read"),
    "corrupt.csv.gz": (gzip.compress(CLEAN.encode())[:10] + b"\xff" * 40, "Cannot read"),
    "truncated.csv.xz": (lzma.compress(CLEAN.encode())[:-12], "Cannot read"),
    "binary.csv": (bytes(range(256)), "not a text file"),
    "damaged.parquet": (frame().to_parquet()[:-20], "as Parquet"),
    "lists.parquet": (pd.DataFrame({"a": [[1], [2]], "y": [0, 1]}).to_parquet(), "column 'a' holds list"),
    "damaged.xlsx": (CLEAN, "as a workbook"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_table_is_refused_with_the_cause(write, name):
    content, message = BROKEN[name]
    with refused(message):
        read_dataset(write(name, content))


def test_a_file_that_unpacks_beyond_memory_is_refused(write, monkeypatch):
    monkeypatch.setattr("nystrom.core.memory.memory_limit", lambda: 2**26)
    with refused("needs about"):
        read_dataset(write("t.csv.gz", gzip.compress(b"0" * 2**24, 1) * 64))
