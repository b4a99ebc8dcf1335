"""YOLO: a text file per image, with a class number and a box in shares of the image's sides on each line."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from harness.data import pairing
from harness.data.files import File, normal, split_named, walk
from harness.data.pairing import Annotation, Images
from harness.data.samples import Box, Listing
from harness.data.text import number, read_lines, read_text
from harness.errors import InputError

MAX_YAML_BYTES = 2**20
_NOT_A_NAME = re.compile(r'^$|^#|[,;\t"`]')
"""A blank line, a comment, or a trace of a spreadsheet. Taken as a class, it could shift the number of every other."""


def _parse(path: Path) -> Annotation:
    boxes = []
    for where, line in read_lines(path):
        index, *values = (number(word, where) for word in line.split())
        if index < 0 or not index.is_integer() or len(values) < 4 or len(values) % 2:
            raise InputError(f"{where}: expected a class number, then centre x, centre y, width and height.")
        if not all(-0.5 <= value <= 1.5 for value in values):
            raise InputError(f"{where}: expected shares of the image's sides, from 0 to 1. Are these pixels?")
        if len(values) == 4:
            x, y, width, height = values
            boxes.append(Box(str(int(index)), x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:  # A rotated box or an outline.
            boxes.append(pairing.enclosing(str(int(index)), values))
    return Annotation(boxes)


def _settings(files: Sequence[File]) -> tuple[File | None, dict[str, Any]]:
    """The YAML file that names the classes, with every value as text."""
    import yaml

    found = []
    for file in files:
        if file.suffix in ("yaml", "yml"):
            try:
                content = yaml.load(read_text(file.path, MAX_YAML_BYTES), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError) as error:
                reason = "it is nested past the parser's limit" if isinstance(error, RecursionError) else error
                raise InputError(f"Could not read the YAML in {file.path}: {reason}. Correct the file.") from None
            if isinstance(content, dict) and "names" in content:
                found.append((file, content))
    if len(found) > 1:
        raise InputError(f"Both {found[0][0].path} and {found[1][0].path} name the classes. Keep one.")
    return found[0] if found else (None, {})


def _listed_names(path: Path) -> tuple[str, ...]:
    names = tuple(map(str.strip, read_text(path).rstrip().splitlines())) or ("",)
    for index, name in enumerate(names, 1):
        if _NOT_A_NAME.search(name):
            raise InputError(
                f"{path}, line {index}: expected one class name, but found {name[:60]!r}. Give one on each line and "
                "nothing else, or put names with such characters in a YAML file."
            )
    return names


def _names(file: File | None, settings: dict[str, Any], name_lists: Sequence[File]) -> dict[str, str]:
    """Class names by their number, or nothing if no file gives them."""
    if file:
        given = settings["names"]
        names = {str(index): name for index, name in enumerate(given)} if isinstance(given, list) else given
        if not isinstance(names, dict) or not all(isinstance(name, str) and name for name in names.values()):
            raise InputError(f"{file.path}: expected names to be a list of classes, or numbers with a class each.")
        if settings.get("nc", str(len(names))) != str(len(names)):
            raise InputError(f"{file.path}: nc differs from the {len(names)} classes in names. Correct one of them.")
        if "kpt_shape" in settings:  # They would pass for outlines.
            raise InputError(f"{file.path} describes keypoints. Export the boxes alone.")
    else:
        versions = {_listed_names(one.path): one for one in name_lists}
        if len(versions) > 1:
            raise InputError(f"{' and '.join(str(one.path) for one in versions.values())} name different classes.")
        names = {str(index): name for index, name in enumerate(next(iter(versions), ()))}
    return {index: normal(" ".join(name.split())) for index, name in names.items()}


def _stated_splits(
    file: File, settings: dict[str, Any], files: Sequence[File], images: Images
) -> tuple[list[tuple[File, str | None]], list[File], list[str]]:
    """The images of the folders and lists that the YAML file gives as splits; those lists; and entries not found."""
    folders = {image.folders[:depth] for image in images.files for depth in range(1, len(image.folders) + 1)}
    lists = {(*one.folders, one.name): one for one in files if one.suffix == "txt"}
    members: list[tuple[File, str | None]] = []
    used, missing = [], []
    for key, value in settings.items():
        if not value or key == "trainval" or not (split := split_named(key)):
            continue
        entries = value if isinstance(value, list) else [value]
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"{file.path}: expected {split} to name folders or lists. Correct the file.")
        for entry in dict.fromkeys(entries):
            # Paths are often from another machine, so take the longest ending that exists here.
            parts = PureWindowsPath(normal(entry)).parts
            endings = [(*base, *parts[start:]) for start in range(len(parts)) for base in (file.folders, ())]
            place = next((ending for ending in endings if ending in folders or ending in lists), None)
            if place in lists:
                used.append(lists[place])
                members += pairing.listed([(split, lists[place])], images)
            elif place and pairing.folder_split(parts) in (None, pairing.folder_split(place)):
                members += [(image, split) for image in images.files if image.folders[: len(place)] == place]
            else:
                missing.append(f"{split}: {entry}")
    trained, scored = ({image for image, split in members if (split == "train") == side} for side in (True, False))
    return [(image, None) for image, _ in members] if trained == scored else members, used, missing


def read_yolo(root: Path) -> Listing:
    """Classes come from a YAML file, `classes.txt` or `*.names`; splits from the YAML file, lists or folders."""
    files = walk(root)
    images = Images(files)
    name_lists = [file for file in files if file.suffix == "names" or file.name.casefold() == "classes.txt"]
    yaml_file, settings = _settings(files)
    names = _names(yaml_file, settings, name_lists)

    texts = [file for file in files if file.suffix == "txt" and file not in name_lists]
    pairs, orphans = images.paired(texts)
    if images.files and not pairs:
        raise InputError(f"Expected a .txt file of labels for images such as {images.files[0].path}, but found none.")
    members, lists, missing = _stated_splits(yaml_file, settings, files, images) if yaml_file else ([], [], [])
    if not members:
        members = [*pairing.listed(pairing.split_lists(orphans), images)] or pairing.by_folder(images)
    homes = {file.folders for file in pairs.values()}
    for file in orphans:
        aside = file in lists or split_named(file.stem) or file.stem.casefold().startswith(("readme", "licen"))
        if not aside and (file.folders in homes or "labels" in file.folders):
            raise pairing.missing_image(file)

    annotations = {}
    for image, annotation in zip(pairs, pairing.parse_all("yolo 1", _parse, list(pairs.values())), strict=True):
        if names and (strange := {box.label for box in annotation.boxes} - names.keys()):
            source = (yaml_file or name_lists[0]).path
            raise InputError(f"{annotation.source}: unknown class {min(strange)}. {source} names {len(names)}, from 0.")
        boxes = [box._replace(label=names.get(box.label, box.label)) for box in annotation.boxes]
        annotations[image] = annotation._replace(boxes=boxes)
    # To have no label file is how YOLO marks an image with no objects.
    listing = pairing.assemble(images, members, annotations, relative=True)
    listing.declared = list(names.values())
    listing.warn("Splits that the YAML file names, but that are not there", missing)
    return listing
