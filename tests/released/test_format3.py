"""What format 3 stored opens whole and answers as before. Never change or remove the files in ``format3/``."""

import io
import tarfile

import pandas as pd
import pytest

import nystrom
from tests.released.make_format3 import OUTPUT, question


@pytest.mark.parametrize("name", ["classes", "trend", "counts", "mixed"])
def test_a_checkpoint_answers_as_before(tmp_path, name):
    with tarfile.open(OUTPUT) as archive:
        archive.extractall(tmp_path, filter="data")
    model, stored = nystrom.load(tmp_path / f"{name}.ckpt"), pd.read_csv(tmp_path / f"{name}.csv")
    found = pd.read_csv(io.StringIO(model.predict(tmp_path / "new.csv", **question(name)).to_csv(index=False)))
    # Contributions are estimates, whose sampled rows may change with rounding.
    estimated = list(stored.filter(regex="baseline|contribution"))
    pd.testing.assert_frame_equal(found.drop(columns=estimated), stored.drop(columns=estimated), rtol=1e-3, atol=1e-4)
    assert (found[estimated] - stored[estimated]).abs().sum().sum() < 0.2 * stored[estimated].abs().sum().sum()
    assert not model.drift(tmp_path / "new.csv").empty
