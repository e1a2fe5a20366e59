import os
import pickle
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from nystrom.core.inputs import ImageFormat
from nystrom.data import Schema, read_dataset
from tests.data.checks import everything, labels, read_inputs, refused, said

RED = Image.new("RGB", (6, 4), "red")
NOISE = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


@pytest.fixture
def folder(write, tmp_path):
    write("pets/cat/a.png", RED)
    write("pets/cat/b.PNG", RED.resize((60, 50)))
    write("pets/dog/deep/c.bmp", Image.fromarray(NOISE))
    return tmp_path / "pets"


def test_a_folder_of_classes_with_litter(write, folder, notices):
    for name in (".git/x.png", "__MACOSX/cat/a.png", "cat/._a.png", "cat/Thumbs.db", "cat/.DS_Store", "cat/d.heic"):
        write(f"pets/{name}", "litter")
    (folder / "fox").mkdir()
    (folder / "cat" / "loop").symlink_to(folder)
    dataset = read_dataset(folder)
    rows = dataset.splits["train"].rows
    assert list(rows.ids) == ["cat/a.png", "cat/b.PNG", "dog/deep/c.bmp"]
    assert labels(dataset) == ["cat", "cat", "dog"]
    assert dataset.schema.image == ImageFormat(3, 4, 6)
    assert rows.lazy
    assert torch.equal(
        pickle.loads(pickle.dumps(rows))[torch.tensor([2])][0], torch.tensor(NOISE).permute(2, 0, 1) / 255
    )
    assert rows[torch.arange(0)].shape == (0, 3, 4, 6)
    assert said(notices, "skipped 1 file", "d.heic")
    assert said(notices, "no images in 'fox'")


MODES = {
    "grey.png": (Image.new("L", (6, 4), 51), [0.2] * 3),
    "bits.png": (Image.new("1", (6, 4), 1), [1] * 3),
    "palette.gif": (RED.convert("P"), [1, 0, 0]),
    "opaque.png": (RED.convert("RGBA"), [1, 0, 0]),
    "clear.png": (Image.new("RGBA", (6, 4), (0, 0, 0, 0)), [1, 1, 1]),
    "cmyk.JPG": (RED.convert("CMYK"), [1, 0, 0]),
    "sixteen.png": (Image.fromarray(np.full((9, 9), 13107, np.uint16)), [0.2] * 3),
    "sixteen.tif": (Image.fromarray(np.full((9, 9), 13107, np.uint16)), [0.2] * 3),
    "floats.tif": (Image.new("F", (6, 4), 0.2), [0.2] * 3),
}


@pytest.mark.parametrize("name", MODES)
def test_every_mode_gives_its_colour(write, folder, name):
    image, colour = MODES[name]
    rows = read_inputs(write(name, image), read_dataset(folder).schema)
    assert list(rows.ids) == [name]
    assert everything(rows)[0].mean((1, 2)).tolist() == pytest.approx(colour, abs=0.01)


@pytest.mark.parametrize("ending", ["png", "tiff"])
def test_exif_rotation_is_undone(write, tmp_path, ending):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write(f"a.{ending}", Image.fromarray(NOISE).transpose(Image.Transpose.ROTATE_90), exif=exif)
    rows = read_dataset(tmp_path, labels_optional=True).splits["unlabeled"].rows
    assert torch.equal(everything(rows)[0], torch.tensor(NOISE).permute(2, 0, 1) / 255)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mistyped_exif_tag_does_not_stop_the_rotation(write, tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = orientation, "camera"
    clean = write("clean.jpg", Image.fromarray(NOISE), exif=exif)
    # The maker's name, which is text, becomes the value of a tag that must be a fraction.
    text_tag, fraction_tag = (struct.pack(">HH", tag, 2) for tag in (ExifTags.Base.Make, ExifTags.Base.XResolution))
    assert clean.read_bytes().count(text_tag) == 1
    write("mistyped.jpg", clean.read_bytes().replace(text_tag, fraction_tag))
    with Image.open(clean) as image:
        upright = torch.tensor(np.array(ImageOps.exif_transpose(image))).permute(2, 0, 1) / 255
    rows = read_dataset(tmp_path, labels_optional=True).splits["unlabeled"].rows
    assert torch.equal(everything(rows), torch.stack([upright, upright]))


def test_one_class_map_whatever_the_accents_or_missing_classes(write, tmp_path):
    for name in ("train/ant/a.png", "train/cafe\u0301/a.png", "test/caf\u00e9/a.png"):
        write(name, RED.convert("L"))
    dataset = read_dataset(tmp_path)
    assert (dataset.schema.classes, dataset.schema.shape) == (["ant", "caf\u00e9"], (1, 4, 6))
    assert dataset.splits["test"].targets.tolist() == [1]
    assert list(read_inputs(tmp_path, dataset.schema).ids) == ["test/caf\u00e9/a.png"]
    write("test/bee/a.png", RED)
    with refused("a.png has the label 'bee'"):
        read_dataset(tmp_path)


def test_files_images_and_arrays_give_one_tensor(folder):
    dataset = read_dataset(folder).with_image_format(ImageFormat(3, 9, 7))
    schema = Schema.from_dict(dataset.schema.to_dict())
    expected = dataset.splits["train"].rows[torch.tensor([2])]
    assert expected.shape == (1, *schema.shape) == (1, 3, 9, 7)
    for given in ([folder / "dog/deep/c.bmp"], [Image.fromarray(NOISE)], NOISE[None], expected):
        assert torch.equal(schema.preprocess(given), expected)
    assert torch.equal(read_dataset(folder, schema=schema).splits["train"].rows[torch.tensor([2])], expected)


@pytest.mark.parametrize("kept", [0, 60])
def test_an_unreadable_image_is_named(write, folder, kept):
    whole = write("pets/cat/bad.png", Image.fromarray(NOISE)).read_bytes()
    write("pets/cat/bad.png", whole[:kept])
    with refused(r"Cannot read the image .*bad\.png"):
        everything(read_dataset(folder).splits["train"].rows)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(write, folder, side):
    whole = (folder / "cat/a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + whole[24:29]
    write("pets/cat/huge.png", whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:])
    with refused(r"huge\.png has more than 150,000,000 pixels"):
        read_dataset(folder)


def test_the_fingerprint_follows_content_and_format_only(folder):
    def fingerprint(path, size=4):
        return read_dataset(path).with_image_format(ImageFormat(3, size, size)).splits["train"].rows.fingerprint()

    first = fingerprint(folder)
    moved = folder.rename(folder.with_name("moved"))
    assert fingerprint(moved) == first != fingerprint(moved, size=5)
    path = moved / "dog/deep/c.bmp"
    before = path.stat()
    RED.save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert fingerprint(moved) != first
