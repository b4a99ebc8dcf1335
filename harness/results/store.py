"""The result store: one folder per job, on any `pyarrow.fs` URI.

jobs/<id>/<attempt>/...     the files of one attempt
jobs/<id>/manifest.json     written last; names the attempt that counts
jobs/<id>/failure.json      why the latest attempt failed
jobs/<id>/checkpoint        where an unfinished training got to
tables/<name>.json          which jobs fill which cells
needs/<name>.json           the parents of those jobs, finished or not
inputs/<key>/...            decoded datasets and pretrained weights, for the nodes of a cluster
running/<token>             a sweep that is using the store
"""

import hashlib
import json
import posixpath
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pydantic import ValidationError

from harness.errors import InputError, StoreError
from harness.redact import without_credentials
from harness.results.files import Files
from harness.results.layout import FORMAT, RECORDS, WEIGHTS, Failure, Manifest, StoredFile, StoredTable

if TYPE_CHECKING:
    from torch import Tensor


class DamagedError(Exception):
    """A stored file is missing, or does not match its checksum."""

    def __init__(self, job_id: str, name: str) -> None:
        super().__init__(job_id, name)
        self.job_id, self.name = job_id, name

    def __str__(self) -> str:
        return f"{self.name} of job {self.job_id} is missing or damaged. Run the sweep again to redo that job."


@dataclass(frozen=True)
class Result:
    """A finished job. Every read is checked against the manifest, and a job with a damaged file stops counting."""

    store: "Store"
    manifest: Manifest

    def path(self, name: str) -> str:
        return f"jobs/{self.manifest.job.id}/{self.manifest.attempt}/{name}"

    def read(self, name: str) -> bytes:
        content = self.store.files.read_checked(self.path(name), self.manifest.files[name].sha256)
        if content is None:
            self.store.damaged.add(self.manifest.job.id)
            with suppress(StoreError):  # A reader may have no right to write.
                self.store.retract(self.manifest.job.id, self.manifest.attempt)
            raise DamagedError(self.manifest.job.id, name)
        return content

    def json(self, name: str) -> Any:
        return json.loads(self.read(name))

    def table(self, name: str = RECORDS) -> pa.Table:
        import pyarrow.parquet as pq

        return pq.ParquetFile(pa.BufferReader(self.read(name))).read(use_threads=False)

    def tensors(self, name: str = WEIGHTS) -> "dict[str, Tensor]":
        from safetensors.torch import load

        return load(self.read(name))


def table_jobs(table: StoredTable) -> set[str]:
    """The jobs that fill a table's cells or draw its figures, with those of seeds that it no longer shows."""
    scored = (job for cell in table.cells for score in cell.scores for job in score.jobs)
    return {*table.figure_jobs, *table.other_seeds, *scored}


class Store:
    """Finished jobs and the tables that they fill."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location) if "://" in str(location) else str(Path(location).expanduser().absolute())
        self.shown = without_credentials(self.location)
        """The location for messages. `location` itself may hold a password."""
        self.damaged: set[str] = set()
        """The jobs in which reading has found a damaged file."""

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        return Store, (self.location,)

    @cached_property
    def files(self) -> Files:
        return Files(self.location)

    def result(self, job_id: str) -> Result | None:
        """The finished job, or None if its manifest is absent or unreadable."""
        manifest = self._parse(f"jobs/{job_id}/manifest.json", Manifest)
        return Result(self, manifest) if manifest and manifest.job.id == job_id else None

    def results(self, job_ids: Iterable[str]) -> dict[str, Result]:
        """Those of the jobs that are finished."""
        ids = list(dict.fromkeys(job_ids))
        return {job: found for job, found in zip(ids, self.files.map(self.result, ids), strict=True) if found}

    def job_ids(self) -> list[str]:
        """Every job with a folder, finished or not."""
        return sorted(posixpath.basename(path) for path in self.files.folders("jobs"))

    def intact(self, result: Result) -> bool:
        """Whether all the job's files are there. Only those touched since the manifest are read in full."""
        folder = f"jobs/{result.manifest.job.id}"
        listing = self.files.listing(folder)
        manifest = listing.get(f"{folder}/manifest.json")
        for name, expected in result.manifest.files.items():
            found = listing.get(result.path(name))
            if manifest is None or found is None or found.size != expected.size:
                return False
            if found.mtime_ns > manifest.mtime_ns and not self.files.matches(result.path(name), expected.sha256):
                return False
        return True

    def upload(self, job_id: str, attempt: str, folder: Path) -> dict[str, StoredFile]:
        """Copy a local folder in as an attempt. It counts for nothing until `commit`."""
        stored = {}
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            name, content = path.relative_to(folder).as_posix(), path.read_bytes()
            self.files.write(f"jobs/{job_id}/{attempt}/{name}", content)
            stored[name] = StoredFile(size=len(content), sha256=hashlib.sha256(content).hexdigest())
        return stored

    def commit(self, manifest: Manifest) -> Result:
        """Mark a job as done. If another sweep finished it first, that result stands and is returned."""
        folder = f"jobs/{manifest.job.id}"
        content = manifest.model_dump_json().encode()
        if not self.files.write(f"{folder}/manifest.json", content, keep_existing=True):
            first = self.result(manifest.job.id)
            if first and first.manifest.parents == manifest.parents and self.intact(first):
                self.files.delete(f"{folder}/{manifest.attempt}")
                return first
            self.files.write(f"{folder}/manifest.json", content)
        for leftover in ("failure.json", "checkpoint"):
            self.files.delete(f"{folder}/{leftover}")
        return Result(self, manifest)

    def retract(self, job_id: str, attempt: str | None = None) -> None:
        """Stop counting a job as done, unless `attempt` has been replaced. Its files stay until a cleaning."""
        if attempt is None or ((current := self.result(job_id)) and current.manifest.attempt == attempt):
            self.files.delete(f"jobs/{job_id}/manifest.json")

    def write_failure(self, failure: Failure) -> None:
        self.files.write(f"jobs/{failure.job.id}/failure.json", failure.model_dump_json().encode())

    def failure(self, job_id: str) -> Failure | None:
        return self._parse(f"jobs/{job_id}/failure.json", Failure)

    def write_table(self, table: StoredTable) -> None:
        path, content = f"tables/{table.name}.json", table.model_dump_json().encode()
        if self.files.read(path) != content:
            self.files.write(path, content)

    def table(self, name: str) -> StoredTable | None:
        return self._parse(f"tables/{name}.json", StoredTable)

    def table_names(self) -> list[str]:
        return sorted(Path(path).stem for path in self.files.listing("tables") if path.endswith(".json"))

    def needs(self, table: str) -> dict[str, list[str]]:
        """The parents of each job that the table was planned with."""
        try:
            return dict(json.loads(self.files.read(f"needs/{table}.json") or b"{}"))
        except (ValueError, TypeError):
            return {}

    def add_needs(self, table: str, parents: dict[str, list[str]]) -> None:
        if not parents.keys() <= (known := self.needs(table)).keys():
            self.files.write(f"needs/{table}.json", json.dumps(known | parents).encode())

    def _parse(self, path: str, kind: Any) -> Any:
        content = self.files.read(path)
        if content is None:
            return None
        try:
            fields = json.loads(content)
            version = fields.get("format", FORMAT) if isinstance(fields, dict) else FORMAT
            if isinstance(version, int) and version > FORMAT:
                raise InputError(
                    f"{self.shown}/{path} has format {version}, but this version reads up to {FORMAT}. "
                    "Upgrade aerobust, or use another --storage."
                )
            return kind.model_validate(fields)
        except (UnicodeDecodeError, json.JSONDecodeError, ValidationError):
            return None
