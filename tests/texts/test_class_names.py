"""Fits from class names, with no labels or few."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import nystrom
from nystrom.backbones import HuggingFace, Text
from nystrom.core.errors import InputError
from nystrom.data.reading.label_file import LabelFile
from tests.backbones.published import ENCODER, SQUARE, VIT, from_hugging_face
from tests.samples import read_csv
from tests.texts.conftest import TOPICS, sentences
from tests.texts.test_loop import save_sheet

DESCRIBED = "{" + ", ".join(f"{name}: {words}" for name, words in TOPICS.items()) + "}"
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}

pytestmark = pytest.mark.filterwarnings("ignore:There are no labels")


@pytest.fixture
def fit(project, encoder):
    return lambda rows, **settings: nystrom.fit(rows, backbone=Text(str(encoder)), **settings)


def accuracy(model, rows=None):
    rows = sentences(90, seed=1) if rows is None else rows
    return (model.predict(rows.drop(columns="label")).prediction == rows.label).mean()


def with_few_labels(rows, count):
    return rows.assign(label=rows.label.where(rows.index < count))


def test_the_command_fits_without_labels_and_says_what_it_cannot_know(cli, refusal, text, capsys):
    sentences(150)[["text"]].to_csv("pool.csv", index=False)
    sentences(60, seed=1).to_csv("checked.csv", index=False)
    fitted = cli("fit", "--data.path", "pool.csv", *text, "--data.class_names", DESCRIBED)
    assert "accuracy is not known" in capsys.readouterr().err
    assert fitted["metrics"]["train/samples"] == 0 and not any("estimate" in name for name in fitted["metrics"])
    latest = ["--ckpt_path", "latest"]
    assert cli("test", *latest, "--data.path", "checked.csv")["metrics"]["test/accuracy"] > 0.85
    cli("predict", *latest, "--output", "out.csv")
    assert len(read_csv("out.csv")) == 150
    assert "nystrom suggest" in refusal("predict", *latest, "--output", "out.csv", "--coverage", 0.9)
    assert "labelled rows" in refusal("test", *latest)
    assert "no labels" in refusal("test", *latest, "--data.path", "pool.csv")
    assert "labelled rows" in refusal("report", *latest)
    cli("report", *latest, "--data.path", "checked.csv")
    cli("fit", *latest)
    data = ["--data.path", "pool.csv", *text, "--data.class_names"]
    assert "no labels" in refusal("tune", *data, DESCRIBED)
    assert "'soup' has no colon" in refusal("fit", *data, "{food: bread, soup, sport: goal}")


@pytest.mark.parametrize("count", [2, 12, 150])
def test_any_number_of_unlabelled_texts_will_do(fit, count):
    model = fit(sentences(count)[["text"]], class_names=TOPICS)
    answers = nystrom.load(model.save("model.ckpt")).predict(sentences(90, seed=1))
    right = (answers.prediction == sentences(90, seed=1).label).mean()
    assert model.classes == sorted(TOPICS) and model.estimate is None
    assert right > 0.7 and answers.confidence.mean() < right + 0.1


def test_labels_of_one_class_do_not_crowd_out_the_others(fit):
    rows = sentences(150)
    rows = rows.assign(label=rows.label.where((rows.index < 30) & (rows.label == "food")))
    with pytest.warns(nystrom.NystromWarning, match="No row is labelled 'money', 'sport'"):
        assert accuracy(fit(rows, class_names=TOPICS, class_weight=[1, 1, 1])) > 0.85


def test_texts_that_the_encoder_cannot_read_get_no_confidence(fit):
    texts = pd.DataFrame({"text": [" ".join(["สวัสดี"] * (3 + row % 9)) for row in range(60)]})
    with pytest.warns(nystrom.NystromWarning, match=r"backbone=nystrom.backbones.Text\('sentence-t\S*-v2'\)"):
        model = fit(texts, class_names=TOPICS, kinds={"text": "text"})
        assert model.predict(texts).confidence.mean() < 0.45


@pytest.mark.parametrize("pool", [0, 90])
def test_a_named_class_needs_no_label(fit, pool):
    rows = sentences(12 + pool)
    rows = rows.assign(label=rows.label.where((rows.index < 12) & (rows.label != "money")))
    model = fit(rows if pool else rows.dropna(), class_names=TOPICS)
    test = sentences(90, seed=1)
    assert accuracy(model, test[test.label == "money"]) > 0.6
    # The estimate and the kept rows rest on real labels alone.
    assert model.evidence.held_out.count == model.evidence.sample.count == 8


def test_a_head_that_needs_epochs_learns_from_the_names_too(fit):
    rows = sentences(6)
    model = fit(rows[rows.label != "money"], class_names=TOPICS, config="head/dense", assess=False)
    assert model.predict([TOPICS["money"]]).prediction.item() == "money"


def test_other_columns_do_not_hide_the_texts(fit):
    rows = sentences(150).assign(size=np.random.default_rng(0).normal(size=150), kind=["a", "b"] * 75)
    assert accuracy(fit(rows.drop(columns="label"), class_names=TOPICS), rows) > 0.8


def test_labels_that_are_words_help_unasked_and_others_change_nothing(fit):
    def outputs(names, **settings):
        rows = sentences(15).replace({"label": dict(zip(TOPICS, names, strict=True))})
        model = fit(rows, assess=False, **settings)
        return model.predict(sentences(30, seed=1), probabilities=True).filter(like=":").to_numpy()

    telling = [words.replace(" ", "_") for words in TOPICS.values()]
    assert not np.allclose(outputs(telling), outputs(telling, use_label_names=False), atol=1e-3)
    for names in (["class_a", "class_b", "class_c"], ["1", "2", "3"], telling[1:] + telling[:1]):
        np.testing.assert_array_equal(outputs(names), outputs(names, use_label_names=False))


def test_labels_overrule_wrong_descriptions(fit, notices):
    wrong = dict(zip(TOPICS, np.roll(list(TOPICS.values()), 1).tolist(), strict=True))
    assert accuracy(fit(with_few_labels(sentences(90), 9), class_names=wrong, assess=False)) > 0.8
    assert any("do not predict the labels" in each for each in notices)


def test_names_are_refused_where_they_cannot_serve(project, fit):
    with pytest.raises(InputError, match="needs texts or photos"):
        nystrom.fit(pd.DataFrame({"x": [0.5, 1.5, 4.0]}), class_names=["low", "high"])
    with pytest.raises(InputError, match="a description for each"):
        fit(sentences(9)[["text"]], class_names=["class_a", "class_b"])
    with pytest.raises(InputError, match="holds class names"):
        fit(sentences(30).rename(columns={"label": "topic"}), class_names=TOPICS)
    with pytest.raises(InputError, match="one class per row"):
        fit(sentences(9).assign(label=["food|sport", "food", "money"] * 3), class_names=TOPICS)


def test_a_label_that_is_not_named_is_pointed_out(fit):
    rows = sentences(30).replace({"label": {"sport": "sprot"}})
    with pytest.warns(nystrom.NystromWarning, match="lacks 'sprot'"):
        assert fit(rows, class_names=TOPICS, assess=False).classes == ["food", "money", "sport", "sprot"]


def test_flags_keep_names_as_they_were_typed(cli, text):
    sentences(30)[["text"]].to_csv("pool.csv", index=False)
    cli("fit", "--data.path", "pool.csv", *text, "--data.class_names", "{yes: goal, no: bank, 007: soup, 1.10: the}")
    assert nystrom.load("latest").classes == ["007", "1.10", "no", "yes"]
    cli("fit", "--data.path", "pool.csv", *text, "--data.class_names", "{U.S./../: goal, bank loan: }")
    cli("fit", "--ckpt_path", "latest")
    assert nystrom.load("latest").classes == ["U.S./../", "bank loan"]
    cli("fit", "--data.path", "pool.csv", *text, "--data.class_names", "[yes, no, null, 2024]")
    assert nystrom.load("latest").classes == ["2024", "no", "null", "yes"]


def test_the_sheet_starts_from_the_names(cli, page, text):
    rows = sentences(90)
    rows[["text"]].to_csv("pool.csv", index=False)
    data = ["--data.path", "pool.csv", *text, "--data.class_names", DESCRIBED]
    cli("suggest", *data, "--count", 9)
    page.goto(Path("next.html").absolute().as_uri())
    assert page.locator("#classes .name").all_inner_texts() == sorted(TOPICS)
    page.keyboard.type("\n" * 9)
    saved = save_sheet(page)
    assert sum(rows.label[int(name)] == label for name, label in saved.items()) >= 8
    assert cli("fit", *data, "--data.labels", "labels.csv")["metrics"]["train/samples"] == 9

    for before, after in (("food", "meals"), ("money", "sport")):
        page.locator("#classes li", has_text=before).locator(".rename").click()
        page.keyboard.type(after + "\n")
    save_sheet(page)
    cli("fit", *data, "--data.labels", "labels.csv", "--model.assess", "false")
    assert nystrom.load("latest").classes == ["meals", "sport"]
    page.evaluate("localStorage.clear()")
    cli("suggest", "--ckpt_path", "latest", "--count", 3)
    page.reload()
    save_sheet(page)
    assert LabelFile.read("labels.csv").renamed == {"food": "meals", "money": "sport"}


def coloured(count, seed=0):
    labels = [list(COLOURS)[row % 3] for row in range(count)]
    noise = np.random.default_rng(seed).integers(-30, 30, (count, 32, 32, 3))
    return (np.array([COLOURS[label] for label in labels])[:, None, None] + noise).astype(np.uint8), labels


def write_clip(folder):
    """Save a tiny CLIP that has learned the names of three colours."""
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    words = ["[PAD]", "[UNK]", "a", "photo", "of", *COLOURS, "[END]"]
    backend = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, "[UNK]"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    backend.post_processor = processors.TemplateProcessing("$A [END]", special_tokens=[("[END]", 8)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]")
    text = {**ENCODER, "vocab_size": 9, "max_position_embeddings": 8, "eos_token_id": 8, "bos_token_id": 1}
    torch.manual_seed(0)
    model = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=VIT, projection_dim=8))
    processor = transformers.ViTImageProcessor(size=SQUARE)
    pixels = processor(images=list(map(Image.fromarray, coloured(3)[0])), return_tensors="pt").pixel_values
    ids = tokenizer([f"a photo of a {name}" for name in COLOURS], return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(30):
        optimizer.zero_grad()
        model(input_ids=ids, pixel_values=pixels, return_loss=True).loss.backward()
        optimizer.step()
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)


def test_photos_need_the_image_text_model_only_to_fit_with_names(project):
    write_clip("clip")
    from_hugging_face("vit", "vit", VIT, "ViT")
    Path("photos").mkdir()
    for row, pixels in enumerate(coloured(60)[0]):
        Image.fromarray(pixels).save(f"photos/{row}.png")
    settings = {"backbone": HuggingFace("vit"), "image_text_model": "clip"}
    nystrom.fit("photos", class_names=list(COLOURS), **settings).save("model.ckpt")
    with pytest.raises(InputError, match="both images and texts"):
        nystrom.fit("photos", class_names=list(COLOURS), **settings | {"image_text_model": "vit"})

    Path("clip").rename("gone")
    images, labels = coloured(30, seed=1)
    assert nystrom.load("model.ckpt").predict(images).prediction.tolist() == labels
    assert nystrom.fit(images, labels, assess=False, **settings).classes == sorted(COLOURS)
    with pytest.raises(InputError, match="too few unlabelled"):
        nystrom.fit(images, labels, class_names=[*COLOURS, "pink"], **settings)
