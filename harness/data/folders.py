"""Classification data: a folder per class, with or without a folder per split above."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.data.files import File, split_named, split_within, walk
from harness.data.samples import Listing, Sample, folded
from harness.errors import InputError, unknown


def _sample(file: File, depth: int, label: str, split: str | None) -> Sample:
    """`depth` is the place of the class's folder among the file's."""
    parts = (*([split] if split else []), label, *file.folders[depth + 1 :], file.name)
    return Sample("/".join(parts), file.path, label, split)


def in_folder_order(samples: Sequence[Sample]) -> tuple[str, ...]:
    """The classes sorted by the names of their folders, which a built-in dataset may spell otherwise."""
    folders: dict[str, str] = {}
    for sample in sorted(samples, key=lambda sample: sample.split != "train"):
        below = sample.id.count("/") - bool(sample.split)
        folders.setdefault(str(sample.label), sample.path.parts[-1 - below])
    return tuple(sorted(folders, key=folders.__getitem__))


def _finished(listing: Listing, files: Sequence[File]) -> Listing:
    used = {str(sample.path) for sample in listing.samples}
    homes = {file.folders for file in files if str(file.path) in used}
    rest = [file for file in files if str(file.path) not in used]
    listing.warn("Images outside the class folders are left out", (file for file in rest if file.is_image))
    odd = (file for file in rest if not file.is_image and file.folders in homes)
    listing.warn("Files in class folders that are not images are left out", odd)
    return listing


def read_imagefolder(root: Path) -> Listing:
    """`[split/]class/**/image`, below any number of folders that each hold only the next."""
    files = walk(root)
    images = [file for file in files if file.is_image]
    top = 0
    while True:
        inside = [file for file in images if len(file.folders) > top]
        names = {file.folders[top] for file in inside}
        if len(names) != 1 or split_named(min(names)) or all(len(file.folders) == top + 1 for file in inside):
            break
        top += 1
    # A class may be called "train" too, but then it holds images and not folders.
    nested = {file.folders[top] for file in inside if len(file.folders) > top + 1}
    several = len({split_within(name) for name in nested} - {None}) > 1
    splits = {name: split for name in nested if (split := split_within(name) if several else split_named(name))}
    if not splits and names and all(map(split_named, names)):
        raise InputError(
            f"Expected a folder per class in {inside[0].path.parent}, but found images. "
            "If they have boxes, give the format: voc, coco or yolo."
        )
    depth = top + bool(splits)
    listing = Listing()
    spelling: dict[str, str] = {}
    for file in sorted(inside, key=lambda file: splits.get(file.folders[top]) != "train"):
        split = splits.get(file.folders[top])
        if len(file.folders) > depth and (split or not splits):
            name = file.folders[depth]
            listing.samples.append(_sample(file, depth, spelling.setdefault(name.casefold(), name), split))
    deep = sorted({file.folders[depth] for file in inside if len(file.folders) > depth + 1})
    listing.warn("Classes hold further folders; if those are the classes, give the folder just above them", deep)
    if images and not listing.samples:
        raise InputError(f"Expected a folder per class in {root}, but its images lie loose. Move them into folders.")
    return _finished(listing, files)


def read_known_classes(root: Path, classes: Sequence[str], aliases: Mapping[str, str]) -> Listing:
    """A built-in dataset, whose class folders are found by name wherever they are."""
    known = {folded(name): label for name, label in ({name: name for name in classes} | dict(aliases)).items()}
    known = {f"{name}s": label for name, label in known.items()} | known
    files = walk(root)
    places: dict[tuple[str, ...], tuple[int, str, str | None]] = {}
    for folders in {file.folders for file in files if file.is_image}:
        for depth, name in enumerate(folders):
            if folded(name) in known:
                split = next(filter(None, map(split_named, reversed(folders[:depth]))), None)
                places[folders] = depth, known[folded(name)], split
                break
    parents = {folders[:depth] for folders, (depth, *_) in places.items()}
    listing = Listing()
    for file in files:
        if file.is_image and file.folders in places:
            listing.samples.append(_sample(file, *places[file.folders]))
        elif file.is_image and file.folders and file.folders[:-1] in parents:
            raise InputError(f"{file.path.parent}: {unknown('class', file.folders[-1], classes)}")
    return _finished(listing, files)
