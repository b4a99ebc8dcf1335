"""A table with its numbers: all that is needed to show it, with or without the store."""

from typing import Any

from pydantic import BaseModel

from harness.results.layout import Flag, Plot


class ScoredCell(BaseModel):
    labels: dict[str, str]
    value: float | None = None
    """None if it did not run. Scores are in percent."""
    ci_low: float | None = None
    ci_high: float | None = None
    n: int | None = None
    """Test images."""
    seeds: int = 0
    """Seeds behind the value."""
    seeds_asked: int = 0
    published: float | None = None
    caveats: list[str] = []
    """Why it is not comparable with the published value."""
    notes: list[str] = []
    """What else a reader must know, such as the device of a timing, or a damaged file."""
    flags: list[Flag] = []
    best: bool = False
    """The best of its rivals, or not told apart from it."""
    gap: tuple[float, float, float] | None = None
    """Its paired difference from the best of its rivals, and the 95% interval of that."""
    measures: str = ""
    """The metric as computed, such as `adv_acc` for a cell labelled `min_adv_acc`."""
    attacked: bool = False
    precision: list[float] = []
    """For mAP: the precision at evenly spaced recalls from 0 to 100%, averaged over classes and seeds."""
    jobs: list[str] = []


class ScoredJob(BaseModel):
    """A finished job behind a table."""

    name: str
    seed: int
    device: str
    parents: list[str]
    config: dict[str, Any]


class Confusion(BaseModel):
    title: str
    classes: list[str]
    counts: list[list[int]]
    """By true class, then predicted class; summed over seeds."""
    seeds: int


class Picture(BaseModel):
    """A figure that a job saved."""

    job: str
    name: str
    path: str
    """In the store."""
    sha256: str


class ScoredTable(BaseModel):
    name: str
    title: str
    profile: str
    rows: list[str]
    columns: list[str]
    cells: list[ScoredCell]
    rank_within: list[str] | None = None
    plots: list[Plot] = []
    confusions: list[Confusion] = []
    pictures: list[Picture] = []
    jobs: dict[str, ScoredJob] = {}
    """The cells' finished jobs and all their ancestors."""

    @property
    def filled(self) -> int:
        return sum(cell.value is not None for cell in self.cells)


def place(cell: ScoredCell, axes: list[str]) -> tuple[str, ...]:
    """A cell's labels on some axes. A missing label and an empty one are the same."""
    return tuple(cell.labels.get(axis, "") for axis in axes)
