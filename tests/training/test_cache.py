import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.samples import write_images

FROZEN = ["--config", "backbone/lenet", "--model.backbone.trainable", "false", "--config", "head/prototypes"]


@pytest.fixture
def encodes(cli, capsys):
    write_images("images")

    def run(*flags):
        cli("fit", "--data.path", "images", *FROZEN, *flags)
        return "Encoding" in capsys.readouterr().err

    assert run()
    return run


def test_the_same_images_hit_wherever_they_are(encodes):
    shutil.move("images", "moved")
    assert not encodes("--data.path", "moved")


def test_other_weights_cuts_and_precisions_miss(encodes):
    assert encodes("--seed_everything", 1)
    assert encodes("--model.backbone.layer", "pool1")
    assert encodes("--trainer.precision", "bf16-mixed")


def test_a_changed_image_misses_even_with_its_old_date(encodes):
    image = Path("images/train/red/0.png")
    before = image.stat()
    Image.open(image).rotate(90).save(image)
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert encodes()


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:900] + b"oops" + b[904:]])
def test_a_damaged_entry_is_rebuilt(encodes, damage):
    [entry] = Path("cache/features").glob("*/*")
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert encodes()
    assert entry.read_bytes() == whole
