"""Reading annotation files within limits. Every error names its file."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from harness.data.files import MAX_DEPTH
from harness.errors import InputError

MAX_ANNOTATION_BYTES = 8 * 2**20
"""Of one image's annotation."""
MAX_LIST_BYTES = 32 * 2**20
MAX_JSON_BYTES = 256 * 2**20
MAX_JSON_VALUES = 30_000_000
MAX_JSON_OBJECTS = 2_000_000
"""An object takes several times the memory of a number."""


def _content(path: Path, limit: int) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"Could not read {path}: it is not a plain file. Restore or remove it.")
        if path.stat().st_size > limit:
            raise InputError(f"{path} is larger than the limit of {limit // 2**20} MiB for such a file. Divide it.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}.") from None


def read_text(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> str:
    """A file in UTF-8, UTF-16 or UTF-32."""
    content = _content(path, limit)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError as error:
        raise InputError(f"{path} is not Unicode text: {error}. Save it as UTF-8.") from None


def read_lines(path: Path, limit: int = MAX_ANNOTATION_BYTES) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, stripped, after its place for messages."""
    for index, line in enumerate(read_text(path, limit).splitlines(), 1):
        if stripped := line.strip():
            yield f"{path}, line {index}", stripped


def number(value: object, where: str) -> float:
    """A finite number, from text or JSON."""
    try:
        if isinstance(value, str | int | float) and not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    except (ValueError, OverflowError):
        pass
    found = "nothing" if value in (None, "") else repr(value)[:60]
    raise InputError(f"{where}: expected a number such as 12.5, but found {found}. Correct the file.")


def read_json(path: Path) -> Any:
    """A JSON file without its outlines, which are most of a COCO file and are never used."""
    text = read_text(path, MAX_JSON_BYTES)
    for what, marks, limit in (("values", ",[{", MAX_JSON_VALUES), ("objects", "{", MAX_JSON_OBJECTS)):
        if sum(map(text.count, marks)) > limit:
            raise InputError(f"{path} has more than the limit of {limit:,} {what}. Divide it.")

    def lean(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)
        return entry

    try:
        return json.loads(text, object_hook=lean)
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Divide it.") from None
    except RecursionError:
        raise InputError(f"{path} is nested past the limit of the JSON parser. Expected COCO annotations.") from None
    except ValueError as error:
        raise InputError(f"{path} is broken JSON: {error}. Correct the file or export it again.") from None


class _Builder(ElementTree.TreeBuilder):
    """Builds a tree with tags in lower case and no namespaces."""

    depth = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ValueError(f"it is nested past the limit of {MAX_DEPTH} levels")
        return super().start(tag.rpartition("}")[2].lower(), {})

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2].lower())

    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could expand without limit")


def read_xml(path: Path, root: str) -> Element:
    """An XML file whose top element is `root`. Tags are in lower case."""
    content = _content(path, MAX_ANNOTATION_BYTES).lstrip()
    try:
        top = ElementTree.fromstring(content, ElementTree.XMLParser(target=_Builder()))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"Could not read the XML in {path}: {error}. Correct it, and save it as UTF-8.") from None
    if top.tag != root:
        raise InputError(f"{path}: expected <{root}> at the top, but found <{top.tag[:60]}>. Check the format.")
    return top


def field(element: Element, tag: str) -> str:
    """The text of a direct child, or "" if there is none."""
    return (element.findtext(tag) or "").strip()
