"""What differs between machines, and so never enters a job's id."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Site:
    """Where this machine finds its inputs."""

    data_root: Path = Path("data")
    download: bool = False
    """Whether missing datasets and pretrained weights may be fetched."""
    copy_of: Callable[[object], Path | None] = field(default=lambda wanted: None, compare=False, repr=False)
    """On a worker: the sweep's own copy of a `Data`, decoded, or of weights by name."""


def cache_dir(name: str) -> Path:
    """A folder on this node's disk for things that can be made again. `AEROBUST_CACHE` moves it."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aerobust"
    folder = Path(os.environ.get("AEROBUST_CACHE") or default).absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
