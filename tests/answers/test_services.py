"""Dates in raw ONNX files, and MLflow's server."""

import json
import warnings
from contextlib import chdir

import mlflow
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import nystrom
from nystrom.data import as_table
from nystrom.data.tables.dates import DateColumn
from nystrom.data.tables.durations import DurationColumn
from nystrom.inference.onnx_nodes import Nodes, Value
from nystrom.inference.onnx_times import date_fields, duration_fields
from tests.samples import customers

CYCLES = ["year", "month", "week", "day"]
RANDOM_TIMES = np.random.default_rng(0).integers(-2e9, 4e9, 500).astype("datetime64[s]").astype(str).tolist()


def in_onnx(column, cells):
    nodes, helper = Nodes(), onnx.helper
    fields = (date_fields if isinstance(column, DateColumn) else duration_fields)(Value(nodes, "x"), column)
    outputs = [helper.make_tensor_value_info(each.name, onnx.TensorProto.FLOAT, ["n"]) for each in fields]
    graph = helper.make_graph(nodes.made, "", [helper.make_tensor_value_info("x", 8, ["n"])], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return np.column_stack(
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.array(cells, "O")})
    )


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        (DateColumn("x", 1.7e9, CYCLES), [*RANDOM_TIMES, "2024-02-29", "2100-03-01 8:05", "1900-12-31 23:59:59.5", ""]),
        (DateColumn("x", 1.7e9, CYCLES, zone=3600.0), ["2023-12-31T23:30Z", "2024-03-01 00:10:00+05:30", "2024-01-05"]),
        (DateColumn("x", 0.0, CYCLES, zone=-18000.0), ["2024-01-01T01:00:00-01:00", "2024-01-01T01:00:00", "NA"]),
        (DurationColumn("x", of_day=True), ["8:30", "23:59:59.25", "00:00", ""]),
        (DurationColumn("x"), ["100:00:00", "-0:30:00", "2 days 01:00:00", "-1 days +23:00:00", "1 day, 2:00:00"]),
        (DurationColumn("x", minutes_first=True), ["45:10", "3:05.25", "1:02:03"]),
    ],
)
def test_onnx_reads_times_as_python_does(column, cells):
    wanted = column.encode(as_table(np.array(cells, "O")[:, None]), 0).values.reshape(len(cells), -1)
    np.testing.assert_allclose(in_onnx(column, cells), wanted, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("cell", ["01/02/2024", "2023-02-29", "2024-01-31 8:00 pm", "2024-01-31T08:00Z"])
def test_onnx_fails_on_a_date_that_it_could_misread(cell):
    with pytest.raises(Exception, match="Write the dates in 'x' as 2024-01-31"):
        in_onnx(DateColumn("x", 0.0, [], zone="Europe/Paris"), ["2024-01-01", cell])


def orders(count, seed):
    rows, random = customers(count, seed)[["plan", "size", "price"]], np.random.default_rng(seed)
    rows["day"] = (np.datetime64("2022-01-01") + random.integers(0, 700, count)).astype(str)
    rows["at"] = [f"{hour}:30" for hour in random.integers(0, 24, count)]
    return rows.assign(price=rows.price + 100 * (pd.to_datetime(rows.day).dt.weekday > 4))


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("tracked")):
        model = nystrom.fit(orders(600, 0), "price", preset="fast", val_fraction=0.3, track=True)
    with warnings.catch_warnings(action="ignore"), pytest.MonkeyPatch.context() as patch:
        # MLflow would import the package from the model's own copy.
        patch.setattr(mlflow.pyfunc, "_add_code_from_conf_to_system_path", lambda *arguments, **options: None)
        return model, mlflow.pyfunc.load_model(str(next(folder.rglob("MLmodel")).parent))


def test_a_raw_file_takes_dates_and_gives_quantiles(tracked, tmp_path):
    model, rows = tracked[0], orders(30, 1)
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx", raw=True, quantiles=[0.1, 0.9]))
    inputs = {
        name: rows[name].to_numpy(np.float32 if name == "size" else object) for name in rows.drop(columns="price")
    }
    names = ["lower", "upper", "quantile:0.1", "quantile:0.9"]
    wanted = model.predict(rows, coverage=0.9, quantiles=[0.1, 0.9])[["prediction", *names]]
    np.testing.assert_allclose(np.hstack(session.run(["scores", *names], inputs)), wanted, rtol=1e-3)


def ask(served, body, kind="application/json"):
    data = body if isinstance(body, str) else json.dumps(body)
    return pd.DataFrame(
        json.loads(invocations(data, kind, served, served.metadata.get_input_schema()).response)["predictions"]
    )


def test_the_server_takes_every_payload(tracked):
    (model, served), rows = tracked, orders(3, 1).drop(columns="price").astype(object)
    rows.loc[1, "size"] = None
    assert served.metadata.get_input_schema().input_names() == list(rows)
    bodies = [
        {"dataframe_records": rows.to_dict("records")},
        {"dataframe_split": rows.to_dict("split")},
        {"inputs": rows.to_dict("list")},
        {"inputs": rows.fillna("").astype(str).to_dict("list")},
        {"inputs": rows.to_dict("records")},
        {"instances": rows.to_dict("records")},
    ]
    with warnings.catch_warnings(action="ignore"):
        wanted = model.predict(rows).prediction.tolist()
        for found in [*(ask(served, body) for body in bodies), ask(served, rows.to_csv(index=False), "text/csv")]:
            assert list(found) == ["prediction"] and found.prediction.tolist() == pytest.approx(wanted, rel=1e-4)
    assert ask(served, {"inputs": dict(rows.iloc[0])}).prediction.tolist() == pytest.approx(wanted[:1], rel=1e-4)


def test_the_server_gives_bounds_on_request_and_our_errors(tracked):
    (model, served), rows = tracked, orders(3, 1)
    params = {"coverage": 0.8, "quantiles": [0.5]}
    found = ask(served, {"inputs": rows.to_dict("list"), "params": params})
    np.testing.assert_allclose(found, model.predict(rows, **params)[list(found)], rtol=1e-4)
    assert list(found) == ["prediction", "lower", "upper", "quantile:0.5"]
    for inputs, message in (
        (rows.drop(columns="day").to_dict("list"), "lacks 1 column of the training table: 'day'"),
        (rows.assign(size="large").to_dict("list"), "column 'size' has 'large', not a number"),
        ([[1, 2, 3, 4]], "names none of the model's columns"),
    ):
        with pytest.raises(MlflowException, match=message) as caught:
            ask(served, {"inputs": inputs})
        assert caught.value.get_http_status_code() == 400
