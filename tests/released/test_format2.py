"""What format 2 stored opens whole and answers as before. Never change or remove the files in ``format2/``."""

import io
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import nystrom


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with tarfile.open(Path(__file__).with_name("format2") / "models.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["table", "leaves", "compact", "projected", "guessed", "mixed"])
def test_a_checkpoint_answers_as_before(models, name):
    found = nystrom.load(models / f"{name}.ckpt").predict(models / "new.csv", coverage=0.8, novelty=True, explain=2)
    found, stored = pd.read_csv(io.StringIO(found.to_csv(index=False))), pd.read_csv(models / f"{name}.csv")
    pd.testing.assert_frame_equal(found.drop(columns="novelty"), stored.drop(columns="novelty"), rtol=1e-3)
    assert found.novelty.tolist() == pytest.approx(stored.novelty.tolist(), abs=0.02)
