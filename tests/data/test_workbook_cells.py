import zipfile

import openpyxl
import pytest

from nystrom.data.formats.workbook import read_workbook
from tests.data.checks import refused


def workbook(path, cell, replacing=("", "")):
    """Write a sheet with ``cell`` at B3, and an empty cell with a style at B4."""
    book = openpyxl.Workbook()
    for row in (["size", "note"], [1, "a"], [2, cell], [3]):
        book.active.append(row)
    book.active["B4"].number_format = "0.00"
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text.replace(*replacing))
    return path


def notes(path):
    return read_workbook(path, []).texts(1)


def test_a_formula_without_a_saved_value_is_named(tmp_path):
    with refused("Cell B3 of .* has a formula but no saved value"):
        read_workbook(workbook(tmp_path / "rows.xlsx", "=A3*2"), [])


@pytest.mark.parametrize(("kind", "value"), [("n", "4"), ("str", "")])
def test_a_formula_gives_its_saved_value_even_if_empty(tmp_path, kind, value):
    saved = ('<c r="B3"><f>A3*2</f>', f'<c r="B3" t="{kind}"><f>A3*2</f><v>{value}</v>')
    assert notes(workbook(tmp_path / "rows.xlsx", "=A3*2", saved)) == ["a", value, ""]


@pytest.mark.parametrize(("stored", "text"), [("one_x000D_\ntwo", "one\r\ntwo"), ("tile_x1024_y2", "tile_x1024_y2")])
def test_escaped_line_breaks_are_restored(tmp_path, stored, text):
    assert notes(workbook(tmp_path / "rows.xlsx", stored))[1] == text
