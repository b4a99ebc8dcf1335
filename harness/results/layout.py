"""The shape of what the store holds. Changing a field here changes the store's format."""

from typing import Any, Literal

from pydantic import BaseModel

FORMAT = 1

WEIGHTS = "weights.safetensors"
RECORDS = "records.parquet"
"""Per-image outcomes. Its schema metadata names the classes."""
TRAINED_ON = "trained_on.parquet"
"""Beside a model's weights: the `digest` of each image that it or its teachers trained on."""
CONFIG = "config.json"
ENVIRONMENT = "environment.json"
CURVES = "curves.json"
"""A list of `{"step": ..., metric: value, ...}`."""
FIGURES = "figures/"

CLEAN = "clean"
"""The attack key of unattacked images."""


class JobInfo(BaseModel):
    """What is known of a job before it runs."""

    id: str
    kind: str
    """The job's class, such as `Train`."""
    name: str
    """A line for people, such as `train PGD resnet18 on eurosat`."""
    seed: int
    tags: dict[str, str] = {}
    """The job's own axes, such as dataset, arch, method and attack."""
    parents: list[str] = []
    config: dict[str, Any] = {}
    """The settings with defaults filled in. A parent appears as its id."""


class StoredFile(BaseModel):
    size: int
    sha256: str


class Flag(BaseModel):
    """A reason to doubt a result."""

    name: str
    explanation: str
    attacks: list[str] = []
    """The attack keys whose scores it concerns. None means all of the job's scores."""


class Manifest(BaseModel):
    """Written last: a job is done once this names one of its attempts."""

    format: int = FORMAT
    job: JobInfo
    attempt: str
    files: dict[str, StoredFile]
    parents: dict[str, str]
    """The `digest` of each parent, as this job read it."""
    digest: str
    """A checksum over all the files."""
    started: float
    seconds: float
    device: str
    dtype: str
    shared_device: bool
    """Whether other jobs could use the device meanwhile, which makes timings pessimistic."""
    cost: float = 0.0
    """The job's estimated GFLOP, against which `seconds` calibrates later estimates."""
    summary: dict[str, float] = {}
    """Numbers that are not per image, such as `epoch_time` (s) and `params` (2^20)."""
    attacks: dict[str, str] = {}
    """A label for people, for each attack key in the records."""
    flags: list[Flag] = []


class Failure(BaseModel):
    """Why a job's latest attempt failed."""

    job: JobInfo
    time: float
    message: str
    traceback: str


class StoredScore(BaseModel):
    """One metric of one job, over its seeds."""

    jobs: list[str]
    """One id per seed."""
    metric: str
    attacks: list[str] = [CLEAN]
    """Attack keys. Several mean their worst case."""
    row: str | None = None
    """For class reports: a class name, `Macro Avg` or `Weighted Avg`."""


class StoredCell(BaseModel):
    labels: dict[str, str]
    """Its place on every axis, `metric` included."""
    scores: list[StoredScore]
    reduce: Literal["mean", "min", "max"] = "mean"
    """How several scores make one value."""
    published: float | None = None
    """In our units: percent for scores."""
    caveats: list[str] = []
    """Why it is not comparable with the published value."""


class Plot(BaseModel):
    """A figure drawn from a table's cells."""

    kind: Literal["heatmap", "confusion"]
    x: str | None = None
    y: str | None = None
    panels: str | None = None


class StoredTable(BaseModel):
    """All that is needed to show a table without its search space."""

    format: int = FORMAT
    name: str
    title: str
    profile: str
    rows: list[str]
    columns: list[str]
    cells: list[StoredCell]
    rank_within: list[str] | None = None
    """Rows compete for bold when they agree on these axes. None: the rows are not rivals."""
    plots: list[Plot] = []
    figure_jobs: list[str] = []
    """Jobs whose figures belong to this table, besides those of its cells' jobs."""
    other_seeds: list[str] = []
    """Jobs of further seeds that an earlier sweep ran. They are not shown, but cleaning spares them."""
