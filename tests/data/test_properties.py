"""Whatever is written is read back, and whatever is damaged is read or refused: never a crash."""

import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from nystrom.core.errors import InputError
from nystrom.data import read_dataset, write_csv
from nystrom.splitting.stratified import hold_out
from tests.data.checks import everything, inputs, labels

quick = settings(
    max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
matrices = arrays(
    np.float32,
    st.tuples(st.integers(2, 6), st.integers(1, 4)),
    elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
)
words = st.text("abé7,;\"'=|#", min_size=1, max_size=5)


@quick
@given(
    x=matrices,
    classes=st.lists(words, min_size=2, max_size=2, unique=True),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_tables_round_trip(write, x, classes, dialect, encoding, newline):
    y = [classes[row % 2] for row in range(len(x))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=dialect[0], lineterminator=newline)
    writer.writerow([*range(x.shape[1]), "label"])
    for row, label in zip(x.tolist(), y, strict=True):
        writer.writerow([*(f"{value:.9e}".replace(".", dialect[1]) for value in row), label])
    dataset = read_dataset(write("t.csv", text.getvalue().encode(encoding)), task="classification")
    assert (inputs(dataset), labels(dataset)) == (x.tolist(), y)


@quick
@given(x=matrices, base=st.integers(0, 1))
def test_libsvm_round_trips(write, x, base):
    pairs = [" ".join(f"{place}:{value!r}" for place, value in enumerate(row, base)) for row in x.tolist()]
    text = "".join(f"{row % 2} {line}\n" for row, line in enumerate(pairs))
    assert inputs(read_dataset(write("a.txt", text))) == x.tolist()


@quick
@given(x=matrices, dtype=st.sampled_from(["<f4", ">f4", "f8"]))
def test_arrays_round_trip(write, x, dtype):
    assert inputs(read_dataset(write("a.npz", {"x": x.astype(dtype), "y": np.arange(len(x)) % 2}))) == x.tolist()


@quick
@given(pixels=arrays(np.uint8, st.tuples(st.integers(1, 5), st.integers(1, 5), st.just(3))))
def test_images_round_trip(write, pixels):
    rows = read_dataset(write("a.png", Image.fromarray(pixels)), labels_optional=True).splits["unlabeled"].rows
    assert torch.equal(everything(rows)[0], torch.tensor(pixels).permute(2, 0, 1) / 255)


def saved(save):
    stream = io.BytesIO()
    save(stream)
    return stream.getvalue()


FRAME = pd.DataFrame({"a": [1.5, 2, 3], "b": ["x", "y, z", "x"], "label": [0, 1, 0]})
WHOLE = {
    "t.csv": saved(FRAME.to_csv),
    "t.parquet": saved(FRAME.to_parquet),
    "t.xlsx": saved(FRAME.to_excel),
    "a.svm": b"+1 1:0.5 3:2\n-1 2:1 # note\n",
    "a.npz": saved(lambda stream: np.savez(stream, x=np.eye(2), y=[0, 1])),
    "a.png": saved(lambda stream: Image.new("RGB", (3, 3)).save(stream, "PNG")),
}


@pytest.mark.parametrize("name", WHOLE)
@quick
@given(place=st.floats(0, 1), cut=st.integers(0, 4), patch=st.binary(max_size=4))
def test_damage_never_crashes(write, name, place, cut, patch):
    start = int(place * len(WHOLE[name]))
    path = write(name, WHOLE[name][:start] + patch + WHOLE[name][start + cut :])
    with suppress(InputError):
        for split in read_dataset(path, labels_optional=True).splits.values():
            assert everything(split.rows).isfinite().all()


@quick
@given(
    classes=st.lists(st.integers(0, 4), min_size=1, max_size=40), fraction=st.floats(0, 0.99), seed=st.integers(0, 9)
)
def test_holding_out_divides_the_rows_and_keeps_every_class(classes, fraction, seed):
    kept, held = (part.tolist() for part in hold_out(torch.tensor(classes), fraction, seed))
    assert (kept, held, sorted(kept + held)) == (sorted(kept), sorted(held), list(range(len(classes))))
    assert {classes[row] for row in kept} == set(classes)


@quick
@given(cells=st.lists(st.text('a=@\r\n\t", ', max_size=4), min_size=2, max_size=4))
def test_written_cells_stay_whole_and_inert(tmp_path, cells):
    write_csv(tmp_path / "out.csv", ["a"], [cells])
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        _, row = csv.reader(file)
    assert [cell.removeprefix("'") for cell in row] == cells
    assert not any(cell.lstrip().startswith(("=", "@")) for cell in row)
