"""One XML file per image: PASCAL VOC and its kin (DIOR, SSDD), and HRSC2016."""

from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from harness.data import pairing
from harness.data.files import File, normal, walk
from harness.data.pairing import Annotation, Images, within
from harness.data.samples import Box, Listing
from harness.data.text import field, number, read_xml
from harness.errors import InputError

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_CORNERS = [f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"]
_HRSC_CLASSES = {str(100_000_000 + index) for index in range(1, 34) if index not in (21, 23)}


def _numbers(element: Element, tags: Sequence[str], where: str) -> list[float]:
    return [number(field(element, tag), f"{where}, <{tag}>") for tag in tags]


def _size(element: Element, tags: Sequence[str], path: Path) -> tuple[float, float] | None:
    if not all(field(element, tag) for tag in tags):
        return None
    width, height = _numbers(element, tags, str(path))
    return (width, height) if width and height else None


def _difficult(element: Element, where: str) -> bool:
    flag = field(element, "difficult")
    if flag.casefold() not in _FLAGS:
        raise InputError(f"{where}: expected 0 or 1 in <difficult>, but found {flag[:60]!r}. Correct the file.")
    return _FLAGS[flag.casefold()]


def _objects(top: Element, route: str, path: Path) -> list[tuple[str, Element]]:
    objects = top.findall(route)
    tag = route.rpartition("/")[2]
    if len(objects) != sum(1 for _ in top.iter(tag)):
        raise InputError(f"{path}: expected every <{tag}> at {top.tag}/{route}, but some lie elsewhere. Move them.")
    return [(f"{path}, object {index}", element) for index, element in enumerate(objects, 1)]


def _parse_voc(path: Path) -> Annotation:
    top = read_xml(path, "annotation")
    boxes = []
    for where, element in _objects(top, "object", path):
        name = normal(" ".join(field(element, "name").split()))
        if not name or len(element.findall("bndbox")) > 1:
            raise InputError(f"{where}: expected one <name> and one <bndbox>. Correct the file.")
        if element.find("bndbox") is None and element.find("robndbox") is not None:
            _, x1, y1, x2, y2, _ = pairing.enclosing(
                name, _numbers(element, [f"robndbox/{c}" for c in _CORNERS], where)
            )
        else:
            x1, y1, x2, y2 = _numbers(element, [f"bndbox/{side}" for side in _SIDES], where)
        # VOC counts pixels from 1 and includes both ends. Equal ends are a slip of the mouse, and keep no area.
        x1, y1 = (low - min(1, max(low, 0)) if low < high else low for low, high in ((x1, x2), (y1, y2)))
        boxes.append(Box(name, x1, y1, x2, y2, _difficult(element, where)))
    return Annotation(boxes, _size(top, ("size/width", "size/height"), path))


def _parse_hrsc(path: Path) -> Annotation:
    top = read_xml(path, "hrsc_image")
    boxes = []
    for where, element in _objects(top, "hrsc_objects/hrsc_object", path):
        if (kind := field(element, "class_id")) not in _HRSC_CLASSES:
            raise InputError(f"{where}: unknown class {kind[:60]!r}. Expected a Class_ID from 100000001 to 100000033.")
        x1, y1, x2, y2 = _numbers(element, [f"box_{side}" for side in _SIDES], where)
        boxes.append(Box("ship", x1, y1, x2, y2, _difficult(element, where)))
    return Annotation(boxes, _size(top, ("img_sizewidth", "img_sizeheight"), path))


def _read(
    files: Sequence[File], lists: Sequence[tuple[str, File]], parse: Callable[[Path], Annotation] = _parse_voc
) -> Listing:
    images = Images(files)
    # GIS tools leave `image.tif.aux.xml` beside images.
    xml = [file for file in files if file.suffix == "xml" and not file.stem.lower().endswith(".aux")]
    pairs, orphans = images.paired(xml)
    if images.files and not xml:
        raise InputError(f"Expected an XML file for images such as {images.files[0].path}, but found none.")
    members: Sequence[tuple[File, str | None]]
    if lists:
        members = pairing.listed(lists, images)
        for image, split in members:
            if image not in pairs:
                raise InputError(f"{image.path} is listed for {split}, but {image.stem}.xml is missing. Restore it.")
    elif orphans:
        raise pairing.missing_image(orphans[0])
    else:
        members = pairing.by_folder(images)
    described = list(dict.fromkeys(image for image, _ in members if image in pairs))
    annotations = pairing.parse_all(f"{parse.__name__} 1", parse, [pairs[image] for image in described])
    listing = pairing.assemble(images, members, dict(zip(described, annotations, strict=True)))
    listing.warn("Annotations with no image and in no list are left out", orphans)
    return listing


def read_voc(root: Path) -> Listing:
    """Images and XML files of the same name, split by lists such as `ImageSets/Main/train.txt` or by folders."""
    files = walk(root)
    return _read(files, pairing.split_lists(files))


def read_voc_year(root: Path, year: int) -> Listing:
    """One year of PASCAL VOC, from a `VOCdevkit` that may hold both."""
    files = walk(root)
    other = set(within(files, "VOC2012" if year == 2007 else "VOC2007"))
    files = [file for file in files if file not in other]
    # The test labels of 2012 were never published.
    return _read(files, [pair for pair in pairing.split_lists(files) if year == 2007 or pair[0] != "test"])


def read_dior(root: Path) -> Listing:
    """DIOR by its horizontal boxes, or by the boxes around its oriented ones if it has only those."""
    files = walk(root)
    oriented = set(within(files, "Oriented Bounding Boxes"))
    if any(file.suffix == "xml" and file not in oriented for file in files):
        files = [file for file in files if file not in oriented]
    return _read(files, pairing.split_lists(files))


def read_ssdd(root: Path) -> Listing:
    """SSDD. A copy with no splits tests on the ids that end in 1 or 9, as its later release does."""
    listing = read_voc(root)
    if not any(sample.split for sample in listing.samples):
        listing.samples = [one._replace(split="test" if one.id[-1] in "19" else "train") for one in listing.samples]
    return listing


def read_hrsc(root: Path) -> Listing:
    """HRSC2016, from `FullDataSet` or from `Train` and `Test`, with every kind of ship as `ship`."""
    everything = walk(root)
    lists = pairing.split_lists(everything)
    files = [file for file in everything if file.name.casefold() != "sysdata.xml"]
    full, parts = within(files, "FullDataSet"), within(files, "Train") + within(files, "Test")
    choices = (full, parts, files) if lists else (parts, full, files)
    chosen = next((choice for choice in choices if Images(choice).files), None)
    if chosen or lists:
        return _read(chosen or [], lists, _parse_hrsc)
    xml = [file for file in full or files if file.suffix == "xml"]
    listing = Listing(without_images=[box.label for file in xml for box in _parse_hrsc(file.path).boxes])
    listing.warn("There are annotations, but no images", xml)
    return listing
