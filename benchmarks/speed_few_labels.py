"""The rows for encoding photos and texts, and for spreading labels over a large pool."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image
from speed_timing import Race, Row, clock, duration
from torch import Tensor
from torch.nn.functional import normalize

from nystrom import Examples
from nystrom.backbones import HuggingFace, Text
from nystrom.core.inputs import ImageFormat, TextFormat
from nystrom.data.rows.images import load_images
from nystrom.data.rows.texts import tokenize
from nystrom.estimators import NystromClassifier
from nystrom.few_labels.soft_labels import add_soft_labels
from nystrom.fitting.cache import images_in_batch
from nystrom.tasks import Classification

BATCH, ROUNDS = 32, 2
POOLS, POOL_WIDTH, POOL_CLASSES, SHOTS = (50_000, 500_000), 128, 10, 5
PEER = "A `transformers` loop"


def _in_batches(encode: Callable[[Any], Tensor], items: Sequence[Any], size: int = BATCH) -> Tensor:
    return torch.cat([encode(items[start : start + size]) for start in range(0, len(items), size)])


def _encoding(
    work: str, ours: Callable[[], Tensor], theirs: Callable[[], Tensor], train: list[str], test: list[str]
) -> Iterator[Row]:
    """Each encoder gives the features of the labelled items and then of the test items, which score one head."""
    times, features = {}, {}

    def in_bfloat16() -> Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return ours().float()

    def accuracy(name: str) -> str:
        x = features[name].numpy()
        head = NystromClassifier(random_state=0).fit(x[: len(train)], train)
        return f"{100 * head.score(x[len(train) :], test):.2f}%"

    # A CPU without bfloat16 emulates it, several times slower than float32.
    halved = {f"{work}, `bf16-mixed`": in_bfloat16} if torch.cpu.get_capabilities().get("avx512_bf16") else {}
    entrants = {work: ours, **halved, PEER: theirs}
    for name, encode in [*entrants.items()] * ROUNDS:
        began = time.perf_counter()
        with torch.no_grad():
            features[name] = encode()
        times[name] = min(times.get(name, math.inf), time.perf_counter() - began)
    for name in (work, *halved):
        yield Race(times[name], times, 0).row(name, PEER, f"{accuracy(name)} against {accuracy(PEER)}")


def photos(data: Path) -> Iterator[Row]:
    from transformers import AutoImageProcessor, AutoModel

    train, test = (sorted((data / "animals" / split).glob("*/*")) for split in ("train", "test"))
    name, paths = "facebook/dinov2-small", train + test
    backbone, model = HuggingFace(name).initialize(ImageFormat(3, 32, 32)).eval(), AutoModel.from_pretrained(name)
    processor = partial(AutoImageProcessor.from_pretrained(name), size={"shortest_edge": 224}, return_tensors="pt")

    def ours(batch: list[Path]) -> Tensor:
        return backbone(load_images(batch, backbone.image_format))

    def theirs(batch: list[Path]) -> Tensor:
        return model(**processor([Image.open(path).convert("RGB") for path in batch])).pooler_output

    our_batch = images_in_batch(load_images(paths[:1], backbone.image_format))
    encoders = partial(_in_batches, ours, paths, our_batch), partial(_in_batches, theirs, paths)
    labels = ([path.parent.name for path in split] for split in (train, test))
    yield from _encoding(f"Encoding {len(paths)} photos", *encoders, *labels)


def texts(data: Path) -> Iterator[Row]:
    from transformers import AutoModel, AutoTokenizer

    train, test = (pd.read_csv(data / "text" / "banking77" / f"{split}.csv.xz") for split in ("train", "test"))
    train = train.groupby("label").sample(SHOTS, random_state=0)
    rows, backbone = [*train.text, *test.text], Text().initialize(TextFormat()).eval()
    tokenizer, model = AutoTokenizer.from_pretrained(backbone.name), AutoModel.from_pretrained(backbone.name)

    def theirs(batch: list[str]) -> Tensor:
        tokens = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
        return normalize((model(**tokens).last_hidden_state * tokens.attention_mask[..., None]).sum(1))

    encoders = (lambda: backbone(tokenize(rows, backbone.text_format)), partial(_in_batches, theirs, rows))
    yield from _encoding(f"Encoding {len(rows):,} texts", *encoders, list(train.label), list(test.label))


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
