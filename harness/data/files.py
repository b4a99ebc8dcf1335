"""Listing a dataset's files, and remembering what was worked out from each until it changes."""

import json
import os
import re
import time
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from harness.data.samples import sha256
from harness.errors import InputError
from harness.site import cache_dir

T = TypeVar("T")
R = TypeVar("R")

IMAGE_SUFFIXES = frozenset({"bmp", "gif", "jfif", "jp2", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"})
MAX_DEPTH = 32
_LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini"})
_SETTLED_NS = 2 * 10**9
"""A file this young could change again within one tick of its file system's clock, so it is not remembered."""
_SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class File(NamedTuple):
    """A file below a dataset's folder. Names are in one Unicode form on every system."""

    path: Path
    folders: tuple[str, ...]
    stem: str
    suffix: str
    """In lower case, without the dot."""
    name: str

    @property
    def is_image(self) -> bool:
        return self.suffix in IMAGE_SUFFIXES

    def __str__(self) -> str:
        return "/".join((*self.folders, self.name))


def normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def split_named(name: str) -> str | None:
    """The split that a folder or list of this name holds: `Validation` and `val2017` give `val`."""
    return _SPLIT_NAMES.get(name.casefold().rstrip("0123456789"))


def split_within(name: str) -> str | None:
    """The split that one word of a name gives, as in `instances_val2017` or `seg_train`."""
    splits = {split_named(word) for word in re.findall("[A-Za-z]+", name)} - {None}
    return splits.pop() if len(splits) == 1 else None


def walk(root: Path) -> list[File]:
    """Every file below a folder in order, following links, without hidden files and other litter."""
    found: list[File] = []

    def visit(folder: Path, parts: tuple[str, ...], above: tuple[Path, ...]) -> None:
        real = folder.resolve()
        if real in above:
            raise InputError(f"{folder} links back to a folder above it. Remove the link.")
        if len(parts) > MAX_DEPTH:
            raise InputError(f"{folder} is nested past the limit of {MAX_DEPTH} folders. Flatten the dataset.")
        with os.scandir(folder) as entries:
            named = sorted(((normal(entry.name), entry) for entry in entries), key=lambda pair: pair[0])
        for name, entry in named:
            if name.startswith(".") or name.casefold() in _LITTER:
                continue
            if entry.is_dir():
                visit(folder / entry.name, (*parts, name), (*above, real))
            else:
                stem, dot, suffix = name.rpartition(".")
                found.append(File(folder / entry.name, parts, stem or name, suffix.lower() if dot else "", name))

    try:
        visit(root, (), ())
    except OSError as error:
        raise InputError(f"Could not list the dataset's folder {error.filename}: {error.strerror}.") from None
    return found


def in_threads(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`map` on the cores at hand. An error stops the work that has not begun."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chunks = [items[start : start + 16] for start in range(0, len(items), 16)]
    pool = ThreadPoolExecutor(min(cores, 8))
    try:
        for results in pool.map(lambda chunk: [function(item) for item in chunk], chunks):
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def remembered(kind: str, function: Callable[[Path], Any], paths: Sequence[Path]) -> list[Any]:
    """`function` of each file, as JSON would return it. It is called only for files that are new or have changed.

    `kind` must name everything else that the result depends on.
    """
    settled = time.time_ns() - _SETTLED_NS
    home = cache_dir("files")
    known: dict[str, dict[str, list[Any]]] = {}
    results: list[Any] = [None] * len(paths)
    stale = []
    for index, path in enumerate(paths):
        folder, _, name = str(path).rpartition(os.sep)
        if folder not in known:
            known[folder] = {}
            with suppress(OSError, ValueError):
                known[folder] = json.loads((home / sha256(f"{kind} {folder}")).read_bytes())
        try:
            status = path.stat()
        except OSError as error:
            raise InputError(f"Could not read {path}: {error.strerror}. Restore the file.") from None
        stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        entry = known[folder].get(name)
        if entry and entry[0] == stamp:
            results[index] = entry[1]
        else:
            stale.append((index, folder, name, stamp if status.st_ctime_ns < settled else None))

    fresh: dict[str, dict[str, list[Any]]] = defaultdict(dict)
    try:
        values = in_threads(function, [paths[index] for index, *_ in stale])
        for (index, folder, name, settled_stamp), value in zip(stale, values, strict=True):
            results[index] = value
            if settled_stamp:
                fresh[folder][name] = [settled_stamp, value]
    finally:  # After one bad file, the next try need not read the good ones again.
        for folder, entries in fresh.items():
            partial = home / f".{uuid.uuid4().hex}"
            with suppress(OSError):  # A full disk only makes the next run slower.
                partial.write_text(json.dumps(known[folder] | entries))
                partial.replace(home / sha256(f"{kind} {folder}"))
            partial.unlink(missing_ok=True)
    return results
