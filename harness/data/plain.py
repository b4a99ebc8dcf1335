"""Datasets with their own text formats: UCAS-AOD and NWPU VHR-10."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.data import pairing
from harness.data.files import File, walk
from harness.data.pairing import Annotation, Images, within
from harness.data.samples import Box, Listing, Sample
from harness.data.text import number, read_lines
from harness.errors import InputError

NWPU_CLASSES = (
    "airplane",
    "ship",
    "storage tank",
    "baseball diamond",
    "tennis court",
    "basketball court",
    "ground track field",
    "harbor",
    "bridge",
    "vehicle",
)
_UCAS_CARS = 510
"""The rearranged UCAS-AOD numbers its planes after this many images of cars."""


def _labelled(
    images: Sequence[File], labels: Sequence[File], parse: Callable[[Path], Annotation], listing: Listing
) -> list[Sample]:
    """Images that must each have a label file. Other text files are passed over unless named like the images."""
    pairs, orphans = Images(images).paired(file for file in labels if file.suffix == "txt")
    for file in orphans:
        if re.fullmatch(r"[Pp]?\d+", file.stem):
            raise pairing.missing_image(file)
    listing.warn("Text files that belong to no image are left out", orphans)
    for image in images:
        if image.is_image and image not in pairs:
            raise InputError(f"{image.path} has no label file {image.stem}.txt. Restore it or remove the image.")
    annotations = pairing.parse_all(f"{parse.__name__} 1", parse, list(pairs.values()))
    return [
        Sample(image.stem.upper(), image.path, boxes=annotation.boxes, source=annotation.source)
        for image, annotation in zip(pairs, annotations, strict=True)
    ]


def _parse_ucas(path: Path) -> Annotation:
    boxes = []
    for where, line in read_lines(path):
        words = line.split()
        label = words.pop(0) if words[0].isalpha() and len(words) == 14 else ""
        if len(words) != 13:
            raise InputError(f"{where}: expected 13 numbers with spaces or tabs between, but found {len(words)}.")
        *corners, _, left, top, width, height = (number(word, where) for word in words)
        box = pairing.enclosing(label, corners)
        # The line's upright box is only near the corners' own, but far from it if the columns are in another order.
        if not (box.x1 <= left + width / 2 <= box.x2 and box.y1 <= top + height / 2 <= box.y2):
            raise InputError(
                f"{where}: expected four corners, an angle, and left, top, width and height of the same object, "
                "but the corners and the box lie apart. Restore the order of the columns."
            )
        boxes.append(box)
    return Annotation(boxes)


def read_ucas_aod(root: Path) -> Listing:
    """UCAS-AOD in `CAR` and `PLANE`, or rearranged into `AllImages`. Both give the same ids, and so the same split."""
    files = walk(root)
    listing = Listing()
    for label in ("car", "plane"):
        mine = within(files, label)
        for sample in _labelled(mine, mine, _parse_ucas, listing):
            boxes = [box._replace(label=box.label or label) for box in sample.boxes]
            listing.samples.append(sample._replace(id=f"{label.upper()}/{sample.id}", boxes=boxes))
    if not listing.samples:
        for sample in _labelled(within(files, "AllImages"), within(files, "Annotations"), _parse_ucas, listing):
            place = int(number(sample.id.removeprefix("P"), f"The name of {sample.path}"))
            name = f"CAR/P{place:04}" if place <= _UCAS_CARS else f"PLANE/P{place - _UCAS_CARS:04}"
            listing.samples.append(sample._replace(id=name))
    _warn_of_the_rest(listing, files, "Images outside CAR and PLANE, such as the negatives, are left out")
    return listing


def _parse_nwpu(path: Path) -> Annotation:
    boxes = []
    for where, line in read_lines(path):
        words = re.findall(r"[^\s(),;]+", line)
        if len(words) != 5:
            raise InputError(f"{where}: expected (x1,y1),(x2,y2),class but found {line[:60]!r}. Correct the file.")
        x1, y1, x2, y2, index = (number(word, where) for word in words)
        if index not in range(1, len(NWPU_CLASSES) + 1):
            raise InputError(f"{where}: unknown class {words[4]}. Expected 1 to {len(NWPU_CLASSES)}.")
        boxes.append(Box(NWPU_CLASSES[int(index) - 1], x1, y1, x2, y2))
    return Annotation(boxes)


def read_nwpu(root: Path) -> Listing:
    """NWPU VHR-10, with its negative images as images with no objects."""
    files = walk(root)
    listing = Listing()
    listing.samples += _labelled(
        within(files, "positive image set"), within(files, "ground truth"), _parse_nwpu, listing
    )
    negatives = Images(within(files, "negative image set")).files
    listing.samples += [Sample(f"negative/{file.stem}", file.path) for file in negatives]
    _warn_of_the_rest(listing, files, "Images outside the positive and negative image sets are left out")
    return listing


def _warn_of_the_rest(listing: Listing, files: Sequence[File], what: str) -> None:
    used = {sample.path for sample in listing.samples}
    listing.warn(what, (file for file in files if file.is_image and file.path not in used))
