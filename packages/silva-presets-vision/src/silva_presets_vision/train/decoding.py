"""From a picture as it was saved to the pixels that a model sees."""

import math
import statistics
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor
from torchvision.transforms.functional import rgb_to_grayscale

Opener: TypeAlias = Callable[[], Image.Image]
Pixels: TypeAlias = NDArray[Any]
"""(1 or 3, size, size): uint8, or float32 on a scale of 1 for pictures of more than 8 bits."""

MAX_PIXELS = 64_000_000
SMALLEST_SIZE, LARGEST_AUTO_SIZE = 8, 64

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
# Pictures in a format that cannot be read are still reported, not passed over as stray files.
_SUFFIXES = frozenset(
    [
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".tif",
        ".tiff",
        ".webp",
        ".avif",
        ".jp2",
        ".pbm",
        ".pgm",
        ".ppm",
        ".pnm",
        ".heic",
        ".heif",
        ".jxl",
        ".svg",
        ".psd",
        ".tga",
        ".dcm",
        ".dng",
        ".cr2",
        ".cr3",
        ".nef",
        ".arw",
    ]
)
_SIZE_SAMPLE = 200
_MOST_THREADS = 4
_NEARLY_WHITE = 224
_ONE_LARGE_PICTURE = threading.Lock()


class _Unusable(Exception):
    """A picture that is left out, with the reason."""


def open_file(path: Path) -> Image.Image:
    """Read a file's header."""
    if not path.is_file():
        raise _Unusable("is a broken link or not a plain file")
    if not path.stat().st_size:
        raise _Unusable("is an empty file")
    return Image.open(path, formats=_FORMATS)


def is_picture(path: Path) -> bool:
    """Whether the file's name or, failing that, its header is a picture's."""
    if path.suffix.strip().casefold() in _SUFFIXES:
        return True
    with suppress(Exception), _quiet(), open_file(path):
        return True
    return False


def usual_size(openers: Sequence[Opener]) -> int:
    """The pictures' median side, as a multiple of 4 that is quick to train on."""
    sides = []
    for opener in openers[:: max(1, len(openers) // _SIZE_SAMPLE)]:
        with suppress(Exception), _quiet(), opener() as image:
            sides.append(math.sqrt(image.width * image.height))
    side = 4 * round(statistics.median(sides or [0]) / 4)
    return min(max(side, SMALLEST_SIZE), LARGEST_AUTO_SIZE)


def decode_all(openers: Sequence[Opener], size: int) -> list[Pixels | str]:
    """Each picture's pixels, or the reason why it has none."""
    threads = min(torch.get_num_threads(), _MOST_THREADS)
    with _quiet(), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(lambda opener: _decode(opener, size), openers))


def as_input(pixels: Pixels, channels: int) -> Tensor:
    """A (channels, size, size) float tensor, from 0 for black to 1 for white."""
    image = torch.from_numpy(pixels)
    image = image / 255 if image.dtype == torch.uint8 else image
    if len(image) > channels:
        image = rgb_to_grayscale(image)
    return image.expand(channels, -1, -1)


@contextmanager
def _quiet() -> Iterator[None]:
    """Pillow's warnings about odd metadata and large pictures name no file."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.")
        yield


def _decode(opener: Opener, size: int) -> Pixels | str:
    try:
        with closing(opener()) as image:
            saved = f"{image.width} x {image.height}"
            image.draft(None, (4 * size, 4 * size))  # A JPEG decodes at a fraction of its size.
            count = image.width * image.height
            if count > MAX_PIXELS:
                return f"is {saved}, over the {MAX_PIXELS:,} pixels allowed; save a smaller copy"
            with _ONE_LARGE_PICTURE if count > MAX_PIXELS / _MOST_THREADS else nullcontext():
                return _pixels(image, size)
    except _Unusable as error:
        return str(error)
    except Image.DecompressionBombError:
        return f"has far more than the {MAX_PIXELS:,} pixels allowed; save a smaller copy"
    except UnidentifiedImageError:
        return "is damaged, or in a format that cannot be read; save it as PNG or JPEG"
    # Pillow's decoders raise many kinds of exception on a damaged file.
    except Exception as error:
        return f"cannot be read: {getattr(error, 'strerror', None) or error}"


def _pixels(image: Image.Image, size: int) -> Pixels:
    image.load()
    # Pillow turns the pixels before it rewrites the metadata, which many cameras get wrong.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    full_scale = 1 if image.mode == "F" else 65535
    flat = _flattened(image).resize((size, size), Image.Resampling.BILINEAR, reducing_gap=3)
    pixels: Pixels = np.atleast_3d(np.asarray(flat)).transpose(2, 0, 1)
    if flat.mode == "F":
        if not np.isfinite(pixels).all():
            raise _Unusable("holds NaN or infinity")
        return np.divide(pixels, full_scale, dtype=np.float32)
    is_grey = (pixels == pixels[:1]).all()
    return (pixels[:1] if is_grey else pixels).copy()


def _flattened(image: Image.Image) -> Image.Image:
    """The picture in RGB, 8-bit grey or, if it is deeper, floating-point grey."""
    if image.mode.startswith(("I", "F")):
        return Image.fromarray(np.asarray(image, dtype=np.float32))
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    on_white = _on("white", image)
    # A white drawing would vanish on white.
    is_blank = np.asarray(on_white.getextrema()).min() >= _NEARLY_WHITE
    return _on("black", image) if is_blank else on_white


def _on(background: str, image: Image.Image) -> Image.Image:
    canvas = Image.new("RGB", image.size, background)
    canvas.paste(image, mask=image)
    return canvas
