import json
import pickle
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from sklearn.base import clone

import nystrom
from nystrom.estimators import NystromClassifier, NystromFeatures, NystromRegressor
from nystrom.kernels import DistanceKernel, Laplacian
from tests.data.checks import refused
from tests.samples import customers, rings, write_images

pytestmark = pytest.mark.usefixtures("operator_table")


class Euclidean(DistanceKernel):
    def distances(self, x, z):
        return torch.cdist(x, z)


def test_a_raw_file_takes_named_columns_and_gives_every_answer(churn, tmp_path):
    session, rows = onnxruntime.InferenceSession(churn.export(tmp_path / "m.onnx", raw=True)), customers(50, seed=1)
    rows.loc[:2, "plan"], rows.loc[3, "size"] = ["GOLD", "", "unseen"], np.nan
    assert [each.name for each in session.get_inputs()] == ["calls", "plan", "size", "noise"]
    assert [each.name for each in session.get_outputs()] == ["scores", "set", "novelty"]
    inputs = {
        name: rows[name].to_numpy(object if name == "plan" else np.float32)
        for name in ("calls", "plan", "size", "noise")
    }
    scores, sets, novelty = session.run(None, inputs)
    wanted = churn.predict(rows, probabilities=True, coverage=0.9, novelty=True)
    np.testing.assert_allclose(torch.tensor(scores).softmax(1)[:, 1], wanted["probability:yes"], atol=1e-3)
    np.testing.assert_allclose(novelty, wanted.novelty, atol=0.01)
    assert ["|".join(np.array(churn.classes)[row]) for row in sets] == wanted["set"].tolist()


def test_a_program_gives_bounds_only_when_asked(prices, tmp_path):
    rows = customers(20, seed=1)
    x, wanted = prices.preprocess(rows), prices.predict(rows, coverage=0.8)
    assert torch.export.load(prices.export(tmp_path / "m.pt2")).module()(x).shape == (20, 1)
    found = torch.export.load(prices.export(tmp_path / "m.pt2", coverage=0.8)).module()(x)
    np.testing.assert_allclose(torch.cat(found, 1), wanted[["prediction", "lower", "upper"]], rtol=1e-3)


def test_the_manual_goes_from_a_jpeg_to_a_class(project):
    model = nystrom.fit(write_images("photos"), config=["backbone/none", "head/prototypes"], assess=False)
    model.export("model.onnx")
    Image.open("photos/test/green/0.png").resize((40, 30)).save("photo.jpg")
    manual = (Path(__file__).parents[2] / "docs" / "export.md").read_text()
    [code] = [block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "photo.jpg" in block]
    exec(code, found := {})
    assert found["name"] == "green"
    np.testing.assert_array_equal(found["batch"], model.preprocess(["photo.jpg"]))


def test_estimators_take_a_kernel_object():
    x, y = (values.numpy() for values in rings(200))
    by_name, by_object = (
        NystromClassifier(32, kernel="laplacian", gamma=0.5),
        NystromClassifier(32, kernel=Laplacian(0.5)),
    )
    first, second = (clone(each).set_params(random_state=0).fit(x, y).predict_proba(x) for each in (by_name, by_object))
    np.testing.assert_allclose(first, second)
    own = NystromClassifier(32, kernel=Euclidean(), random_state=0).fit(x, y)
    assert pickle.loads(pickle.dumps(own)).score(x, y) == own.score(x, y) > 0.85
    features = NystromFeatures(Laplacian(0.5), n_components=200).fit_transform(x)
    np.testing.assert_allclose(features @ features.T, np.exp(-0.5 * np.abs(x - x[:, None]).sum(2)), atol=1e-2)
    with refused("Give it to Laplacian"):
        by_object.set_params(gamma=2.0).fit(x, y)


def test_an_estimator_exports(tmp_path):
    x = rings(200)[0].numpy()
    model = NystromRegressor(16, random_state=0).fit(x.astype(np.float64), x[:, 0] * x[:, 1])
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx"))
    np.testing.assert_allclose(session.run(None, {"input": x})[0][:, 0], model.predict(x), rtol=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["outputs"]) == ["scores"]
