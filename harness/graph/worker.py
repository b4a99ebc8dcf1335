"""The Ray trainable. One actor runs job after job, so imports, decoded data and compiled code stay warm."""

import ctypes
import errno
import gc
import importlib
import os
import pickle
import queue
import re
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil
from ray import tune

from harness.errors import StoreError
from harness.graph.briefing import Briefing, UnfitError
from harness.graph.execute import Ended, Task, execute, failure_of
from harness.graph.resources import CUDA_CONTEXT_GB, Shape
from harness.results.layout import JobInfo
from harness.results.store import DamagedError
from harness.site import Site

REPORT_SECONDS = 2.0
GROWTH_BYTES = 2 * 2**30
"""A worker that holds this much more than after its first job is replaced: a job's code may leak."""
_OUT_OF_GPU_MEMORY = re.compile(r"(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC_FAILED")


@dataclass(frozen=True, repr=False)
class Parcel:
    """A job on its way to a worker."""

    info: JobInfo
    jobs: bytes
    """The job and its parents. They stay pickled until the user's modules can be imported."""
    shape: Shape
    shared_device: bool

    def __repr__(self) -> str:
        return self.info.id

    def __deepcopy__(self, memo: object) -> "Parcel":
        return self


class Worker(tune.Trainable):
    """Each step reports the job's new curve points and, once it has ended, its outcome."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        shape: Shape = config["job"].shape
        return tune.PlacementGroupFactory([{"CPU": shape.cpus, "GPU": shape.gpus}])

    def setup(self, config: dict[str, Any], briefing: Briefing) -> None:  # type: ignore[override]
        # By default OpenMP's idle threads spin for milliseconds, and starve the rest if any core is taken.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        if not config["job"].shape.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves every GPU visible to a worker that asked for none.
        self._parcels: queue.SimpleQueue[tuple[Parcel, Future[Ended]]] = queue.SimpleQueue()
        self._points: queue.SimpleQueue[dict[str, float]] = queue.SimpleQueue()
        threading.Thread(target=self._serve, args=(Shift(briefing),), daemon=True).start()
        self.reset_config(config)

    def _serve(self, shift: "Shift") -> None:
        while True:
            parcel, outcome = self._parcels.get()
            try:
                outcome.set_result(shift.run(parcel, self._points.put))
            except BaseException as error:
                outcome.set_exception(error)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        # Until its first step Tune may still move a trial to another actor, so the job does not start here.
        self._waiting: Parcel | None = new_config["job"]
        self._outcome: Future[Ended] = Future()
        self._reported = False
        return True

    def step(self) -> dict[str, Any]:
        if self._reported:
            raise RuntimeError(
                "This worker is being replaced."
            )  # An error is the one way to keep Tune from reusing it.
        if self._waiting:
            self._parcels.put((self._waiting, self._outcome))
            self._waiting = None
        self._reported = bool(wait([self._outcome], REPORT_SECONDS).done)
        points = [self._points.get() for _ in range(self._points.qsize())]
        return {"points": points, "outcome": self._outcome.result() if self._reported else None}


class Shift:
    """The jobs of one worker, one after another."""

    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing
        self._site: Site | None = None
        self._memory_limit = 0

    def run(self, parcel: Parcel, on_log: Callable[[dict[str, float]], None]) -> Ended:
        try:
            ended = self._attempt(parcel, on_log)
        except (Exception, SystemExit) as error:
            ended = self._explain(parcel, error)
        return replace(ended, spent=True) if self._has_grown() else ended

    def _attempt(self, parcel: Parcel, on_log: Callable[[dict[str, float]], None]) -> Ended:
        briefing = self.briefing
        if self._site is None:
            briefing.check()
            briefing.code.install()
            _import_torch()
            self._site = pickle.loads(briefing.site)  # From our own driver, through Ray; never from the store.
            _keep_to_share(parcel.shape.gpus)
        job, parents = pickle.loads(parcel.jobs)
        task = Task(job, parcel.info, parents, briefing.store, self._site, parcel.shape.cpus, parcel.shared_device)
        return Ended(execute(task, on_log).manifest.seconds)

    def _explain(self, parcel: Parcel, error: BaseException) -> Ended:
        failure = failure_of(parcel.info, error, self.briefing.store.location)
        if isinstance(error, StoreError | UnfitError):
            return Ended(fatal=failure.message.removeprefix("UnfitError: "))
        if os.strerror(errno.ENOSPC) in str(error) or os.strerror(errno.EDQUOT) in str(error):
            return Ended(
                fatal=f"A disk of {socket.gethostname()} is full ({failure.message}). Finished jobs are safe. Free "
                "some space, or point TMPDIR and AEROBUST_CACHE at a larger disk, then run the same command again."
            )
        return Ended(
            failure=failure,
            damaged=error.job_id if isinstance(error, DamagedError) else None,
            out_of_memory=bool(_OUT_OF_GPU_MEMORY.search(str(error))),
            spent="CUDA" in str(error),  # After most CUDA errors, every later call in the process fails too.
        )

    def _has_grown(self) -> bool:
        """Let go of what the last job left, and say whether too much remains."""
        gc.collect()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            with suppress(RuntimeError):
                torch.cuda.empty_cache()
        if not self._memory_limit:
            gc.freeze()  # The imports stay for good. Later collections skip them, and take no time.
            self._memory_limit = _private_bytes() + GROWTH_BYTES
        elif _private_bytes() > self._memory_limit:
            with suppress(OSError, AttributeError, TypeError):
                ctypes.CDLL(None).malloc_trim(0)
        return _private_bytes() > self._memory_limit


def _private_bytes() -> int:
    """Without mapped files, such as decoded datasets."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _import_torch() -> None:
    gc.disable()  # A fifth of the import's time would go to looking for garbage, of which it makes none.
    try:
        importlib.import_module("torch")
        gc.freeze()
    finally:
        gc.enable()


def _keep_to_share(gpus: float) -> None:
    """Ray does not enforce a fraction. With this limit, the job that runs out of memory is the one that is too big."""
    import torch

    if 0 < gpus < 1 and torch.cuda.is_available():
        total_gb = torch.cuda.get_device_properties(0).total_memory / 2**30
        torch.cuda.set_per_process_memory_fraction(max(gpus / 2, gpus - CUDA_CONTEXT_GB / total_gb))
