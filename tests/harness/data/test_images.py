import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from harness.data.images import Reading, inspect, read
from harness.errors import InputError


def png(path, width, height, depth, data=b""):
    """A colour PNG, written by hand because Pillow cannot write these."""
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(data),
        b"IEND",
    ]
    body = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(body))
    return path


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["L.png", "LA.png", "RGBA.png", "P.png", "P.gif", "CMYK.jpg", "RGB.tif", "RGBA.tif", "P.tif", "CMYK.tif"]
)
def test_colour_modes(tmp_path, name):
    mode = name.partition(".")[0]
    colour = (102, 102, 102) if mode.startswith("L") else (204, 102, 51)
    Image.new("RGB", (12, 10), colour).convert(mode).save(tmp_path / name)
    assert np.abs(read(tmp_path / name, 8, Reading()).astype(int) - colour).max() <= 2


def test_exif_orientation_is_applied(tmp_path):
    image = Image.new("RGB", (32, 16))
    image.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[274] = 6
    image.save(tmp_path / "a.jpg", exif=exif)
    assert inspect(tmp_path / "a.jpg", Reading())[1:3] == (16, 32)
    pixels = read(tmp_path / "a.jpg", 8, Reading())
    assert pixels[0].min() > 240
    assert pixels[-1].max() < 15


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_a_multi_band_tiff_is_read_as_stated(tmp_path, planar):
    bands = np.array([0, 600, 1200, 9000, 7], np.uint16)
    values = (
        np.broadcast_to(bands, (8, 8, 5)) if planar == "contig" else np.broadcast_to(bands[:, None, None], (5, 8, 8))
    )
    file = tmp_path / "a.tif"
    tifffile.imwrite(file, values, photometric="minisblack", planarconfig=planar)
    assert (read(file, 8, Reading((4, 3, 2), 3000)) == (255, 102, 51)).all()
    assert inspect(file, Reading((4, 3, 2), 3000)).clipped == pytest.approx(1 / 3)
    for reading in (Reading(), Reading(scale=3000), Reading((4, 3, 2)), Reading((6, 3, 2), 3000)):
        with pytest.raises(InputError, match=r"a\.tif has 5 band.*bands=.*scale="):
            read(file, 8, reading)


def test_deep_images_are_never_clipped_silently(tmp_path, check):
    grey = tmp_path / "own/a/grey.png"
    grey.parent.mkdir(parents=True)
    Image.fromarray(np.full((8, 8), 1200, np.uint16)).save(grey)
    tifffile.imwrite(tmp_path / "rgb.tif", np.full((8, 8, 3), 1200, np.uint16), photometric="rgb")
    tifffile.imwrite(tmp_path / "float.tif", np.full((8, 8), 1200, np.float32))
    tifffile.imwrite(tmp_path / "nir.tif", np.zeros((8, 8, 4), np.uint8), photometric="rgb", extrasamples=[0])
    for file in (grey, tmp_path / "rgb.tif", tmp_path / "float.tif"):
        assert (read(file, 8, Reading(scale=3000)) == 102).all()
    for file in (grey, *tmp_path.glob("*.tif"), png(tmp_path / "deep.png", 1, 1, 16, bytes(7))):
        with pytest.raises(InputError, match="scale="):
            inspect(file, Reading())
    assert "clipped (1): a/grey.png" in str(check("imagefolder", tmp_path / "own", "--scale", 1000)["warnings"])


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_the_pixel_limit(tmp_path, side):
    with pytest.raises(InputError, match="limit is 80,000,000 pixels"):
        inspect(png(tmp_path / "a.png", side, side, 8), Reading())


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp"])
@pytest.mark.parametrize("kept", [0.01, 0.2, 0.9])
def test_a_truncated_image_is_named(make, tmp_path, suffix, kept):
    file = make.image(tmp_path / f"a.{suffix}", (32, 32))
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(InputError, match=file.name):
        read(file, 8, Reading())
