"""What differs between machines, and so never enters a job's id."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Site:
    """Where this machine finds its inputs."""

    data_root: Path = Path("data")
    download: bool = False
    """Whether missing datasets and pretrained weights may be fetched."""


def cache_dir(name: str) -> Path:
    """A folder on this node's disk for things that can be made again. `AEROBUST_CACHE` moves it."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "aerobust"
    folder = Path(os.environ.get("AEROBUST_CACHE") or default).absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
