"""The features that a head sees of a table."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

from nystrom.backbones import Identity
from nystrom.core.checkpoints import KEY
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.inference import Predictor, export, fold_network
from nystrom.kernels import Chi2
from nystrom.landmarks import Given
from nystrom.model.network import Network, restore_network
from nystrom.solvers import Ridge
from tests.data.checks import read_frame
from tests.samples import fit_network

ROWS = 400


def normal(seed=0, count=ROWS):
    return np.random.default_rng(seed).normal(size=count)


def fitted(frame, head=None, y=None):
    y = torch.arange(len(frame)) % 2 if y is None else torch.as_tensor(np.array(y))
    dataset = read_frame(frame, y)
    network = Network(Identity(), head or LinearHead(solver=Ridge()), dataset.schema)
    fit_network(network, Examples.of(dataset.splits["train"].rows, y))
    return network


def features(network, frame):
    return network.embed(network.preprocess(frame)).numpy()


def of_column(values, later=None):
    network = fitted(pd.DataFrame({"a": values}))
    return features(network, pd.DataFrame({"a": values if later is None else later}))


def standardised(values):
    return (values - values.mean()) / values.std()


@pytest.fixture(scope="module")
def mixed():
    frame = pd.DataFrame({"a": normal(), "city": np.resize(["Bern", "Oslo", "Rome"], ROWS), "fee": 3.0})
    gappy = np.where(normal(2) > 1, np.nan, 500 - np.exp(2 * normal(3)).clip(max=499))
    return frame.assign(price=np.exp(2 * normal(1)), gappy=gappy)


def test_clean_columns_are_standardised_and_binary_ones_keep_their_size():
    frame = pd.DataFrame({"a": 50 + 7 * normal(), "b": np.resize([1, 2, 3, 9], ROWS), "c": 1.0 * (normal(1) > 1)})
    expected = np.c_[standardised(frame.a.to_numpy()), standardised(frame.b.to_numpy()), frame.c - frame.c.mean()]
    np.testing.assert_allclose(features(fitted(frame), frame), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("clean", "outlier", "count"),
    [
        (normal(), np.nan, 20),
        (normal(), 999999, 1),
        (normal(), -9999, 12),
        (normal(), -9999, 120),
        (normal(), [1e6, -1e6, 5e4], 3),
        (np.resize([1.0, 2, 3, 4, 5], ROWS), 99, 40),
        (50_000 + 9000 * normal(), -999, 40),
        (np.exp(2 * normal()), -9999, 40),
    ],
)
def test_gaps_and_outliers_become_the_median_and_a_flag(clean, outlier, count):
    gap = np.arange(ROWS) < count
    found = of_column(np.r_[np.resize(outlier, count), clean[count:]])
    median = np.quantile(clean[count:], 0.5, method="lower")
    np.testing.assert_allclose(found[:, 0], of_column(np.where(gap, median, clean))[:, 0], atol=1e-5)
    np.testing.assert_allclose(found[:, 1], gap - gap.mean(), atol=1e-6)


def test_later_values_pass_linearly_unless_they_are_outliers():
    values = np.linspace(0, 1, 401)
    found = of_column(values, [3, -2, 999999, np.nan])[:, 0] * values.std() + 0.5
    np.testing.assert_allclose(found, [3, -2, 0.5, 0.5], atol=1e-5)
    assert np.ptp(of_column(values * 90_000, [-9999, np.nan])) == 0


def test_a_heavy_tail_is_compressed_in_order():
    values = np.sort(np.exp(2 * normal()))
    found = of_column(values)
    assert found.shape[1] == 1
    assert (np.diff(found[:, 0]) >= 0).all()
    assert found.max() < 6 < standardised(values).max()
    assert np.corrcoef(found[:300, 0], values[:300])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("amounts", [np.exp(8 + normal(count=30)), 2000 + normal(count=380)])
def test_neither_zeros_nor_the_amounts_among_them_are_outliers(amounts):
    found = of_column(np.r_[np.zeros(ROWS - len(amounts)), amounts])
    assert found.shape[1] == 1
    assert found[0, 0] < found[-len(amounts) :, 0].min()


def test_constants_and_running_numbers_keep_their_place_but_have_no_say():
    frame = pd.DataFrame({"fee": 100, "ticket": 5000 + np.arange(ROWS), "a": normal()})
    network, later = fitted(frame), frame.assign(fee=120, ticket=frame.ticket + 1000)
    np.testing.assert_allclose(network.preprocess(later), later, rtol=1e-6)
    assert torch.equal(network(network.preprocess(later)), network(network.preprocess(frame[["a"]])))


def test_a_rare_value_outside_the_sample_is_seen(monkeypatch):
    monkeypatch.setattr("nystrom.backbones.columns.stage.SAMPLED_ROWS", 20)
    frame = pd.DataFrame({"rare": np.r_[500, np.zeros(ROWS - 1)], "a": np.r_[normal(count=ROWS - 1), np.nan]})
    network = fitted(frame)
    assert network.column_ids.tolist() == [0, 1, 1]
    assert features(network, frame)[0, 0] == pytest.approx(np.sqrt(ROWS - 1))


def test_categories_are_one_hot_and_the_head_learns_each_features_column(mixed):
    class Spy(LinearHead):
        def create(self, data):
            self.column_ids = data.column_ids
            return super().create(data)

    network = fitted(mixed, Spy(solver=Ridge()))
    assert network.head.column_ids.tolist() == [0, 2, 3, 4, 4, 1, 1, 1]
    one_hot = pd.get_dummies(mixed.city).to_numpy(float)
    np.testing.assert_allclose(features(network, mixed)[:, 5:], one_hot - one_hot.mean(0), atol=1e-6)
    np.testing.assert_allclose(features(network, mixed.assign(city="Graz"))[0, 5:], -one_hot.mean(0), atol=1e-6)


def test_chi2_sees_nothing_negative(mixed):
    frame = mixed.assign(a=mixed.a.abs())
    assert features(fitted(frame, LinearHead(Nystrom(Chi2(), n_landmarks=8), Ridge())), frame).min() == 0


def test_given_landmarks_are_rows_of_the_input_tensor(mixed):
    points = read_frame(mixed).schema.preprocess(mixed[:5])
    network = fitted(mixed, LinearHead(Nystrom(landmarks=Given(points.tolist())), Ridge()))
    torch.testing.assert_close(network.head.features.points, network.embed(points))


@pytest.mark.parametrize("names", [["a"], ["a", "price"], ["a", "city", "fee", "price", "gappy"]])
def test_every_form_of_the_model_agrees(mixed, names):
    network = fitted(mixed[names], LinearHead(Nystrom(n_landmarks=3), Ridge(1e-2)), mixed.a)
    clean = network.preprocess(mixed)
    odd = clean.clone()
    odd[3], odd[4], odd[5], odd[6] = 1e9, torch.nan, -1, 0.5
    torch.save(network.state_dict(), stream := io.BytesIO())
    state = {f"network.{key}": value for key, value in torch.load(io.BytesIO(stream.getvalue())).items()}
    restored = restore_network({KEY: network.description(), "state_dict": state})
    for x in (clean, odd, clean[:0]):
        expected = network(x).detach()
        for found in (restored(x), fold_network(network)(x), Predictor.of_network(network).scores(x.numpy())):
            torch.testing.assert_close(torch.as_tensor(found), expected, atol=1e-3, rtol=0)


def test_onnx_has_the_stage(mixed, tmp_path, operator_table):
    onnxruntime = pytest.importorskip("onnxruntime")
    network = fitted(mixed, LinearHead(Nystrom(n_landmarks=8), Ridge(1e-2)), mixed.a)
    x = network.preprocess(mixed.assign(a=mixed.a.mask(mixed.a > 1, -9999), city=mixed.city.replace("Oslo", "Graz")))
    found = onnxruntime.InferenceSession(export(network, tmp_path / "m.onnx")).run(None, {"input": x.numpy()})[0]
    np.testing.assert_allclose(found, network(x).detach(), atol=1e-3)
