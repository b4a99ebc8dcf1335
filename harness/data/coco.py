"""COCO: one JSON file for the dataset, or one per split."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.data import pairing
from harness.data.files import File, normal, split_within, walk
from harness.data.pairing import Annotation, Images
from harness.data.samples import Box, Listing
from harness.data.text import number, read_json
from harness.errors import InputError


def _entries(
    content: dict[str, Any], key: str, needs: tuple[str, ...], path: Path
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects of one of the file's lists, each after its place for messages."""
    if not isinstance(content.get(key), list):
        raise InputError(f"{path}: expected a list called {key!r}, as COCO files have. Export it again.")
    for index, entry in enumerate(content[key]):
        where = f"{path}, {key}[{index}]"
        if not isinstance(entry, dict) or not all(isinstance(entry.get(name), str | int | float) for name in needs):
            raise InputError(f"{where}: expected an object with {' and '.join(needs)}. Correct the file.")
        yield where, entry


def _key(value: object) -> str:
    """Exporters write the same id as 7, 7.0 or "7"."""
    return str(value).removesuffix(".0")


def _by_id(content: dict[str, Any], key: str, name: str, path: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    for where, entry in _entries(content, key, ("id", name), path):
        if found.setdefault(_key(entry["id"]), (where, entry))[1] != entry:
            raise InputError(f"{where} repeats the id {entry['id']!r}. Give each its own.")
    return found


def _box(label: str, entry: dict[str, Any], where: str) -> Box:
    values = entry.get("bbox")
    if not isinstance(values, list) or len(values) != 4:
        raise InputError(f"{where}: expected a bbox of left, top, width and height. Correct the file.")
    x, y, width, height = (number(value, where) for value in values)
    flags = [entry.get(name) or 0 for name in ("iscrowd", "ignore", "difficult")]
    return Box(label, x, y, x + width, y + height, any(flag is True or number(flag, where) for flag in flags))


def read_coco(root: Path) -> Listing:
    """A file's split is in its name (`instances_val.json`) or its folder's. Crowds count as difficult."""
    files = walk(root)
    images = Images(files)
    candidates = [file for file in files if file.suffix == "json"]
    members: list[tuple[File, str | None]] = []
    annotations: dict[File, Annotation] = {}
    declared: set[str] = set()
    others = []
    for file in candidates:
        content = None if file.stem.startswith(("captions_", "person_keypoints_")) else read_json(file.path)
        if not isinstance(content, dict) or content.keys().isdisjoint(("images", "annotations")):
            others.append(file)
            continue
        split = split_within(file.stem) or pairing.folder_split(file.folders)
        categories = _by_id(content, "categories", "name", file.path)
        names = {key: normal(" ".join(str(entry["name"]).split())) for key, (_, entry) in categories.items()}
        declared.update(names.values())
        listed = _by_id(content, "images", "file_name", file.path)
        boxes: dict[str, list[Box]] = {key: [] for key in listed}
        for where, entry in _entries(content, "annotations", ("image_id", "category_id"), file.path):
            image_id, category = _key(entry["image_id"]), _key(entry["category_id"])
            if image_id not in boxes:
                raise InputError(f"{where}: the image_id {image_id} is not among the file's images. Add or remove it.")
            if category not in names:
                raise InputError(f"{where}: unknown class {category}. Add it to the file's categories.")
            boxes[image_id].append(_box(names[category], entry, where))
        for key, (where, entry) in listed.items():
            image = images.named(str(entry["file_name"]), file.folders, split, where)
            width, height = (number(entry.get(side) or 0, where) for side in ("width", "height"))
            mine = Annotation(boxes[key], (width, height) if width and height else None, file.path)
            if sorted((first := annotations.setdefault(image, mine)).boxes) != sorted(mine.boxes):
                raise InputError(f"{where} and {first.source} give {image.path} different boxes. Keep one entry.")
            members.append((image, split or pairing.folder_split(image.folders)))
    if len(others) == len(candidates):
        raise InputError(f"Expected a COCO .json file with images and annotations in {root}, but found none.")
    listing = pairing.assemble(images, members, annotations)
    listing.declared = sorted(declared)
    listing.warn("JSON files that hold no COCO boxes are left out", others)
    return listing
