"""From image files, Pillow images and pixel arrays to tensors of one format."""

import hashlib
import io
import pickle
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median_low

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.core.memory import check_memory
from nystrom.core.messages import reason
from nystrom.core.progress import track
from nystrom.data.rows.base import Rows, digest, take

MAX_PIXELS = 150_000_000
SAMPLED_HEADERS = 64
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Pillow goes by content, and hands some other formats to outside programs.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_LUMA = (0.299, 0.587, 0.114)
#: What makes an image upright, by its EXIF orientation.
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = (5, 6, 7, 8)

#: A file, the bytes of one, or an image that is open.
ImageSource = Path | bytes | Image.Image


@dataclass(frozen=True, eq=False)
class ImageRows(Rows):
    """Images, decoded when asked for. Subsets share ``digests``, so an image is hashed once.

    A name is a key of ``in_memory``, or else a file under ``root``. That of an empty cell stands for a white image.
    """

    root: Path
    names: Sequence[str]
    image: ImageFormat
    in_memory: Mapping[str, ImageSource] = field(default_factory=dict, repr=False)
    digests: dict[str, bytes] = field(default_factory=lambda: {"": b""}, repr=False)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Tensor) -> Tensor:
        return load_images(find_images(take(self.names, index), self.root, self.in_memory), self.image)

    @property
    def ids(self) -> Sequence[str]:
        return self.names

    def subset(self, index: Tensor) -> Rows:
        return replace(self, names=take(self.names, index))

    def with_image_format(self, image: ImageFormat) -> Rows:
        return replace(self, image=image)

    def row_keys(self) -> list[bytes]:
        form, *images = self._contents()
        return [digest(form, image) for image in images]

    def _contents(self) -> Iterator[bytes]:
        yield repr(self.image).encode()
        for name in track(self.names, "Checking images"):
            if name not in self.digests:
                self.digests[name] = _image_digest(self.in_memory.get(name, self.root / name))
            yield self.digests[name]


def find_images(names: Sequence[str], root: Path, in_memory: Mapping[str, ImageSource]) -> list[ImageSource]:
    return [in_memory.get(name, root / name) if name else Image.new("L", (1, 1), 255) for name in names]


def _image_digest(source: ImageSource) -> bytes:
    if not isinstance(source, Path):
        return hashlib.sha256(pickle.dumps(source)).digest()
    try:
        with source.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"Cannot read the image {source}: {reason(error)}. Replace or remove it.") from error


@contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    """Yield an image of which only the header is read, and name the file in whatever goes wrong."""
    if isinstance(source, Image.Image):
        yield source
        return
    file = source if isinstance(source, Path) else io.BytesIO(source)
    path = source if isinstance(source, Path) else f"<{len(source):,} bytes in memory>"
    too_large = f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down."
    Image.init()
    # Pillow warns of odd metadata, and of sizes below our limit. Threads call this, so catch_warnings is unsafe.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        with Image.open(file, formats=[name for name in _DECODERS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(too_large)
            check_memory(12 * image.width * image.height, f"Decoding {path}", "Scale it down.")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except (OSError, SyntaxError, ValueError, EOFError, TypeError) as error:
        cause = "it is damaged, or no image" if isinstance(error, Image.UnidentifiedImageError) else reason(error)
        raise InputError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from error


def typical_format(sources: Sequence[ImageSource]) -> ImageFormat:
    """Return the median upright size of a sample of the images, in colour if any of them is."""
    sizes = []
    colour = False
    for source in sources[:: -(-len(sources) // SAMPLED_HEADERS)]:
        with _opened(source) as image:
            size = image.size
            # Asked for EXIF that its header lacks, a PNG decodes all its pixels. A TIFF turns its size by itself.
            turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            sizes.append(size[::-1] if turned else size)
            colour |= Image.getmodebase(image.mode) != "L"
    widths, heights = zip(*sizes, strict=True)
    return ImageFormat(3 if colour else 1, median_low(heights), median_low(widths))


def _convert_image(source: Image.Image, wanted: ImageFormat) -> Tensor:
    """Return one image upright, on white where it is transparent, and in the wanted format."""
    image = _upright(source)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255 rather than scaling them.
        top = 1 if image.mode == "F" else 65535
        pixels = np.asarray(image).astype(np.float32) / top
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            name = getattr(source, "filename", None) or "An image"
            raise InputError(f"{name} has pixel values outside 0 to {top}. Save it with 8 or 16 bits a channel.")
        return _resize_floats(torch.from_numpy(pixels)[None, None], wanted)[0]
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _resize_bytes(image, wanted)


def describe_steps(wanted: ImageFormat) -> dict[str, object]:
    """Return what ``load_images`` does to an 8-bit image, in its order and in Pillow's words."""
    return {
        "exif_transpose": True,
        "background": "white",
        "mode": "L" if wanted.channels == 1 else "RGB",
        "size": [wanted.width, wanted.height],
        "resample": "BICUBIC",
        "divide_by": 255,
        "layout": "NCHW",
    }


def _upright(image: Image.Image) -> Image.Image:
    """Undo the EXIF orientation. Pillow's ``exif_transpose`` rewrites all tags, and fails on a mistyped one."""
    # A TIFF turns itself while it loads, and drops the tag.
    image.load()
    transpose = _TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if transpose is None else image.transpose(transpose)


def load_images(sources: Sequence[ImageSource], wanted: ImageFormat) -> Tensor:
    """Return image files or Pillow images as one float32 batch in the wanted format."""
    batch = _allocate(len(sources), wanted)
    for index, source in enumerate(sources):
        with _opened(source) as image:
            batch[index] = _convert_image(image, wanted)
    return batch


def array_format(shape: tuple[int, ...]) -> ImageFormat | None:
    """Return the format of an array of shape (n, H, W), (n, C, H, W) or (n, H, W, C); None for any other."""
    if len(shape) == 3:
        return ImageFormat(1, shape[1], shape[2])
    if len(shape) == 4 and shape[1] in (1, 3):
        return ImageFormat(shape[1], shape[2], shape[3])
    if len(shape) == 4 and shape[3] in (1, 3):
        return ImageFormat(shape[3], shape[1], shape[2])
    return None


def convert_pixels(pixels: np.ndarray, wanted: ImageFormat) -> Tensor:
    """Return an array of images, as bytes or within [0, 1], in the wanted format."""
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    elif pixels.shape[1] not in (1, 3):
        pixels = pixels.transpose(0, 3, 1, 2)
    if pixels.dtype != np.uint8:
        return _resize_floats(torch.from_numpy(pixels.astype(np.float32, order="C")), wanted)
    if pixels.shape[2:] == wanted.shape[1:] and pixels.shape[1] <= wanted.channels:
        return _resize_floats(torch.from_numpy(pixels.astype(np.float32, order="C")).div_(255), wanted)
    # Bytes are resized by Pillow, as files are, so a picture gives the same tensor however it is stored.
    batch = _allocate(len(pixels), wanted)
    for index, planes in enumerate(pixels):
        batch[index] = _resize_bytes(
            Image.fromarray(planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)), wanted
        )
    return batch


def _allocate(count: int, wanted: ImageFormat) -> Tensor:
    work = f"A batch of {count:,} images of {wanted.height}×{wanted.width} pixels"
    check_memory(4 * count * wanted.channels * wanted.height * wanted.width, work, "Use smaller images or batches.")
    return torch.empty(count, *wanted.shape, dtype=torch.float32)


def _resize_bytes(image: Image.Image, wanted: ImageFormat) -> Tensor:
    image = image.convert("L" if wanted.channels == 1 else "RGB")
    image = image.resize((wanted.width, wanted.height), Image.Resampling.BICUBIC)
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).float() / 255


def _resize_floats(batch: Tensor, wanted: ImageFormat) -> Tensor:
    if not len(batch):
        return _allocate(0, wanted)
    if batch.shape[1] > wanted.channels:
        batch = (batch * batch.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True).clamp_(0, 1)
    if batch.shape[2:] != wanted.shape[1:]:
        batch = torch.nn.functional.interpolate(batch, wanted.shape[1:], mode="bicubic", antialias=True).clamp_(0, 1)
    return batch.expand(-1, wanted.channels, -1, -1).contiguous()
