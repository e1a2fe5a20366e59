"""A text encoder's features are those that sentence-transformers gives for the same files."""

import json
import shutil
from unittest.mock import Mock

import huggingface_hub.constants
import pytest
import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from safetensors.torch import save_file
from torch.nn.functional import normalize

from nystrom.backbones import HuggingFace, Text
from nystrom.backbones.images.image_text import ImageText
from nystrom.backbones.text import SentenceFiles
from nystrom.core.inputs import TextFormat
from nystrom.data.rows.texts import tokenize
from tests.backbones.published import COLOUR, ENCODER, reloaded
from tests.data.checks import refused
from tests.texts.conftest import write_encoder

TEXTS = ["bread", "the goal was very good"]
PROMPTED = {"prompts": {"q": "please about "}, "default_prompt_name": "q"}


@pytest.fixture
def folder(tmp_path):
    return write_encoder(tmp_path / "model", 16)


def change(folder, name, **entries):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    before = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(before | entries))


def add_module(folder, kind):
    modules = json.loads((folder / "modules.json").read_text())
    path = f"{len(modules)}_{kind}"
    modules.append({"path": path, "type": f"sentence_transformers.models.{kind}"})
    (folder / "modules.json").write_text(json.dumps(modules))
    return path


def add_dense(folder, outputs, **settings):
    path = add_module(folder, "Dense")
    sizes = {"in_features": 16, "out_features": outputs, "bias": False}
    change(folder, f"{path}/config.json", activation_function="torch.nn.modules.activation.Tanh", **sizes, **settings)
    weights = {"linear.weight": torch.randn(outputs, 16)}
    if settings.get("use_residual") and outputs != 16:
        weights["residual.weight"] = torch.randn(outputs, 16)
    save_file(weights, folder / path / "model.safetensors")
    return weights


def assert_features(folder, pool, prompt="", kind=transformers.AutoModel):
    """Check the backbone, and a reloaded copy, against a function of one text's token states."""
    model = kind.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = [tokenizer(prompt + text, return_tensors="pt").input_ids for text in TEXTS]
    wanted = torch.stack([pool(model(input_ids=each).last_hidden_state[0]) for each in ids])
    backbone = Text(str(folder)).initialize(TextFormat()).eval()
    for each in (backbone, reloaded(backbone)):
        torch.testing.assert_close(each(tokenize(TEXTS, each.text_format)), wanted, atol=1e-4, rtol=0)
    return backbone


def test_cls_pooling_without_the_prompt_takes_the_first_token_after_it(folder):
    change(folder, "config_sentence_transformers.json", **PROMPTED)
    change(folder, "tokenizer_config.json", sep_token="[SEP]")
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "cls", "include_prompt": false}')
    backbone = assert_features(folder, lambda states: states[3], "please about ")

    # A head that was fitted before the blueprint had these keys saw the very first token.
    backbone._record({key: value for key, value in backbone._blueprint.items() if key != "cls_index"})
    x = tokenize(TEXTS[:1], backbone.text_format)[:, :5]
    torch.testing.assert_close(reloaded(backbone)(x), backbone.body["encoder"](x.long()).last_hidden_state[:, 0])


@pytest.mark.parametrize(("closed", "skipped"), [(True, 3), (False, 2)])
def test_the_whole_prompt_is_left_out_of_the_mean(folder, closed, skipped):
    change(folder, "config_sentence_transformers.json", **PROMPTED)
    change(folder, "1_Pooling/config.json", include_prompt=False)
    change(folder, "tokenizer_config.json", sep_token="[SEP]")
    if not closed:
        change(folder, "tokenizer.json", post_processor=None)
    assert_features(folder, lambda states: states[skipped:].mean(0), "please about ")


@pytest.mark.parametrize("outputs", [16, 8])
def test_later_modules_run_in_their_order(folder, outputs):
    add_module(folder, "Normalize")
    weights = add_dense(folder, outputs, use_residual=True)

    def pool(states):
        unit = normalize(states.mean(0), dim=0)
        return (weights["linear.weight"] @ unit).tanh() + weights.get("residual.weight", torch.eye(16)) @ unit

    assert_features(folder, pool)


def test_features_are_truncated_after_they_are_normalised(folder):
    add_module(folder, "Normalize")
    change(folder, "config_sentence_transformers.json", truncate_dim=5)
    assert_features(folder, lambda states: normalize(states.mean(0), dim=0)[:5])


def test_a_t5_that_was_saved_without_its_decoder(folder):
    config = transformers.T5Config(vocab_size=32, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained(folder)
    change(folder, "config.json", is_encoder_decoder=False)
    assert_features(folder, lambda states: states.mean(0), kind=transformers.T5EncoderModel)


@pytest.mark.parametrize(("model_type", "most"), [("bert", 32), ("roberta", 30)])
def test_the_positions_limit_the_length_and_the_tokenizer_only_gives_its_default(folder, model_type, most):
    config = transformers.AutoConfig.for_model(model_type, vocab_size=32, max_position_embeddings=32, **ENCODER)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "sentence_bert_config.json").unlink()
    change(folder, "tokenizer_config.json", model_max_length=8)
    assert Text(str(folder)).initialize(TextFormat()).text_format.length == 8
    backbone = Text(str(folder), max_length=most).initialize(TextFormat())
    x = tokenize(["goal " * 40], backbone.text_format)
    assert (x >= 0).sum() == most and backbone(x).shape == (1, 16)
    with refused(f"takes at most {most} tokens"):
        Text(str(folder), max_length=most + 1).initialize(TextFormat())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: add_module(folder, "Pooling"), "a Pooling module as step 3"),
        (lambda folder: add_dense(folder, 16, module_input_name="token_embeddings"), "other features than the pooled"),
        (lambda folder: change(folder, "sentence_bert_config.json", transformer_task="fill-mask"), "task fill-mask"),
    ],
)
def test_what_we_cannot_match_is_refused(folder, spoil, message):
    spoil(folder)
    with refused(message):
        Text(str(folder)).initialize(TextFormat())


def test_offline_a_file_that_is_not_cached_does_not_count_as_absent(folder, tmp_path, monkeypatch):
    repository = tmp_path / "hub" / "models--someone--encoder"
    commit = "a" * 40
    shutil.copytree(folder, repository / "snapshots" / commit, ignore=shutil.ignore_patterns("modules.json"))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with refused("Cannot tell whether someone/encoder has a file modules.json"):
        SentenceFiles("someone/encoder")

    (repository / ".no_exist" / commit).mkdir(parents=True)
    (repository / ".no_exist" / commit / "modules.json").touch()
    assert SentenceFiles("someone/encoder").pooling == "mean"


def test_a_mirrors_404_means_absent_and_its_503_does_not(monkeypatch):
    response = Mock(status_code=404, headers={})

    def download(name, path):
        raise LocalEntryNotFoundError("not cached") from HfHubHTTPError("refused", response=response)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert SentenceFiles("someone/encoder").pooling == "mean"
    response.status_code = 503
    with refused("the Hub cannot be reached"):
        SentenceFiles("someone/encoder")


@pytest.mark.parametrize(("kind", "inputs"), [(Text, TextFormat()), (HuggingFace, COLOUR), (ImageText, COLOUR)])
def test_no_backbone_lets_transformers_fetch_code(kind, inputs, monkeypatch):
    asked = {}

    def from_pretrained(name, **options):
        asked.update(options)
        raise OSError("stopped")

    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", from_pretrained)
    with refused("stopped"):
        kind("some/model").initialize(inputs)
    assert asked["use_kernels"] is False and asked["trust_remote_code"] is False
