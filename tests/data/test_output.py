import pytest

from nystrom.data import write_csv
from tests.data.checks import refused


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", " =1", "-"])
def test_formulas_are_neutralised(tmp_path, text):
    write_csv(tmp_path / "out.csv", [text], [[text]])
    assert (tmp_path / "out.csv").read_text() == f"'{text}\n" * 2


def test_numbers_and_plain_text_are_left_alone(tmp_path):
    write_csv(tmp_path / "out.csv", ["a"], [["-1", "+1", -0.5, "-1e-3", "007", "é=1", None, "a,b"]])
    assert (tmp_path / "out.csv").read_bytes() == 'a\n-1,+1,-0.5,-1e-3,007,é=1,,"a,b"\n'.encode()


def test_a_failure_leaves_the_old_file(write, tmp_path):
    def rows():
        yield [1]
        raise OSError(28, "No space left on device")

    path = write("out.csv", "old")
    with refused("No space left"):
        write_csv(path, ["a"], rows())
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
