"""Checkpoints and estimators of format 2 give all their answers as before. Never change ``format2/answers.tar.xz``."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io

import nystrom

MODELS = ["table", "compact", "projected", "leaves", "dates", "later", "labels", "targets", "text", "mixed", "images"]
#: Each estimator's module. Users name it to skops as trusted, so it cannot change.
ESTIMATORS = {
    "TableClassifier": "tables",
    "TableRegressor": "tables",
    "NystromClassifier": "supervised",
    "NystromRegressor": "supervised",
    "FastNystromClassifier": "supervised",
    "FewShotClassifier": "few_shot",
    "NystromFeatures": "features",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    with tarfile.open(Path(__file__).with_name("format2") / "answers.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def answers(folder, name):
    model = nystrom.load(folder / f"{name}.ckpt")
    inputs = folder / ("images/test" if name == "images" else "new.csv")
    found = model.predict(inputs, probabilities=bool(model.classes), coverage=0.8, novelty=True, explain=2)
    return found.to_csv(index=False)


def estimator_answers(folder, estimator):
    rows = pd.read_csv(folder / "new.csv")[estimator.feature_names_in_]
    methods = [name for name in ("predict", "predict_proba", "transform") if hasattr(estimator, name)]
    return pd.concat(
        [pd.DataFrame(getattr(estimator, name)(rows)).add_prefix(name) for name in methods], axis=1
    ).to_csv()


def numbers(column):
    """A regression's cell holds one number, or those of several targets."""
    return column.astype(str).str.strip("[]").str.split(r",? ", expand=True).astype(float)


def assert_as_stored(text, path):
    found, stored = pd.read_csv(io.StringIO(text)), pd.read_csv(path)
    assert list(found) == list(stored)
    for name in stored:
        # Novelty is a rank among few rows, which rounding can move by one.
        tolerance = 0.03 if name == "novelty" else 1e-4
        if name in ("prediction", "lower", "upper") and "lower" in stored:
            np.testing.assert_allclose(numbers(found[name]), numbers(stored[name]), rtol=1e-3, atol=tolerance)
        else:
            pd.testing.assert_series_equal(found[name], stored[name], rtol=1e-3, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_checkpoint_gives_every_answer_as_before(folder, name):
    assert_as_stored(answers(folder, name), folder / f"{name}.csv")


def test_far_rows_are_seen_beside_a_text(folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.warns(nystrom.NystromWarning, match="Far outside the training range: 10 of 10 rows, in 'size'"):
        nystrom.load(folder / "mixed.ckpt").predict(pd.read_csv(folder / "new.csv").assign(size=1e4))


@pytest.mark.parametrize("name", [*ESTIMATORS, "own_kernel"])
def test_a_pickled_estimator_answers_as_before(folder, name):
    estimator = pickle.loads((folder / f"{name}.pickle").read_bytes())
    assert_as_stored(estimator_answers(folder, estimator), folder / f"{name}.csv")


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_skops_estimator_answers_as_before(folder, name):
    trusted = [f"nystrom.estimators.{ESTIMATORS[name]}.{name}"]
    estimator = skops.io.load(folder / f"{name}.skops", trusted=trusted)
    assert_as_stored(estimator_answers(folder, estimator), folder / f"{name}.csv")
