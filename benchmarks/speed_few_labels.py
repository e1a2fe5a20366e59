"""The rows for encoding photos and texts, and for spreading labels over a large pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from speed_timing import Row, clock, duration, race
from torch import Tensor

from nystrom import Examples
from nystrom.backbones import HuggingFace, Text
from nystrom.core.inputs import ImageFormat, TextFormat
from nystrom.data.images import load_images
from nystrom.data.texts import tokenize
from nystrom.few_labels.soft_labels import add_soft_labels
from nystrom.tasks import Classification

PHOTOS, TEXTS, BATCH = 64, 1024, 32
POOLS, POOL_WIDTH, POOL_CLASSES, SHOTS = (50_000, 500_000), 128, 10, 5
PEER = "A `transformers` loop"


def _in_batches(encode: Callable[[Any], Tensor], items: Sequence[Any]) -> Tensor:
    return torch.cat([encode(items[start : start + BATCH]) for start in range(0, len(items), BATCH)])


def _encoding(work: str, ours: Callable[[], Tensor], theirs: Callable[[], Tensor]) -> Iterator[Row]:
    def in_bfloat16() -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return ours().float()

    with torch.no_grad():
        wanted = theirs()
        for name, encode in ((work, ours), (f"{work}, `bf16-mixed`", in_bfloat16)):
            cosine = torch.cosine_similarity(encode(), wanted).min()
            yield race(encode, {PEER: theirs}, 1).row(name, PEER, f"Least cosine with its features {cosine:.4f}")


def photos(data: Path) -> Iterator[Row]:
    from transformers import AutoImageProcessor, AutoModel

    name, paths = "facebook/dinov2-small", sorted((data / "animals" / "unlabeled").iterdir())[:PHOTOS]
    backbone, model = HuggingFace(name).initialize(ImageFormat(3, 32, 32)).eval(), AutoModel.from_pretrained(name)
    processor = partial(AutoImageProcessor.from_pretrained(name), size={"shortest_edge": 224}, return_tensors="pt")

    def ours(batch: list[Path]) -> Tensor:
        return backbone(load_images(batch, backbone.image_format))

    def theirs(batch: list[Path]) -> Tensor:
        return model(**processor([Image.open(path).convert("RGB") for path in batch])).pooler_output

    yield from _encoding(f"Encoding {PHOTOS} photos", *(partial(_in_batches, each, paths) for each in (ours, theirs)))


def texts(data: Path) -> Iterator[Row]:
    from transformers import AutoModel, AutoTokenizer

    rows = list(pd.read_csv(data / "text" / "banking77" / "train.csv.xz").text.sample(TEXTS, random_state=0))
    backbone = Text().initialize(TextFormat()).eval()
    tokenizer, model = AutoTokenizer.from_pretrained(backbone.name), AutoModel.from_pretrained(backbone.name)

    def theirs(batch: list[str]) -> Tensor:
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        return (model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1)

    work = f"Encoding {TEXTS:,} texts"
    yield from _encoding(
        work, lambda: backbone(tokenize(rows, backbone.text_format)), partial(_in_batches, theirs, rows)
    )


def _spread(count: int) -> tuple[float, float]:
    """Return the seconds and the guesses' accuracy on classes that vary in 16 of their dimensions."""
    generator, y = torch.Generator().manual_seed(0), torch.arange(count) % POOL_CLASSES
    draw, labelled, found = partial(torch.randn, generator=generator), SHOTS * POOL_CLASSES, []
    x = (1.5 * draw(POOL_CLASSES, 16)[y] + draw(count, 16)) @ draw(16, POOL_WIDTH)
    rows, task = torch.arange(count), Classification(tuple(range(POOL_CLASSES)))
    data = Examples(x, rows[:labelled], y[:labelled], task, unlabeled=rows[labelled:])
    seconds = clock(lambda: found.append(add_soft_labels(data, None, calibrate=False).examples))
    assert len(found[0]) == count
    return seconds, 100 * float((found[0].strata == y[found[0].rows]).float().mean())


def spreading(data: Path) -> Iterator[Row]:
    (few, _), (many, accuracy) = map(_spread, POOLS)
    notes = f"{many / few:.1f}× the time of {POOLS[0]:,}; {accuracy:.1f}% of the guesses are right"
    yield Row(f"Spreading over {POOLS[1]:,} made-up rows of {POOL_WIDTH}", duration(many), notes=notes)
