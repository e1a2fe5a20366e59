"""The manual's recipe for raw ONNX inputs, and the simplest request to a text model's server."""

import json
import re
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
from mlflow.pyfunc.scoring_server import invocations

import nystrom
from nystrom.backbones import Text
from tests.texts.conftest import sentences, write_encoder


def recipe(page, word):
    manual = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    [code] = [block for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if word in block]
    return code


def test_the_raw_recipe_reads_a_file_as_predict_does(project, operator_table):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "member": random.choice([True, False], 120),
            "cover": random.choice(["None", "Basic", "Full", ""], 120),
            "size": random.normal(size=120).round(2).astype(str),
        }
    )
    rows.loc[:1, "size"] = ["", "NA"]
    rare = random.random(120) < np.where(rows.member, 0.4, 0.02)
    labels = rows.assign(bare=(rows.cover == "None").astype(int), rare=rare.astype(int))
    labels.to_csv("train.csv", index=False)
    rows.to_csv("new.csv", index=False)
    model = nystrom.fit("train.csv", ["bare", "rare"], task="multilabel", config="head/linear")
    model.export("model.onnx", raw=True, coverage=0, novelty=False)

    exec(recipe("export.md", "new.csv") + recipe("reference/export.md", "thresholds"), found := {})
    wanted = model.predict("new.csv", probabilities=True)
    np.testing.assert_allclose(found["probabilities"], wanted.filter(like="probability:"), atol=1e-3)
    assert ["|".join(row) for row in found["labels"]] == [cell.strip("|") for cell in wanted.prediction]
    assert ((found["probabilities"] >= 0.5) != (found["probabilities"] >= found["thresholds"])).any()


def test_the_server_takes_a_bare_text(project, monkeypatch):
    model = nystrom.fit(sentences(30), backbone=Text(str(write_encoder(project / "encoder", 16))), track=True)
    # MLflow would import the package from the model's own copy.
    monkeypatch.setattr(mlflow.pyfunc, "_add_code_from_conf_to_system_path", lambda *arguments, **options: None)
    served = mlflow.pyfunc.load_model(str(next(project.rglob("MLmodel")).parent))
    text = "bread soup apple"
    for body in ({"inputs": text}, {"inputs": [text]}, {"inputs": {"text": [text]}}, {"instances": [{"text": text}]}):
        reply = invocations(json.dumps(body), "application/json", served, served.metadata.get_input_schema())
        [answer] = json.loads(reply.response)["predictions"]
        assert answer["prediction"] == model.predict([text]).prediction[0]
