"""What format 4 stored opens whole and answers as before. Never change or remove the files in ``format4/``."""

import io
import tarfile

import pandas as pd
import pytest

import nystrom
from tests.released.make_format4 import OUTPUT


@pytest.mark.parametrize("name", ["weighted", "named"])
def test_a_checkpoint_answers_as_before(tmp_path, name):
    with tarfile.open(OUTPUT) as archive:
        archive.extractall(tmp_path, filter="data")
    model = nystrom.load(tmp_path / f"{name}.ckpt")
    found = pd.read_csv(io.StringIO(model.predict(tmp_path / "new.csv", probabilities=True).to_csv(index=False)))
    pd.testing.assert_frame_equal(found, pd.read_csv(tmp_path / f"{name}.csv"), rtol=1e-3, atol=1e-4)
    assert model.evidence.from_names_alone == (name == "named") == (model.evidence.row_weights is None)
