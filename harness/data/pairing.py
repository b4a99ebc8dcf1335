"""What all detection readers share: matching annotations to images, and images to splits."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from harness.data.files import IMAGE_SUFFIXES, File, normal, remembered, split_named
from harness.data.samples import SPLITS, Box, Listing, Sample, folded
from harness.data.text import MAX_LIST_BYTES, read_lines
from harness.errors import InputError

_ROLES = frozenset({"allimages", "annotations", "images", "img", "imgs", "jpegimages", "labels", "xml", "xmls"})
"""Folders that say what kind of file they hold, and not which image it belongs to."""
_MASKS = frozenset({"landmask", "segmentationclass", "segmentationobject", "segmentations"})


class Annotation(NamedTuple):
    """What one file says about one image."""

    boxes: Sequence[Box] = ()
    size: tuple[float, float] | None = None
    source: Path | None = None


def enclosing(label: str, coordinates: Sequence[float]) -> Box:
    """The upright box around points given as x, y, x, y, ..."""
    xs, ys = coordinates[0::2], coordinates[1::2]
    return Box(label, min(xs), min(ys), max(xs), max(ys))


def parse_all(kind: str, parse: Callable[[Path], Annotation], files: Sequence[File]) -> list[Annotation]:
    """Each file parsed, or recalled if it is unchanged. Change `kind` when `parse` changes."""
    values: list[Any] = remembered(kind, lambda path: parse(path)[:2], [file.path for file in files])
    return [
        Annotation([Box(*box) for box in boxes], size and tuple(size), file.path)
        for file, (boxes, size) in zip(files, values, strict=True)
    ]


def folder_split(folders: Sequence[str]) -> str | None:
    """The split that the innermost of these folders to name one names."""
    return next(filter(None, (split_named(name.removeprefix("JPEGImages-")) for name in reversed(folders))), None)


def within(files: Sequence[File], folder: str) -> list[File]:
    """The files below a folder of this name, whatever its letter case."""
    inside = {folders for folders in {file.folders for file in files} if folded(folder) in map(folded, folders)}
    return [file for file in files if file.folders in inside]


class Images:
    """A dataset's images, found by name whatever its letter case, and by folder where names repeat."""

    def __init__(self, files: Iterable[File]) -> None:
        self._contexts: dict[tuple[str, ...], tuple[str, ...]] = {}
        self.files = [file for file in files if file.is_image and _MASKS.isdisjoint(self._context(file.folders))]
        self._by_stem: dict[str, list[File]] = defaultdict(list)
        self._by_place: dict[tuple[tuple[str, ...], str], list[File]] = defaultdict(list)
        for file in self.files:
            self._by_stem[file.stem.casefold()].append(file)
            self._by_place[self._context(file.folders), file.stem.casefold()].append(file)

    def _context(self, folders: tuple[str, ...]) -> tuple[str, ...]:
        if folders not in self._contexts:
            names = (name for name in folders if name.casefold() not in _ROLES and name not in (".", ".."))
            self._contexts[folders] = tuple(split_named(name) or name.casefold() for name in names)
        return self._contexts[folders]

    def find(self, stem: str, places: Sequence[tuple[str, ...]], where: object) -> File | None:
        """The image of this name in the first of these places that has one, or else the only one anywhere."""
        stem = stem.casefold()
        found = next(filter(None, (self._by_place.get((self._context(place), stem)) for place in places)), None)
        if not found:
            split = folder_split(places[0])
            anywhere = self._by_stem.get(stem, [])
            found = [file for file in anywhere if not split or folder_split(file.folders) in (None, split)]
        if len(found) > 1:
            raise InputError(f"{where} could mean {found[0].path} or {found[1].path}. Rename or remove one.")
        return found[0] if found else None

    def named(self, name: str, near: tuple[str, ...], split: str | None, where: object) -> File:
        """The image that a list or a COCO file in the folder `near` names, with or without folders and suffix."""
        path = PureWindowsPath(normal(name))  # It takes both kinds of slash.
        stem = path.stem if path.suffix[1:].lower() in IMAGE_SUFFIXES else path.name
        folders = path.parent.parts
        places = [(*near, *folders), *([(*near, split, *folders), (split, *folders)] if split else []), folders]
        if file := self.find(stem, places, where):
            return file
        raise InputError(f"{where} lists the image {name[:200]!r}, which is missing. Restore it or remove the entry.")

    def id_of(self, file: File) -> str:
        """Its name alone where that is unique, so that ids and splits do not depend on the format."""
        unique = len(self._by_stem[file.stem.casefold()]) == 1
        return file.stem if unique else "/".join((*self._context(file.folders), file.stem))

    def paired(self, annotations: Iterable[File]) -> tuple[dict[File, File], list[File]]:
        """Each image's annotation file, and the annotation files that have no image."""
        pairs: dict[File, File] = {}
        orphans = []
        for file in annotations:
            image = self.find(file.stem, [file.folders], file.path)
            if image is None:
                orphans.append(file)
            elif pairs.setdefault(image, file) is not file:
                raise InputError(f"{pairs[image].path} and {file.path} both describe {image.path}. Keep one.")
        return pairs, orphans


def missing_image(annotation: File) -> InputError:
    return InputError(f"{annotation.path} has no image called {annotation.stem}. Restore it or remove the annotation.")


def split_lists(files: Sequence[File]) -> list[tuple[str, File]]:
    """Each list such as `train.txt` with its split. VOC's lists for other tasks are passed over."""
    lists = [file for file in files if file.suffix == "txt" and file.stem.isalpha() and split_named(file.stem)]
    lists = within(lists, "Main") or lists
    by_name: dict[str, File] = {}
    for file in lists:
        if (first := by_name.setdefault(file.stem.casefold(), file)) is not file:
            raise InputError(f"Found two lists, {first.path} and {file.path}. Give the folder of one dataset.")
    return [("trainval" if name == "trainval" else str(split_named(name)), file) for name, file in by_name.items()]


def listed(lists: Sequence[tuple[str, File]], images: Images) -> list[tuple[File, str]]:
    """Each listed image with its split. `trainval` adds to train those that are not in val."""
    entries = [
        (images.named(line, file.folders, split_named(split), where), split)
        for split, file in lists
        for where, line in read_lines(file.path, MAX_LIST_BYTES)
    ]
    in_val = {image for image, split in entries if split == "val"}
    return [(image, str(split_named(split))) for image, split in entries if split != "trainval" or image not in in_val]


def assemble(
    images: Images,
    members: Iterable[tuple[File, str | None]],
    annotations: Mapping[File, Annotation],
    relative: bool = False,
) -> Listing:
    """The listing of these images. One that is in several splits stays only in the last of train, val and test."""
    splits: dict[File, set[str | None]] = defaultdict(set)
    for image, split in members:
        splits[image].add(split)
    listing = Listing()
    for image, names in splits.items():
        boxes, size, source = annotations.get(image, Annotation())
        split = next((name for name in reversed(SPLITS) if name in names), None)
        listing.samples.append(Sample(images.id_of(image), image.path, None, split, boxes, source, size, relative))
    repeated = (image for image, names in splits.items() if len(names - {None}) > 1)
    listing.warn("Duplicates across splits: images listed in several are left out of the earlier", repeated)
    listing.warn("Images in no split or list are left out", (file for file in images.files if file not in splits))
    bare = (image for image in splits if image not in annotations)
    listing.warn("Images with no annotation file count as having no objects", bare)
    return listing


def by_folder(images: Images) -> list[tuple[File, str | None]]:
    """Every image with the split that its folders name. If any is in a split, only those that are."""
    members = [(file, folder_split(file.folders)) for file in images.files]
    return [member for member in members if member[1]] or members
