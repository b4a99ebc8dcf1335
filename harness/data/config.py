"""`Data`: which images a job uses, and how they are drawn, sized and split."""

import dataclasses
import os
import sys
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from harness.config import Config, Share
from harness.data import cache, planning, splits
from harness.data.cache import Dataset, Plan
from harness.data.catalog import BUILTINS, FORMATS, Builtin
from harness.data.download import fetch, is_present
from harness.data.folders import read_known_classes
from harness.data.harbours import plan_harbours
from harness.data.images import Reading
from harness.data.samples import SPLITS, Box, Listing, Sample, Shares, Task
from harness.data.scenes import plan_scenes
from harness.errors import InputError, unknown
from harness.site import Site

MAX_GENERATED = 1_000_000
_UNKNOWN_IMAGES, _UNKNOWN_CLASSES = 2_000, 10
"""Guesses about a user's own data, for cost estimates."""


class Data(Config):
    """A built-in dataset by name, or your own: a folder in a known format, or a subclass that overrides `samples`."""

    name: str = Field(min_length=1)
    """A built-in dataset, or a label for your own."""
    format: Literal["imagefolder", "voc", "coco", "yolo"] | None = None
    """The layout of your own data. With a path and no format it is `imagefolder`."""
    path: str | None = None
    """The dataset's folder. By default it is `name` below the data root."""
    size: int = Field(default=224, ge=8, le=4096)
    """The side that images are resized to, in pixels."""
    per_class: PositiveInt | None = None
    """Draw this many images of each class, or all that there are. For detection, an image's commonest class counts."""
    total: PositiveInt | None = None
    """Draw this many images in all, whatever their class."""
    split: tuple[Share, Share, Share] | None = None
    """Shares of train, val and test, to split all images anew. None keeps the dataset's own splits, if it has any."""
    generated: bool = False
    """Use generated scenes with this dataset's class names."""
    class_names: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The classes of your own data, in order; any other is an error. By default, those found, sorted."""
    also_train: tuple[str, ...] = ()
    """Built-in datasets with the same classes, whose train and val images join the training images."""
    bands: tuple[PositiveInt, PositiveInt, PositiveInt] | tuple[PositiveInt] | None = None
    """The bands to show as red, green and blue, or one to show as grey, counted from 1."""
    scale: PositiveFloat | None = None
    """The value that is white, for images that are not 8-bit."""

    unhashed: ClassVar[tuple[str, ...]] = ("path",)
    has_boxes: ClassVar[bool] = False
    """Set it in a subclass whose samples have boxes."""

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, fields: Any) -> Any:
        name = fields.get("name") if isinstance(fields, dict) else None
        if not isinstance(name, str) or fields.get("format") or cls.samples is not Data.samples:
            return fields
        if name in BUILTINS:
            return fields | {"generated": True} if BUILTINS[name].generated else fields
        return fields | {"format": "imagefolder"} if fields.get("path") else fields

    @field_validator("path", mode="before")
    @classmethod
    def _absolute(cls, path: Any) -> Any:
        return str(Path(path).expanduser().absolute()) if isinstance(path, str | os.PathLike) else path

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self._is_own and self.name not in BUILTINS:
            raise InputError(f"{unknown('dataset', self.name, BUILTINS)} For your own data, give its path and format.")
        if self.split and abs(sum(self.split) - 1) > 1e-6:
            raise ValueError(f"the shares of split must add up to 1, but {self.split} gives {sum(self.split):g}.")
        if self.class_names and (self.builtin or len(set(self.class_names)) < len(self.class_names)):
            raise ValueError("class_names is for your own data, and names each class once.")
        if self.generated and not self._stated_classes:
            raise ValueError("generated scenes need a built-in name or class_names.")
        if self.generated and self._expected_total > MAX_GENERATED:
            raise ValueError(f"the limit is {MAX_GENERATED:,} generated images. Lower per_class or total.")
        for name in self.also_train:
            if name not in BUILTINS:
                raise unknown("dataset", name, BUILTINS)
            other = BUILTINS[name]
            if other is self.builtin or other.generated or (other.task, other.classes) != self._kind:
                raise ValueError(f"also_train takes other real datasets with the same classes, which {name} is not.")
        return self

    def samples(self, site: Site) -> Iterable[Sample]:
        """Override this to list your own dataset's images. `self.folder(site)` is where it lies."""
        return self._read(site).samples

    def _read(self, site: Site) -> Listing:
        folder = self.folder(site)
        if not is_present(folder):
            raise self._missing(site)
        if self.format or self.name not in BUILTINS:
            return FORMATS[self.format or "imagefolder"](folder)
        known = BUILTINS[self.name]
        return known.reader(folder) if known.reader else read_known_classes(folder, known.classes, known.aliases)

    @property
    def _lists_itself(self) -> bool:
        return type(self).samples is not Data.samples

    @property
    def _is_own(self) -> bool:
        return self.format is not None or self._lists_itself

    @property
    def builtin(self) -> Builtin | None:
        return None if self._is_own else BUILTINS[self.name]

    @property
    def task(self) -> Task:
        if self.builtin:
            return self.builtin.task
        return "detection" if self.has_boxes or self.format in ("voc", "coco", "yolo") else "classification"

    @property
    def reading(self) -> Reading:
        return Reading(self.bands, self.scale)

    @property
    def _stated_classes(self) -> tuple[str, ...] | None:
        return self.builtin.classes if self.builtin else self.class_names

    @property
    def _kind(self) -> tuple[Task, tuple[str, ...] | None]:
        return self.task, self._stated_classes

    @property
    def _shares(self) -> Shares:
        return self.split or (self.builtin.shares if self.builtin else splits.DEFAULT_SHARES)

    @property
    def _expected_total(self) -> int:
        classes = len(self._stated_classes or ()) or _UNKNOWN_CLASSES
        limits = [limit for limit in (self.total, self.per_class and self.per_class * classes) if limit]
        whole = self.builtin.images if self.builtin else _UNKNOWN_IMAGES
        return min(limits, default=whole) if self.generated else min([whole, *limits])

    def expected_images(self, split: str) -> int:
        """About how many images a split has, worked out without the files."""
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        count = round(self._expected_total * self._shares[SPLITS.index(split)])
        if split == "train":
            count += sum(other._expected_total for other in self._others())
        return count or int(self._shares[SPLITS.index(split)] > 0)

    def smoke(self) -> Self:
        small: dict[str, Any] = {"size": 32, "per_class": 4, "total": None}
        if self.task == "detection":
            small = {"size": 64, "per_class": None, "total": 14, "split": (8 / 14, 2 / 14, 4 / 14)}
        if self._stated_classes:
            return self.replace(**small, generated=True, also_train=())
        return self.replace(**small | {"per_class": small["per_class"] and 6})

    def folder(self, site: Site) -> Path:
        return Path(self.path) if self.path else (site.data_root / self.name).absolute()

    def _others(self) -> list["Data"]:
        names = () if self.generated else self.also_train
        return [Data(name=name, per_class=self.per_class, total=self.total) for name in names]

    def available(self, site: Site) -> bool:
        """Whether it is on this machine. A subclass knows best where its images are, so it always is."""
        if self.generated or self._lists_itself:
            return True
        return all(is_present(data.folder(site)) for data in (self, *self._others()))

    def _missing(self, site: Site) -> InputError:
        folder = self.folder(site)
        found = "is a file" if folder.is_file() else "holds none" if folder.is_dir() else "does not exist"
        advice = "Check the path."
        if self.builtin and self.builtin.archives:
            advice = f"Add --download, run `python -m harness.data fetch {self.name}`, or set --data-root."
        elif self.builtin:
            advice = f"Get it from {self.builtin.page} and unpack it there, or set --data-root."
        return InputError(
            f"The dataset {self.name} is missing: expected its images in {folder}, which {found}. {advice}"
        )

    def download(self, site: Site) -> None:
        """Fetch whatever is missing and can be fetched."""
        for data in () if self.generated else (self, *self._others()):
            if data.builtin and data.builtin.archives:
                fetch(data.builtin.archives, data.folder(site))
            elif not data.available(site):
                raise data._missing(site)

    def listing(self, site: Site) -> Listing:
        """Every image on disk, before any is drawn or left out."""
        if self._lists_itself:
            listing = Listing([self._own(sample) for sample in self.samples(site)])
        else:
            listing = self._read(site)
        planning.validate(listing.samples, self.task)
        aliases = self.builtin.aliases if self.builtin else {}
        if self.format == "yolo" and not listing.declared:
            aliases = {str(index): name for index, name in enumerate(self.class_names or ())}
            if not aliases:
                listing.warnings.append("No YAML file, classes.txt or *.names names the classes, so they are numbers.")
        listing.classes, listing.samples = planning.named(listing.samples, self._stated_classes, aliases)
        unused = (name for name in listing.declared if name not in listing.classes)
        listing.warn("Classes with no objects are left out", () if self.class_names else unused)
        return listing

    def _own(self, sample: Sample) -> Sample:
        if not isinstance(sample, Sample) or not all(isinstance(box, Box) for box in sample.boxes):
            raise InputError(f"{type(self).__name__}.samples must give Sample and Box objects, not {sample!r}.")
        boxes = [Box(b.label, float(b.x1), float(b.y1), float(b.x2), float(b.y2), b.difficult) for b in sample.boxes]
        return sample._replace(id=str(sample.id), path=Path(sample.path).absolute(), boxes=boxes)

    def plan(self, site: Site) -> Plan:
        """What the dataset will hold. It is worked out once per process, until `forget` is called."""
        return _plan(self.model_copy(update={"size": 224}), site.data_root.absolute())

    def _make_plan(self, site: Site) -> Plan:
        if self.generated:
            generate = plan_harbours if self.task == "detection" else plan_scenes
            return generate(self.name, self.classes(site), self._expected_total, self._shares)
        listing = self.listing(site)
        if not listing.samples:
            if self._lists_itself:
                raise InputError(f"{type(self).__name__}.samples listed no images. Check {self.folder(site)}.")
            raise InputError(" ".join([str(self._missing(site)), *listing.warnings]))
        samples = listing.samples
        if self.split:
            samples = [sample._replace(split=None) for sample in samples]
        elif self.builtin and self.builtin.trains_on_val:
            samples = [sample._replace(split="train") if sample.split == "val" else sample for sample in samples]
        also = []
        found = {self.name: len(samples)} if self.builtin else {}
        for other in self._others():
            theirs = other.listing(site)
            if not theirs.samples:
                raise other._missing(site)
            listing.warnings += theirs.warnings
            found[other.name] = len(theirs.samples)
            kept = [one._replace(id=f"{other.name}/{one.id}") for one in theirs.samples if one.split != "test"]
            also += splits.draw(kept, self.per_class, self.total)
        drawn = splits.draw(samples, self.per_class, self.total)
        return dataclasses.replace(planning.make_plan(drawn, also, self._shares, self.reading, listing), found=found)

    def classes(self, site: Site) -> tuple[str, ...]:
        return self._stated_classes or (self.load(site) if site.copy_of(self) else self.plan(site)).classes

    def fingerprint(self, site: Site) -> str:
        """A hash of the images drawn, their labels and splits, and the class names."""
        return self.plan(site).fingerprint

    def load(self, site: Site) -> Dataset:
        """The decoded dataset. The first call on a node decodes it."""
        if copy := site.copy_of(self):
            return cache.open_folder(copy, self.size)
        return cache.load(self.plan(site), self.size, self.name, self.reading)

    def gaps(self, site: Site) -> list[str]:
        """What stops this dataset from being trained on and scored, a sentence each."""
        plan = self.plan(site)
        wanted = [name for name, share in zip(SPLITS, self._shares, strict=True) if share]
        gaps = [f"The {name} split is empty." for name in wanted if not plan.splits[name]]
        if self.task == "detection":
            filled = [name for name in wanted if plan.splits[name] and name != "val"]
            bare = [name for name in filled if not any(sample.boxes for sample in plan.splits[name])]
            return gaps + [f"The {name} split has no objects." for name in bare]
        present = {str(sample.label) for samples in plan.splits.values() for sample in samples}
        if len(present) < 2 and "train" in wanted:
            gaps.append(f"Only one class has images: {', '.join(present)}.")
        return gaps

    def check(self, site: Site) -> None:
        """Download it if allowed, decode it into the cache, and say what is left out."""
        if site.download:
            self.download(site)
        if gaps := self.gaps(site):
            where = "" if self.generated else f" in {self.folder(site)}"
            raise InputError(
                f"The dataset {self.name}{where} cannot be used. {' '.join(gaps)} "
                "Add images, draw more of them, or give split=(train, val, test) shares to split it anew."
            )
        self.load(site)
        for warning in self.plan(site).warnings:
            _tell(f"warning: {self.name}: {warning}")

    def caveats(self, site: Site) -> tuple[str, ...]:
        if self.generated:
            real = self.builtin and not self.builtin.generated
            return (f"Generated scenes stand in for {self.name}." if real else f"{self.name} is generated data.",)
        found = []
        if self.builtin and self.builtin.stand_in:
            found.append(f"{self.name} is a stand-in: the papers do not use it.")
        for name, count in self.plan(site).found.items() if self.builtin and self.available(site) else ():
            if count < BUILTINS[name].images:
                found.append(f"This copy of {name} is a sample: {count:,} of its {BUILTINS[name].images:,} images.")
        return tuple(found)


@lru_cache(maxsize=32)
def _plan(data: Data, data_root: Path) -> Plan:
    return data._make_plan(Site(data_root))


@lru_cache(maxsize=256)
def _tell(message: str) -> None:
    print(message, file=sys.stderr)


def forget() -> None:
    """Look at the files again: call it when they may have changed since this process last used them."""
    _plan.cache_clear()
    _tell.cache_clear()
