"""What a running job can see and do."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import save_file

from harness.engine.checkpoint import portable
from harness.graph.job import Job
from harness.results.layout import FIGURES, RECORDS, WEIGHTS, Flag
from harness.results.store import Result, Store
from harness.site import Site

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CHECKPOINT_SECONDS = 300


@dataclass
class Context:
    """A job reads its parents here, and saves here. What it saves is stored once `run` returns."""

    job_id: str
    seed: int
    device: torch.device
    site: Site
    store: Store
    folder: Path
    """Local and empty at the start. Every file left in it is stored."""
    parents: Mapping[Job, Result]
    on_log: Callable[[dict[str, float]], None] = lambda point: None
    dtype: torch.dtype = torch.float32
    """Set it to the lowest precision that the job's networks ran in."""
    summary: dict[str, float] = field(default_factory=dict)
    """Numbers that are not per image. A table can show them by name."""
    attacks: dict[str, str] = field(default_factory=dict)
    """A label for each attack key in the records."""
    flags: list[Flag] = field(default_factory=list)
    curves: list[dict[str, float]] = field(default_factory=list)
    _checkpointed: float = field(default_factory=time.monotonic)

    def parent(self, job: Job) -> Result:
        if job not in self.parents:
            raise LookupError(f"This {type(job).__name__} job is not a parent. Return it from `parents()`.")
        return self.parents[job]

    def log(self, point: Mapping[str, float]) -> None:
        """Add a point, `{"step": ..., metric: value}`, to the curves. Without a step, points are counted."""
        numbers = {name: value if isinstance(value, int) else float(value) for name, value in point.items()}
        self.curves.append({**numbers, "step": int(numbers.get("step", len(self.curves) + 1))})
        self.on_log(self.curves[-1])

    def save_tensors(self, tensors: Mapping[str, torch.Tensor], name: str = WEIGHTS) -> None:
        save_file(portable(tensors), self.folder / name)

    def save_table(self, table: pa.Table, name: str = RECORDS) -> None:
        pq.write_table(table, self.folder / name, compression="zstd")

    def save_json(self, name: str, content: Any) -> None:
        (self.folder / name).write_text(json.dumps(content, indent=1), encoding="utf-8")

    def save_figure(self, name: str, figure: "Figure") -> None:
        (self.folder / FIGURES).mkdir(exist_ok=True)
        figure.savefig(self.folder / FIGURES / f"{name}.png", dpi=100)

    def checkpoint_due(self) -> bool:
        interval = float(os.environ.get("AEROBUST_CHECKPOINT_SECONDS", CHECKPOINT_SECONDS))
        return time.monotonic() - self._checkpointed >= interval

    def save_checkpoint(self, content: bytes) -> None:
        self.store.files.write(f"jobs/{self.job_id}/checkpoint", self._seal(content) + content)
        self._checkpointed = time.monotonic()

    def load_checkpoint(self) -> bytes | None:
        """What an earlier attempt saved, unless it is damaged or a parent has been redone since."""
        sealed = self.store.files.read(f"jobs/{self.job_id}/checkpoint") or b""
        seal, content = sealed[:32], sealed[32:]
        return content if seal == self._seal(content) else None

    def _seal(self, content: bytes) -> bytes:
        seal = hashlib.sha256(content)
        seal.update("".join(parent.manifest.digest for parent in self.parents.values()).encode())
        return seal.digest()
