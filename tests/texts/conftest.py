import json

import numpy as np
import pandas as pd
import pytest
import torch

TOPICS = {"food": "bread soup apple rice", "sport": "goal ball race team", "money": "bank loan cash card"}
FILLERS = "the a my very good new old some is was please about"
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]


def sentences(count, seed=0):
    """Texts of three words of a topic, among a few fillers."""
    random, rows = np.random.default_rng(seed), []
    for row in range(count):
        label = list(TOPICS)[row % 3]
        words = [*random.choice(TOPICS[label].split(), 3), *random.choice(FILLERS.split(), random.integers(1, 4))]
        rows.append({"text": " ".join(random.permutation(words)), "label": label})
    return pd.DataFrame(rows)


def write_encoder(folder, width=64, words=()):
    """Save a tiny BERT with random weights as sentence-transformers would."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

    words = list(dict.fromkeys(" ".join([*SPECIALS, *TOPICS.values(), FILLERS, *words]).split()))
    tokenizer = Tokenizer(models.WordLevel({word: place for place, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", unk_token="[UNK]").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": width, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=32, **sizes)).save_pretrained(folder)
    kinds = {"": "Transformer", "1_Pooling": "Pooling"}
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
        ],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False},
        "sentence_bert_config.json": {"max_seq_length": 16},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture
def text(encoder):
    """The flags that choose that encoder."""
    return ["--config", "backbone/text", "--model.backbone.name", encoder]
