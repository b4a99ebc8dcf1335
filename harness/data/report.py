"""What `data check` says about a dataset, and its sheet of sample images."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

from PIL import Image, ImageColor, ImageDraw, ImageFont

from harness.data import images
from harness.data.cache import Plan
from harness.data.config import Data
from harness.data.files import remembered
from harness.data.samples import SPLITS, Listing, Sample, counted
from harness.data.splits import stratum
from harness.errors import InputError
from harness.site import Site

_TILE, _CAPTION, _COLUMNS, _TILES = 256, 18, 6, 24


@dataclass(frozen=True)
class Report:
    """A dataset as it lies on disk."""

    task: str
    images: int
    classes: dict[str, int]
    """Images of each class that has any or, for detection, objects: difficult ones and those with no area too."""
    splits: dict[str, int]
    """Images in the dataset's own splits, or in ours if it has none."""
    used: dict[str, int]
    """Images in the splits that jobs get."""
    warnings: list[str]

    def __str__(self) -> str:
        unit = "objects" if self.task == "detection" else "images"
        width = max(map(len, self.classes), default=0) + 2
        lines = [f"{self.images:,} images for {self.task}", "", f"{'class':{width + 5}}{unit:>8}"]
        lines += [f"{name:{width + 5}}{count:8,}" for name, count in self.classes.items()]
        lines += ["", f"{'split':6}{'images':>8}{'used':>8}"]
        lines += [f"{name:6}{self.splits[name]:8,}{self.used[name]:8,}" for name in SPLITS]
        return "\n".join([*lines, *([""] if self.warnings else []), *(f"warning: {line}" for line in self.warnings)])


def _duplicates(plan: Plan) -> list[str]:
    groups = defaultdict(list)
    for samples in plan.splits.values():
        for sample in samples:
            groups[plan.digests[sample.id]].append(sample)
    same: list[str] = []
    different: list[str] = []
    for group in groups.values():
        if len(group) > 1:
            agree = len({(sample.label, tuple(sample.boxes)) for sample in group}) == 1
            (same if agree else different).append(" = ".join(sorted(sample.id for sample in group)[:3]))
    return counted("Groups of duplicate images, each kept in one split", sorted(same)) + counted(
        "Groups of duplicate images whose labels differ, each kept in one split", sorted(different)
    )


def examine(data: Data, site: Site) -> Report:
    """Read every annotation and decode every image. A file that cannot be read raises InputError."""
    if data.generated:
        listing = Listing([one for part in data.plan(site).splits.values() for one in part], classes=data.classes(site))
    else:
        listing = data.listing(site)
    samples = listing.samples
    counts = Counter(box.label for sample in samples for box in sample.boxes)
    counts.update(sample.label for sample in samples if sample.label is not None)
    counts.update(listing.without_images)
    classes = {name: counts[name] for name in listing.classes if counts[name]}
    if listing.without_images and not samples:
        return Report(data.task, 0, classes, dict.fromkeys(SPLITS, 0), dict.fromkeys(SPLITS, 0), listing.warnings)

    plan = data.plan(site)
    used = {name: len(plan.splits[name]) for name in SPLITS}
    own = Counter(sample.split for sample in samples)
    splits = used if None in own else {name: own[name] for name in SPLITS}
    warnings = [*plan.warnings, *_duplicates(plan), *data.gaps(site)]
    warnings += [f"The dataset's own {name} split is empty." for name in SPLITS if used[name] and not splits[name]]
    warnings += counted("Classes that do not occur", (name for name in plan.classes if name not in classes))
    if not data.generated:
        verify = partial(images.verify, reading=data.reading)
        modes = remembered(f"decodes 1 {data.reading}", verify, [sample.path for sample in samples])
        odd = (f"{sample.id} ({mode})" for sample, mode in zip(samples, modes, strict=True) if mode != "RGB")
        warnings += counted("Images that are converted to RGB", odd)
    return Report(data.task, len(samples), classes, splits, used, [*warnings, *data.caveats(site)])


def _tile(plan: Plan, split: str, sample: Sample) -> Image.Image:
    tile = Image.new("RGB", (_TILE, _TILE + _CAPTION), "white")
    tile.paste(Image.fromarray(plan.pixels(sample, _TILE)))
    pen, font = ImageDraw.Draw(tile), ImageFont.load_default(12)
    labelled = set()
    for box in sample.boxes:
        colour = ImageColor.getrgb(f"hsv({(plan.classes.index(box.label) * 137 + 55) % 360},65%,100%)")
        x1, y1, x2, y2 = (value * _TILE for value in box[1:5])
        pen.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline="silver" if box.difficult else colour)
        if box.label not in labelled:
            labelled.add(box.label)
            left = max(0, min(x1, _TILE - pen.textlength(box.label, font)))
            pen.text((left, max(0, y1 - 15)), box.label, colour, font, stroke_width=1, stroke_fill="black")
    pen.text((1, _TILE + 2), f"{split}: {sample.id.removeprefix(f'{split}/')}", "black", font)
    return tile


def draw_sheet(plan: Plan, file: Path) -> None:
    """Save a picture of a few images of each class, with their boxes, as jobs see them."""
    by_class = defaultdict(list)
    for split, samples in plan.splits.items():
        for sample in samples:
            by_class[stratum(sample)].append((split, sample))
    in_turn = [item for row in zip_longest(*(items[:_TILES] for items in by_class.values())) for item in row if item]
    chosen = in_turn[: min(max(_TILES, len(by_class)), 4 * _TILES)]
    width, height, columns = _TILE + 4, _TILE + _CAPTION + 4, min(_COLUMNS, len(chosen))
    sheet = Image.new("RGB", (columns * width, -(-len(chosen) // columns) * height), "white")
    for index, (split, sample) in enumerate(chosen):
        sheet.paste(_tile(plan, split, sample), (index % columns * width + 2, index // columns * height + 2))
    try:
        sheet.save(file)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Could not write the sheet {file}: {error}. Give a .png or .jpg in a folder.") from None
