"""What a reader finds on disk, before any image is decoded."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Task = Literal["classification", "detection"]
Shares = tuple[float, float, float]
SPLITS = ("train", "val", "test")


class Box(NamedTuple):
    """An object. Corners are continuous pixel coordinates, with (0, 0) at the image's top left corner."""

    label: str
    x1: float
    y1: float
    x2: float
    y2: float
    difficult: bool = False


class Sample(NamedTuple):
    """One image, with its class (classification) or its objects (detection)."""

    id: str
    """Unique and the same on every machine, such as the path below the dataset's folder."""
    path: Path
    label: str | None = None
    split: str | None = None
    """`train`, `val` or `test`, if the dataset has its own splits."""
    boxes: Sequence[Box] = ()
    source: Path | None = None
    """The file that holds the annotation, for messages."""
    stated_size: tuple[float, float] | None = None
    """The width and height that the annotation gives for the image."""
    relative: bool = False
    """Whether the boxes are in shares of the width and height instead of pixels."""


@dataclass
class Listing:
    """A reader's findings, with a sentence for each thing that it left out."""

    samples: list[Sample] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    declared: Sequence[str] = ()
    """Classes that the files name, whether or not any object has them."""
    without_images: Sequence[str] = ()
    """The label of each object, in a copy that has annotations only."""
    classes: tuple[str, ...] = ()
    """Filled in once the reader is done."""

    def warn(self, what: str, names: Iterable[object]) -> None:
        self.warnings += counted(what, names)


def counted(what: str, names: Iterable[object]) -> list[str]:
    """A warning with a count and the first few names, or none if there are no names."""
    listed = [str(name) for name in names]
    more = ", ..." if len(listed) > 6 else ""
    return [f"{what} ({len(listed):,}): {', '.join(listed[:6])}{more}"] if listed else []


def folded(name: str) -> str:
    """A name without its letter case and punctuation, which differ between copies of a dataset."""
    return re.sub(r"[\W_]+", "", name.casefold())


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
