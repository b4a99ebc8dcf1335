"""Decoded datasets, kept on each node's disk and memory-mapped, so that workers share one copy."""

import errno
import json
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from harness.data.files import in_threads
from harness.data.samples import SPLITS, Sample, sha256
from harness.errors import InputError, unknown
from harness.site import cache_dir

_VERSION = 1
"""Raise it when the files of the cache change."""


@dataclass(frozen=True, eq=False)
class Split:
    """Images with their labels or objects. Classes are evenly spread, so its first images are a fair sample."""

    images: np.ndarray
    """N x size x size x 3, uint8 RGB: a read-only memory map."""
    labels: np.ndarray
    """N int64 places in `Dataset.classes`; -1 for detection."""
    ids: list[str]
    digests: list[str]
    """A hash of each image's content."""
    boxes: list[np.ndarray]
    """Per image, K x 4 float32: x1, y1, x2, y2 in the pixels of `images`, continuous and counted from 0."""
    box_labels: list[np.ndarray]
    """Per image, K int64 places in `Dataset.classes`."""
    difficult: list[np.ndarray]
    """Per image, K bool."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset, decoded and split."""

    classes: tuple[str, ...]
    train: Split
    val: Split
    test: Split
    folder: Path
    """Its files in this node's cache."""

    def split(self, name: str) -> Split:
        if name not in SPLITS:
            raise unknown("split", name, SPLITS)
        return {"train": self.train, "val": self.val, "test": self.test}[name]


@dataclass(frozen=True)
class Plan:
    """Everything that a dataset will hold, worked out without decoding it."""

    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]
    """With boxes in shares of their image's sides."""
    digests: Mapping[str, str]
    """By id."""
    pixels: Callable[[Sample, int], np.ndarray]
    """An image at a size."""
    found: Mapping[str, int] = field(default_factory=dict)
    """How many images each built-in dataset had to draw from."""
    warnings: Sequence[str] = ()

    @cached_property
    def fingerprint(self) -> str:
        rows = [[(one.id, self.digests[one.id], one.label, one.boxes) for one in self.splits[name]] for name in SPLITS]
        return sha256(json.dumps([self.classes, rows]))


def load(plan: Plan, size: int, name: str, settings: object) -> Dataset:
    """The planned dataset, decoded first if need be. `settings` is whatever else its pixels depend on."""
    from filelock import FileLock

    key = sha256(repr((_VERSION, plan.fingerprint, size, settings)))[:32]
    try:
        folder = cache_dir("decoded") / key
        if not _is_whole(folder, plan, size):
            with FileLock(folder.with_suffix(".lock")):
                if not _is_whole(folder, plan, size):
                    _build(folder, plan, size, name)
        return open_folder(folder, size)
    except OSError as error:
        raise InputError(f"Could not cache {name}: {error}. Set AEROBUST_CACHE to a folder with room.") from None


def _is_whole(folder: Path, plan: Plan, size: int) -> bool:
    try:
        sizes = [(folder / name).stat().st_size for name in SPLITS]
    except FileNotFoundError:
        return False
    wanted = [len(plan.splits[name]) * size * size * 3 for name in SPLITS]
    return sizes == wanted and (folder / "index.json").exists()


def _build(folder: Path, plan: Plan, size: int, name: str) -> None:
    partial = folder.with_suffix(".partial")
    for stale in (partial, folder):
        shutil.rmtree(stale, ignore_errors=True)
    count, each = sum(map(len, plan.splits.values())), size * size * 3
    if count * each > shutil.disk_usage(folder.parent).free:
        raise OSError(errno.ENOSPC, f"it needs {count * each / 1e9:,.1f} GB in {folder.parent}")
    partial.mkdir()
    done, told = 0, time.monotonic()
    try:
        for split in SPLITS:
            samples = plan.splits[split]
            step = max(16, 2**27 // each)  # So that memory stays flat however large the dataset is.
            with (partial / split).open("wb") as file:
                for start in range(0, len(samples), step):
                    for image in in_threads(lambda sample: plan.pixels(sample, size), samples[start : start + step]):
                        file.write(image.tobytes())
                        done += 1
                        if time.monotonic() > told + 10:
                            told = time.monotonic()
                            print(f"Decoding {name}: {done:,} of {count:,} images", file=sys.stderr)
        (partial / "index.json").write_text(json.dumps(_index(plan)))
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _index(plan: Plan) -> dict[str, object]:
    place: dict[str | None, int] = {name: index for index, name in enumerate(plan.classes)}
    return {"classes": plan.classes} | {
        name: {
            "ids": [sample.id for sample in samples],
            "digests": [plan.digests[sample.id] for sample in samples],
            "labels": [place.get(sample.label, -1) for sample in samples],
            "counts": [len(sample.boxes) for sample in samples],
            "objects": [(place[box.label], *box[1:]) for sample in samples for box in sample.boxes],
        }
        for name, samples in plan.splits.items()
    }


@lru_cache(maxsize=8)
def open_folder(folder: Path, size: int) -> Dataset:
    index = json.loads((folder / "index.json").read_bytes())

    def split(name: str) -> Split:
        part = index[name]
        shape = (len(part["ids"]), size, size, 3)
        images = np.memmap(folder / name, np.uint8, "r", shape=shape) if shape[0] else np.zeros(shape, np.uint8)
        objects = np.array(part["objects"], np.float64).reshape(-1, 6)
        ends = np.cumsum(part["counts"], dtype=np.int64)

        def per_image(values: np.ndarray) -> list[np.ndarray]:
            return np.split(values, ends)[:-1]

        return Split(
            images,
            np.array(part["labels"], np.int64),
            part["ids"],
            part["digests"],
            boxes=per_image((objects[:, 1:5] * size).astype(np.float32)),
            box_labels=per_image(objects[:, 0].astype(np.int64)),
            difficult=per_image(objects[:, 5].astype(bool)),
        )

    return Dataset(tuple(index["classes"]), split("train"), split("val"), split("test"), folder)
