"""Decoding image files to 8-bit RGB, and telling them apart by content."""

import hashlib
import math
import mmap
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from harness.errors import InputError

MAX_PIXELS = 80_000_000
MAX_RASTER_BYTES = 2**30
"""Of all the bands of a TIFF or a JPEG 2000, decoded."""
_LARGE_PIXELS = 8_000_000
_one_large_image = threading.Lock()
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "JPEG2000")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_MAGIC = b"\xff\xd8\xff"
_JP2_MAGIC = b"\0\0\0\x0cjP  "
_CODESTREAM_MAGIC = b"\xff\x4f\xff\x51"
_ADVICE = (
    "State the bands that are red, green and blue (counted from 1) and the value that is white, as in "
    "Data(..., bands=(4, 3, 2), scale=3000) or --bands 4,3,2 --scale 3000."
)


class Reading(NamedTuple):
    """How to turn an image that is not 8-bit colour into one."""

    bands: tuple[int, ...] | None = None
    scale: float | None = None


class Facts(NamedTuple):
    """What is known of an image without keeping its pixels."""

    digest: str
    """Of the pixels; but of the bytes for a JPEG, which need not decode the same on every machine."""
    width: int
    height: int
    clipped: float
    """The share of values outside 0 to `scale`."""


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path, "more") from None
    except Exception as error:  # Decoders raise many kinds of error on a damaged file.
        reason = "it is not an image" if isinstance(error, Image.UnidentifiedImageError) else str(error) or repr(error)
        raise InputError(f"Could not read the image {path}: {reason}. Replace or remove the file.") from None


def _too_large(path: Path, found: str) -> InputError:
    return InputError(f"The limit is {MAX_PIXELS:,} pixels an image, but {path} has {found}. Cut it into tiles.")


@contextmanager
def _room_for(path: Path, width: int, height: int, bands: int = 3) -> Iterator[None]:
    """Refuse an image past the limit, and let threads decode large ones only in turn."""
    if width * height > MAX_PIXELS:
        raise _too_large(path, f"{width:,} x {height:,}")
    with _one_large_image if width * height * bands > 3 * _LARGE_PIXELS else nullcontext():
        yield


def _head(path: Path) -> bytes:
    if not path.is_file():
        raise OSError("it is not a plain file")
    with path.open("rb") as file:
        return file.read(32)


def _scaled(path: Path, values: np.ndarray, reading: Reading) -> tuple[Image.Image, float]:
    """An H x W x bands array as RGB, and the share of its values that were clipped."""
    if np.iscomplexobj(values):
        raise InputError(f"{path} holds complex numbers. Save their amplitude as an image of its own.")
    count = values.shape[2]
    bands = reading.bands or {1: (1,), 3: (1, 2, 3)}.get(count)
    scale = 255 if values.dtype == np.uint8 else reading.scale
    if not bands or not scale or max(bands) > count:
        stated = f", but bands={reading.bands}" if bands and max(bands) > count else ""
        raise InputError(f"{path} has {count} band(s) of {values.dtype}{stated}. {_ADVICE}")
    planes, clipped = [], 0
    for band in bands:
        with np.errstate(over="ignore"):  # The lowest float64 is a common mark for no data.
            plane = values[..., band - 1].astype(np.float32)
        clipped += plane.size - int(np.count_nonzero((plane >= 0) & (plane <= scale)))
        np.nan_to_num(plane, copy=False).clip(0, scale, out=plane)
        plane *= 255 / scale
        planes.append(Image.fromarray(plane.round(out=plane).astype(np.uint8)))
    return Image.merge("RGB", planes * (3 // len(planes))), float(clipped / (values[..., 0].size * len(bands)))


def _limit_bytes(path: Path, size: int) -> None:
    if size > MAX_RASTER_BYTES:
        raise InputError(f"{path} decodes to more than the limit of 1 GiB. Cut it into tiles.")


@contextmanager
def _room_for_bands(path: Path, reading: Reading, shape: tuple[int, int, int], kind: str, each: int) -> Iterator[None]:
    """Refuse H x W x bands values, of `each` bytes, that are too many or that nobody has said how to read."""
    height, width, count = shape
    with _room_for(path, width, height, count * each):
        _limit_bytes(path, math.prod(shape) * each)
        if reading == Reading():
            raise InputError(f"{path} has {count} band(s) of {kind}. {_ADVICE}")
        yield


@contextmanager
def _tiff_bands(path: Path, reading: Reading) -> Iterator[tuple[Image.Image, float] | None]:
    """A TIFF by its stated bands and scale, or None for an ordinary picture, which Pillow reads."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page, series = file.pages.first, file.series[0]
        width, height = page.imagewidth, page.imagelength
        count = series.size // (width * height)
        alphas = sum(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples[:1])
        colours = {"RGB": 3, "YCBCR": 3, "SEPARATED": 4}.get(tifffile.PHOTOMETRIC(page.photometric).name, 1)
        ordinary = series.dtype in (np.uint8, np.bool_) and count == colours + alphas
        if page.is_tiled:  # A tile is decoded whole, however little of it the image covers.
            _limit_bytes(path, math.prod(page.chunks) * series.dtype.itemsize)
        if ordinary and not (reading.bands and (alphas or page.photometric == tifffile.PHOTOMETRIC.RGB)):
            yield None
            return
        shape = height, width, count
        with _room_for_bands(path, reading, shape, str(series.dtype), series.dtype.itemsize):
            values = np.moveaxis(series.asarray(), (series.axes.index("Y"), series.axes.index("X")), (0, 1))
            image, clipped = _scaled(path, values.reshape(shape), reading)
            image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
            ImageOps.exif_transpose(image, in_place=True)
            yield image, clipped


@contextmanager
def _jpeg2000_bands(path: Path, reading: Reading) -> Iterator[tuple[Image.Image, float] | None]:
    """The same for a JPEG 2000. Pillow would stretch Sentinel-2's 15 bits to 16, and cut deep colour to 8."""
    from imagecodecs import jpeg2k_decode

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.find(_CODESTREAM_MAGIC)
        if start < 0:
            raise ValueError("it ends before its pixels")
        right, bottom, left, top, count = struct.unpack_from(">8x4I16xH", content, start)  # The SIZ marker.
        bits = 1 + max(depth & 0x7F for depth in content[start + 42 : start + 42 + 3 * count : 3])
    if bits <= 8 and count <= 4:
        yield None
        return
    shape = bottom - top, right - left, count
    with _room_for_bands(path, reading, shape, f"{bits} bits", 4):  # The decoder works in 32 bits.
        yield _scaled(path, jpeg2k_decode(path.read_bytes(), planar=False).reshape(shape), reading)


def _is_rescaled(image: ImageFile.ImageFile, head: bytes) -> bool:
    """Whether Pillow would change the values of this image of more than 8 bits."""
    if image.format == "PPM":
        arguments = image.tile[0].args  # They end with the largest value, unless the values are read as they are.
        return isinstance(arguments, tuple) and image.mode in ("I", "RGB") and arguments[-1] > 255
    return image.format == "PNG" and head[24] == 16 and not image.mode.startswith("I")


@contextmanager
def _decoded(path: Path, head: bytes, reading: Reading) -> Iterator[tuple[Image.Image, float]]:
    for magic, by_bands in ((_TIFF_MAGIC, _tiff_bands), ((_JP2_MAGIC, _CODESTREAM_MAGIC), _jpeg2000_bands)):
        with by_bands(path, reading) if head.startswith(magic) else nullcontext() as found:
            if found:
                yield found
                return
    with Image.open(path, formats=_FORMATS) as image, _room_for(path, *image.size):
        if _is_rescaled(image, head):
            raise InputError(f"{path} is a {image.format} of more than 8 bits a band. Save it as a TIFF. {_ADVICE}")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            yield _scaled(path, np.asarray(image)[..., None], reading)
            return
        colour = image.convert("RGBA") if "transparency" in image.info else image
        colour = colour if colour.mode == "RGB" else colour.convert("RGB")
        yield _scaled(path, np.asarray(colour), reading) if reading.bands else (colour, 0.0)


def _digest(path: Path, image: Image.Image | None) -> str:
    if image is None:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256(str(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()


def inspect(path: Path, reading: Reading) -> Facts:
    """An image's digest and size. A JPEG is not decoded, so damage past its header goes unseen."""
    with _reporting(path):
        head = _head(path)
        if head.startswith(_JPEG_MAGIC):
            with Image.open(path, formats=_FORMATS) as header, _room_for(path, *header.size):
                turned = header.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                width, height = header.size[::-1] if turned else header.size
                return Facts(_digest(path, None), width, height, 0.0)
        with _decoded(path, head, reading) as (image, clipped):
            return Facts(_digest(path, image), *image.size, clipped)


def read(path: Path, size: int, reading: Reading, digest: str | None = None) -> np.ndarray:
    """An image as size x size x 3 uint8. If a digest is given, the file must still have it."""
    with _reporting(path):
        head = _head(path)
        with _decoded(path, head, reading) as (image, _):
            if digest and digest != _digest(path, None if head.startswith(_JPEG_MAGIC) else image):
                raise InputError(f"{path} changed while it was in use. Run the command again.")
            return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def verify(path: Path, reading: Reading) -> str:
    """Decode a whole image, and return its Pillow mode. One that is read by stated bands counts as RGB."""
    with _reporting(path), _decoded(path, _head(path), reading):
        if reading != Reading():
            return "RGB"
        with Image.open(path, formats=_FORMATS) as image:
            return image.mode
