import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from sklearn.metrics import silhouette_score

import nystrom
from nystrom.backbones import LeNet, Text
from nystrom.core.inputs import TextFormat
from nystrom.data import read_dataset
from nystrom.data.rows.texts import tokenize
from nystrom.estimators import TableClassifier
from tests.data.checks import refused
from tests.samples import read_csv, small_head
from tests.texts.conftest import sentences

NEW = sentences(60, seed=1)
QUICK = {"assess": False, "trainer": {"max_epochs": 0}}


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token", "max_tokens", "lasttoken"])
def test_features_equal_the_librarys_text_by_text(encoder, tmp_path, pooling):
    folder = shutil.copytree(encoder, tmp_path / "model")
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    (folder / "config_sentence_transformers.json").write_text(
        '{"prompts": {"q": "please "}, "default_prompt_name": "q"}'
    )
    backbone, texts = Text(str(folder)).initialize(TextFormat()), ["", "bread", "goal " * 40, *NEW.text[:5]]
    model, tokenizer = (kind.from_pretrained(folder) for kind in (transformers.AutoModel, transformers.AutoTokenizer))
    pools = {"mean_tokens": lambda x: x.mean(0), "cls_token": lambda x: x[0], "max_tokens": lambda x: x.amax(0)}
    tokens = [tokenizer("please " + text, truncation=True, max_length=16, return_tensors="pt") for text in texts]
    wanted = torch.stack([pools.get(pooling, lambda x: x[-1])(model(**each).last_hidden_state[0]) for each in tokens])
    torch.testing.assert_close(backbone(tokenize(texts, backbone.text_format)), wanted, atol=1e-5, rtol=0)


def test_texts_fit_predict_offline_and_export(cli, encoder, capsys, operator_table):
    pd.concat([sentences(30), pd.DataFrame({"text": ["goal " * 20], "label": "sport"})]).to_csv(
        "train.csv", index=False
    )
    NEW.to_json("new.jsonl", orient="records", lines=True)
    name = shutil.copytree(encoder, "encoder")
    cli("fit", "--data.path", "train.csv", "--config", "backbone/text", "--model.backbone.name", name)
    assert "Of 31 texts in 'text', 1 are cut to 16 tokens" in capsys.readouterr().err
    shutil.rmtree(name)
    assert cli("test", "--ckpt_path", "latest", "--data.path", "new.jsonl")["metrics"]["test/accuracy"] > 0.85
    cli("predict", "--ckpt_path", "latest", "--data.path", "new.jsonl", "--novelty", "true", "--explain", 1)
    model = nystrom.load("latest")
    assert model.predict(list(NEW.text)).prediction.tolist() == [
        row["prediction"] for row in read_csv("predictions.csv")
    ]
    x = model.preprocess(NEW)
    scores = onnxruntime.InferenceSession(model.export("m.onnx")).run(["scores"], {"input": x[:, :8].numpy()})[0]
    np.testing.assert_allclose(scores, model(x).detach(), atol=1e-2)

    manual = (Path(__file__).parents[2] / "docs" / "export.md").read_text().partition("From a text to a class")[2]
    exec(manual.split("```")[1].removeprefix("python").replace("model.onnx", "m.onnx"), found := {})
    ids = model.preprocess(["Where is my card?"])[0]
    assert (
        found["ids"] == ids[ids >= 0].tolist() and found["name"] == model.predict(["Where is my card?"]).prediction[0]
    )


def test_a_folder_of_text_files_is_a_table_of_them(project, encoder):
    for row, (text, label) in sentences(9).iterrows():
        Path("notes", label).mkdir(parents=True, exist_ok=True)
        Path("notes", label, f"{row}.txt").write_text(text.replace(" ", "\r\n", 1), "utf-16" if row else "utf-8")
    model = nystrom.fit("notes", backbone=Text(str(encoder)), **QUICK)
    found = model.predict("notes", keep="text")
    assert found.prediction.tolist() == [name.partition("/")[0] for name in found.id]
    assert sorted(found.text) == sorted(sentences(9).text)


def test_free_text_is_an_input_and_names_and_ids_are_not(tmp_path):
    rows = sentences(40).rename(columns={"text": "said"})
    rows["who"] = [f"Berg, Mrs. Anna {chr(65 + row % 26)}{'ab'[row // 26]} Lind" for row in range(40)]
    rows["key"], rows["plan"] = [f"ab{row}f-x" for row in range(40)], ["pay by the month", "pay for a whole year"] * 20
    rows["评论"] = ["这个产品真的非常好用我很喜欢"[row % 5 :] + str(row) for row in range(40)]
    rows.to_csv(tmp_path / "rows.csv", index=False)
    schema = read_dataset(tmp_path / "rows.csv").schema
    assert ([block.name for block in schema.blocks], [column.name for column in schema.columns]) == (
        ["said", "评论"],
        ["plan"],
    )
    assert not nystrom.fit(rows, config=["backbone/none", "head/linear"], **QUICK).schema.blocks


def test_a_mixed_table_learns_which_blocks_count(project, encoder):
    def table(count, seed):
        rows, random = sentences(count, seed), np.random.default_rng(seed)
        rows = rows.assign(aside=random.permutation(rows.text), size=random.normal(size=count))
        return rows.assign(label=(rows.label == "food") ^ (rows["size"] > 0))

    head = small_head("head/table")
    model, new = nystrom.fit(table(300, 0), backbone=Text(str(encoder)), head=head, val_fraction=0.1), table(100, 1)
    assert (model.predict(new, coverage=0.8, novelty=True).prediction == new.label).mean() > 0.85
    useful, useless = model.head.head.members[0].expansion.kernel.kernels[0].metric.embedding_logs
    assert useful > useless + 0.3
    x = model.preprocess(new[:5])
    torch.testing.assert_close(torch.export.load(model.export("m.pt2")).module()(x), model(x), atol=1e-2, rtol=0)
    with refused("lacks the text column 'aside'"):
        model.predict(new.drop(columns="aside"))


def test_an_estimator_reads_texts_and_pickles_its_encoder(project, encoder):
    rows, new = (sentences(count, seed).assign(size=np.arange(count) % 7) for count, seed in ((45, 0), (30, 1)))
    settings = {"backbone": Text(str(encoder)), "head": small_head("head/table"), "val_fraction": 0.2}
    estimator = TableClassifier(random_state=0, **settings).fit(rows[["text", "size"]], rows.label)
    estimator = pickle.loads(pickle.dumps(estimator))
    assert estimator.score(new, new.label) > 0.8
    answers = nystrom.fit(rows, **settings).predict(new, novelty=True)
    pd.testing.assert_frame_equal(estimator.model_.predict(new, novelty=True), answers)


def test_paths_to_images_start_at_their_table(project):
    Path("shop").mkdir()
    for row in range(24):
        Image.fromarray(np.random.default_rng(row).integers(0, 60, (28, 28), np.uint8) + 180 * (row % 2)).save(
            f"shop/{row}.png"
        )
    rows = pd.DataFrame(
        {"photo": [f"{row}.png" for row in range(24)], "kind": list("abc") * 8, "label": ["dark", "light"] * 12}
    )
    rows.to_csv("shop/rows.csv", index=False)
    model = nystrom.fit("shop/rows.csv", backbone=LeNet(trainable=False), head=small_head("head/table"), **QUICK)
    assert model.predict("shop/rows.csv").prediction.tolist() == rows.label.tolist()


def test_fine_tuning_finds_classes_that_are_no_topics(project, encoder):
    def table(count, seed):
        rows = sentences(count, seed)
        cue = np.random.default_rng(seed).choice(["good", "old"], count)
        return pd.DataFrame({"text": rows.text.str.replace("good|old", "a", regex=True) + " " + cue, "label": cue})

    new, separations = table(200, 1), []
    for trainable in (False, True):
        model = nystrom.fit(table(12, 0), backbone=Text(str(encoder), trainable), backbone_learning_rate=3e-3, **QUICK)
        separations.append(silhouette_score(model.backbone(model.preprocess(new)), new.label))
    assert separations[0] < 0.2 and separations[1] > 0.5
    assert (model.predict(new).prediction == new.label).mean() > 0.95
    assert not model.backbone.trainable and not model.backbone.untouched
