import io
import os
import re
import struct
import zlib
from functools import partial

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from silva_presets_vision.train.decoding import as_input, decode_all, open_file, usual_size

GREY = np.kron(np.arange(0, 256, 17, dtype=np.uint8).reshape(4, 4), np.ones((8, 8), np.uint8))
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], axis=2)


def decode(path, size=32):
    return decode_all([partial(open_file, path)], size)[0]


@pytest.fixture
def reread(tmp_path):
    def run(image, name="image.png", channels=3, **options):
        image.save(tmp_path / name, **options)
        return as_input(decode(tmp_path / name), channels)

    return run


def assert_shows(found, pixels, atol=1e-6):
    expected = torch.tensor(np.atleast_3d(pixels) / 255).permute(2, 0, 1).float()
    torch.testing.assert_close(found, expected.expand_as(found), atol=atol, rtol=0)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        *[("RGB", f"a.{suffix}") for suffix in ("png", "BMP", "Tiff", "ppm", "gif", "jp2")],
        *[("RGBA", "a.png"), ("P", "a.png"), ("CMYK", "a.tif"), ("PA", "a.tif")],
    ],
)
def test_every_way_to_save_colours_reads_the_same(reread, mode, name):
    image = Image.fromarray(COLOUR)
    assert_shows(reread((image.quantize() if "P" in mode else image).convert(mode), name), COLOUR)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.JPG"), ("RGB", "a.jpeg"), ("LAB", "a.tif")])
def test_lossy_files_keep_their_colours(reread, mode, name):
    options = {} if mode == "LAB" else {"quality": 100, "subsampling": 0}
    assert_shows(reread(Image.fromarray(COLOUR).convert(mode), name, **options), COLOUR, atol=0.1)


@pytest.mark.parametrize(
    ("image", "name"),
    [
        *[(Image.fromarray(GREY).convert(mode), "a.png") for mode in ("L", "LA", "RGB", "P")],
        *[(Image.fromarray(GREY.astype("<u2") * 257), f"a.{s}") for s in ("png", "tif", "pgm")],
        (Image.fromarray((GREY.astype("u2") * 257).astype(">u2")), "a.tif"),
        (Image.fromarray(GREY.astype("f4") / 255), "a.tif"),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_way_to_save_greys_reads_the_same(reread, tmp_path, image, name):
    assert_shows(reread(image, name), GREY)
    assert len(decode(tmp_path / name)) == 1


def test_a_dim_sixteen_bit_picture_keeps_its_levels(reread):
    assert len(reread(Image.fromarray(GREY.astype("u2"))).unique()) == 16


def test_a_grey_model_sees_the_brightness_of_colours(reread):
    image = Image.fromarray(COLOUR)
    assert_shows(reread(image, channels=1), np.asarray(image.convert("L")), atol=0.005)


@pytest.mark.parametrize(("ink", "seen"), [(0, 255 - GREY), (255, GREY)], ids=["black", "white"])
def test_a_drawing_in_the_alpha_channel_stays_visible(reread, ink, seen):
    image = Image.new("RGB", (32, 32), (ink,) * 3)
    image.putalpha(Image.fromarray(GREY))
    assert_shows(reread(image), seen)


def test_a_transparent_palette_entry_is_white(reread):
    found = reread(Image.fromarray(GREY).convert("P"), transparency=0)
    assert_shows(found, np.where(GREY == 0, 255, GREY))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, np.fliplr), (3, partial(np.rot90, k=2)), (6, np.rot90), (8, partial(np.rot90, k=3))],
)
def test_exif_orientation_is_applied(reread, name, orientation, stored):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert_shows(reread(Image.fromarray(stored(GREY)), name, exif=exif), GREY, atol=0.01)


def test_a_malformed_exif_tag_does_not_cost_the_picture(reread):
    # Orientation 6, and a resolution that is text where the standard has a fraction.
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    assert_shows(reread(Image.fromarray(np.rot90(GREY)), "a.jpg", exif=exif), GREY, atol=0.01)


def png_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


def saved(pixels, kind):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty file"),
        (b"<html>Not found</html>", "damaged, or in a format"),
        (saved(COLOUR, "JPEG")[:-80], "cannot be read: .*truncated"),
        (saved(COLOUR, "PNG")[:-60], "cannot be read"),
        (saved(np.full((4, 4), np.nan, "f4"), "TIFF"), "NaN"),
        (png_header(10_000), "10000 x 10000, over the 64,000,000 pixels"),
        (png_header(100_000), "more than the 64,000,000 pixels"),
    ],
    ids=["empty", "text", "cut jpeg", "cut png", "nan", "large", "huge"],
)
def test_a_bad_file_gives_its_reason(tmp_path, content, reason):
    (tmp_path / "a.png").write_bytes(content)
    assert re.search(reason, decode(tmp_path / "a.png"))


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_to_nothing_and_pipes_are_not_opened(tmp_path):
    (tmp_path / "link.png").symlink_to("gone.png")
    os.mkfifo(tmp_path / "pipe.png")
    assert all("not a plain file" in decode(path) for path in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("sizes", "expected"), [([(28, 28)] * 2 + [(900, 900)], 28), ([(640, 480)], 64), ([(1, 3)], 8)]
)
def test_the_size_follows_the_pictures(sizes, expected):
    assert usual_size([partial(Image.new, "L", size) for size in sizes]) == expected
