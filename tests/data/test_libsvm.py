import bz2
import io
import lzma

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from nystrom.data import read_dataset
from tests.data.checks import everything, inputs, labels, read_inputs, refused, said


@pytest.mark.parametrize("name", ["a.libsvm", "a.txt", "a9a", "a.t"])
def test_comments_signs_and_rows_of_zeros(write, name):
    dataset = read_dataset(write(name, "\ufeff# made by hand\r\n+1 1:0.5 3:2 # first\r\n\r\n-1\r\n1 qid:4 2:-1e1 \r\n"))
    assert dataset.schema.kind == "table"
    assert inputs(dataset) == [[0.5, 0, 2], [0, 0, 0], [0, -10, 0]]
    assert labels(dataset) == ["+1", "-1", "+1"]


def test_width_and_base_are_decided_once_for_all_splits(write, tmp_path):
    write("train.libsvm", "a 1:1\nb 2:2\n")
    write("test.libsvm", "a 0:5 3:7\n")
    dataset = read_dataset(tmp_path)
    assert inputs(dataset) == [[0, 1, 0, 0], [0, 0, 2, 0]]
    assert inputs(dataset, "test") == [[5, 0, 0, 7]]
    assert everything(read_inputs(write("new", "1:9\n"), dataset.schema)).tolist() == [[0, 9, 0, 0]]


def test_later_files_keep_the_width_and_base(write, notices):
    schema = read_dataset(write("a.svm", "1 1:1\n2 2:2\n")).schema
    assert inputs(read_dataset(write("b.svm", "1 2:3 9:1\n"), schema=schema)) == [[0, 3]]
    assert said(notices, "1 value beyond index 2")
    with refused("uses index 0"):
        read_inputs(write("c.svm", "1 0:1\n"), schema)


@pytest.mark.parametrize(("ending", "pack"), [("bz2", bz2.compress), ("xz", lzma.compress)])
def test_a_file_like_webspam(write, ending, pack):
    random = np.random.default_rng(0)
    x = (random.random((20, 254)) * (random.random((20, 254)) < 0.3)).astype(np.float32)
    x[-1, -1] = 1
    stream = io.BytesIO()
    dump_svmlight_file(x, [1, -1] * 10, stream, zero_based=False)
    text = (b"\n" + stream.getvalue()).replace(b"\n1 ", b"\n+1 ")
    dataset = read_dataset(write(f"webspam_wc_normalized_unigram.svm.{ending}", pack(text)))
    assert inputs(dataset) == x.tolist()
    assert labels(dataset) == ["+1", "-1"] * 10


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2:1 1:1", "index 1 after 2"),
        ("1 1:x", "'1:x'"),
        ("1 1:0,5", "'1:0,5'"),
        ("1 1:1 2", "'2'"),
        ("1 1:nan", "NaN"),
        ("1 -3:1", "outside the limit"),
        ("1 2000000000:1", "outside the limit"),
        ("1 99999999999999999999:1", "outside the limit"),
        ("1,2 1:1", "one label a line"),
    ],
)
def test_a_bad_line_is_named(write, line, message):
    with refused(f"line 4.*{message}"):
        read_dataset(write("a.txt", f"# comment\n0 1:1\n1 2:1\n{line}\n"))


def test_a_dense_size_beyond_memory_is_refused(write, monkeypatch):
    monkeypatch.setattr("nystrom.core.memory.memory_limit", lambda: 2**30)
    with refused("1,000 × 1,000,000 numbers, needs about 3.7 GiB"):
        read_dataset(write("a.svm", "0 1:1\n1 1000000:1\n" * 500))
