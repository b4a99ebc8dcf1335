import struct
import zlib

import imagecodecs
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


@pytest.mark.parametrize("container", ["jp2", "j2k"])
@pytest.mark.parametrize(("count", "bits"), [(1, 12), (1, 15), (1, 16), (3, 16), (4, 16), (5, 15)])
def test_a_deep_jpeg_2000_keeps_its_values(tmp_path, container, count, bits):
    values = np.tile(np.arange(1, count + 1, dtype=np.uint16) * 600, (32, 48, 1)).squeeze()
    file = tmp_path / "a.jp2"
    file.write_bytes(imagecodecs.jpeg2k_encode(values, level=0, codecformat=container, bitspersample=bits))
    bands = (count, 2, 1) if count > 1 else (1,)
    assert (read(file, 8, Reading(bands, 3000)) == np.multiply(bands, 51)).all()
    with pytest.raises(InputError, match=f"{count} band.* of {bits} bits.*scale="):
        inspect(file, Reading())


@pytest.mark.parametrize(("kind", "largest"), [("P6", 65535), ("P6", 4095), ("P5", 4095), ("P5", 65535)])
def test_a_deep_ppm_is_never_rescaled(tmp_path, kind, largest):
    file = tmp_path / "a.ppm"
    file.write_bytes(f"{kind} 1 1 {largest}\n".encode() + struct.pack(">3H", 1200, 1200, 1200))
    if (kind, largest) == ("P5", 65535):
        assert (read(file, 8, Reading(scale=3000)) == 102).all()
    else:
        with pytest.raises(InputError, match="Save it as a TIFF"):
            read(file, 8, Reading(scale=3000))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_upright_however_it_is_read(tmp_path, orientation):
    values = np.random.RandomState(0).randint(0, 256, (6, 10, 3), np.uint8)
    for name, stored in (("a.tif", values), ("b.tif", values.astype(np.uint16) * 10)):
        tifffile.imwrite(tmp_path / name, stored, photometric="rgb", extratags=[(274, "H", 1, orientation, True)])
    by_pillow = inspect(tmp_path / "a.tif", Reading())
    assert inspect(tmp_path / "a.tif", Reading((1, 2, 3))) == by_pillow
    assert inspect(tmp_path / "b.tif", Reading(scale=2550)) == by_pillow


@pytest.mark.filterwarnings("error")
def test_odd_tiffs(tmp_path):
    file = tmp_path / "a.tif"
    tifffile.imwrite(file, np.tile(np.uint8([10, 20]), (8, 8, 1)), photometric="minisblack", extrasamples=[2])
    assert (read(file, 8, Reading((2,))) == 20).all()
    tifffile.imwrite(file, np.full((8, 8), np.finfo(np.float64).min))
    assert inspect(file, Reading(scale=1)).clipped == 1
    tifffile.imwrite(file, np.full((8, 8), 1j, np.complex64))
    with pytest.raises(InputError, match="complex numbers"):
        inspect(file, Reading(scale=1))
    tifffile.imwrite(file, np.zeros((16, 16), np.uint16), tile=(16, 16), compression="zstd")
    with tifffile.TiffFile(file, mode="r+") as opened:
        for side in ("TileWidth", "TileLength"):
            opened.pages.first.tags[side].overwrite(60_000)
    with pytest.raises(InputError, match="limit of 1 GiB"):
        inspect(file, Reading(scale=1))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_the_pixel_limit(tmp_path, side):
    with pytest.raises(InputError, match="limit is 80,000,000 pixels"):
        inspect(png(tmp_path / "a.png", side, side, 8), Reading())


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "webp", "jp2"])
@pytest.mark.parametrize("kept", [0.01, 0.2, 0.9])
def test_a_truncated_image_is_named(make, tmp_path, suffix, kept):
    file = make.image(tmp_path / f"a.{suffix}", (32, 32))
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(InputError, match=file.name):
        read(file, 8, Reading())
