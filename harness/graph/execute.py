"""Running one job in this process, and storing what it made. No Ray is involved."""

import math
import platform
import sys
import tempfile
import time
import traceback
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from harness.config import digest
from harness.errors import InputError, StoreError
from harness.graph.graph import Node, stored
from harness.graph.job import Job
from harness.redact import redacted
from harness.results.layout import CONFIG, CURVES, ENVIRONMENT, Failure, JobInfo, Manifest
from harness.results.store import DamagedError, Result, Store
from harness.site import Site


@dataclass(frozen=True)
class Task:
    """All that a worker needs to run one job."""

    job: Job
    info: JobInfo
    parents: tuple[tuple[Job, str], ...]
    store: Store
    site: Site
    threads: int
    shared_device: bool

    @classmethod
    def of(cls, node: Node, store: Store, site: Site, threads: int, shared_device: bool) -> "Task":
        return cls(node.job, node.info, parents_of(node), store, site, threads, shared_device)


@dataclass(frozen=True)
class Ended:
    """How a job ended. Tune flattens dicts in a result, but passes objects on whole."""

    seconds: float = 0.0
    failure: Failure | None = None
    damaged: str | None = None
    """The parent whose files turned out to be damaged."""
    out_of_memory: bool = False
    """On the GPU."""
    fatal: str | None = None
    """Why no other job could succeed either."""
    spent: bool = False
    """Whether the worker must not be given another job."""


def parents_of(node: Node) -> tuple[tuple[Job, str], ...]:
    """Each parent as the job names it, with its id."""
    return tuple(zip(dict.fromkeys(node.job.parents()), node.info.parents, strict=True))


@cache
def versions() -> dict[str, str]:
    packages = ("aerobust", "torch", "torchvision", "timm", "numpy", "pillow", "pyarrow", "pydantic", "ray", "mmdet")
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in packages}
    return {"python": platform.python_version(), **{name: dist.version for name, dist in found.items() if dist}}


def execute(task: Task, on_log: Callable[[dict[str, float]], None] = lambda point: None) -> Result:
    """Run the job, store its files, and then its manifest."""
    from harness.engine.device import device_name, pick_device, reset_torch
    from harness.graph.context import Context

    parents = {}
    for job, job_id in task.parents:
        if (parent := task.store.result(job_id)) is None:
            raise DamagedError(job_id, "manifest.json")
        parents[job] = parent
    digests = {parent.manifest.job.id: parent.manifest.digest for parent in parents.values()}
    earlier = task.store.result(task.info.id)
    if earlier and earlier.manifest.parents == digests and task.store.intact(earlier):
        return earlier  # From another sweep, or from a worker that was lost just after it finished.
    reset_torch(task.info.seed, task.threads)
    device, started, attempt = pick_device(), time.time(), uuid.uuid4().hex[:12]
    with tempfile.TemporaryDirectory(prefix="aerobust-job-") as folder:
        context = Context(task.info.id, task.info.seed, device, task.site, task.store, Path(folder), parents, on_log)
        task.job.run(context)
        context.save_json(CONFIG, task.info.config)
        context.save_json(ENVIRONMENT, {**versions(), "platform": sys.platform, "threads": task.threads})
        if context.curves:
            context.save_json(CURVES, context.curves)
        files = task.store.upload(task.info.id, attempt, context.folder)
    manifest = Manifest(
        job=task.info,
        attempt=attempt,
        files=files,
        parents=digests,
        digest=digest({name: file.sha256 for name, file in files.items()}),
        started=started,
        seconds=time.time() - started,
        device=device_name(device),
        dtype=str(context.dtype).removeprefix("torch."),
        shared_device=task.shared_device,
        cost=task.job.cost(),
        summary={name: value for name, value in context.summary.items() if math.isfinite(value)},
        attacks=context.attacks,
        flags=context.flags,
    )
    return task.store.commit(manifest)


def failure_of(info: JobInfo, error: BaseException, *uris: str) -> Failure:
    """The error as it is stored, without the credentials of the environment or of `uris`."""
    for_users = isinstance(error, InputError | StoreError | DamagedError)
    message = str(error) if for_users else f"{type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return Failure(job=info, time=time.time(), message=redacted(message, *uris), traceback=redacted(trace, *uris))


def run_here(nodes: list[Node], store: Store, site: Site, threads: int) -> dict[str, Result]:
    """Run in turn those of the nodes that the store lacks, and return the results of all."""
    done = stored(nodes, store)
    for node in nodes:
        if node.id not in done:
            done[node.id] = execute(Task.of(node, store, site, threads, shared_device=False))
    return done
