"""Bytes give the text that was saved, or an error, and never other text."""

import pickle
from itertools import product

import pytest

from nystrom.core.text import decode_text
from tests.data.checks import refused, said

WESTERN = [
    "",
    "a: é",
    "é,y\n",
    "a: “x”\n",
    "a,y\n1,µm²\n2,b\n",
    "BMI,y\n1,€5\n\x1a",
    "x,y\n" + "1.5,b\n" * 2000 + "2,Ñ\n",
]
OTHER = ["a: 東京", "город;вес\n" + "Омск;10,25\n" * 30]


UNMARKED = ["utf-8", "utf-16-le", "utf-16-be"]
MARKED = [*UNMARKED, "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize(("encoding", "mark"), [*product(UNMARKED, [""]), *product(MARKED, ["\ufeff"])])
def test_unicode(encoding, mark, notices):
    for text in WESTERN + OTHER:
        assert decode_text((mark + text).encode(encoding), "a.txt") == text
    assert not notices


def test_windows_1252(notices):
    for text in WESTERN:
        assert decode_text(text.encode("cp1252"), "a.txt") == text
    assert said(notices, "a.txt", "Windows-1252")


UNREADABLE = {
    "truncated-le": "\ufeffa,y\n1,b\n".encode("utf-16-le")[:-1],
    "lone-surrogate-be": "\ufeffa,y\n1,\ud800\n".encode("utf-16-be", "surrogatepass"),
    "unmarked-cyrillic": "город,вес\nМосква,1\n".encode("utf-16-le"),
    "shift-jis": "a,y\n1,東京、大阪\n".encode("shift-jis"),
    "pickle": pickle.dumps("a" * 1000),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_anything_else_is_refused(name):
    with refused("a.txt is not a text file.*Save it as UTF-8"):
        decode_text(UNREADABLE[name], "a.txt")
