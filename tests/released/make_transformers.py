"""Writes the files in ``transformers4/``, under the lowest transformers that format 3 allows.

pip install --no-deps --target FOLDER transformers==4.56.0 huggingface-hub==0.34.4 tokenizers==0.22.0
PYTHONPATH=FOLDER python -m tests.released.make_transformers
"""

from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import nystrom
from nystrom.backbones import HuggingFace, Text
from tests.released.make_format2 import write
from tests.texts.conftest import sentences, write_encoder

VERSION = "4.56.0"
OUTPUT = Path(__file__).absolute().with_name("transformers4") / "models.tar.xz"
QUESTION = {"probabilities": True}
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
#: The model type, its own settings, and the layer that it is cut at. Version 5 splits the weights of the second, and
#: renames the cut of the third.
PHOTO_MODELS = {
    "dinov2": ("dinov2", {}, None),
    "dinov2_swiglu": ("dinov2", {"use_swiglu_ffn": True}, None),
    "vit_cut": ("vit", {"intermediate_size": 8}, "encoder.layer.0"),
}


def rows(count, seed):
    """A text and the name of a photo for each row."""
    return sentences(count, seed).assign(photo=[f"photo{seed}_{row}.png" for row in range(count)])


def write_photos(names):
    random = np.random.default_rng(0)
    for row, name in enumerate(names):
        pixels = random.integers(0, 150, (16, 16, 3), np.uint8)
        pixels[..., row % 3] += 60
        Image.fromarray(pixels).save(name)


def photo_backbone(name):
    model_type, settings, layer = PHOTO_MODELS[name]
    torch.manual_seed(0)
    # Large weights, so that one in the wrong place changes the answers.
    config = transformers.AutoConfig.for_model(model_type, initializer_range=0.5, **SIZES, **settings)
    transformers.AutoModel.from_config(config).save_pretrained(name)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(name)
    return HuggingFace(name, layer=layer)


def models(new):
    train = rows(24, 0)
    write_photos(train.photo)
    write_photos(new.photo)
    for name in PHOTO_MODELS:
        yield name, nystrom.fit(train[["photo", "label"]], backbone=photo_backbone(name), assess=False)
    encoder = Text(str(write_encoder(Path("encoder"), 8)))
    yield "bert", nystrom.fit(train[["text", "label"]], backbone=encoder, assess=False)
    for name in train.photo:
        Path(name).unlink()


if __name__ == "__main__":
    if transformers.__version__ != VERSION:
        raise SystemExit(__doc__)
    new = rows(6, 1)
    write(OUTPUT, new, models(new), lambda _: QUESTION)
