"""The Ray trainable. One actor runs job after job, so imports, decoded data and compiled code stay warm."""

import pickle
import queue
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from ray import tune

from harness.graph.execute import Task, execute, failure_of
from harness.graph.user_code import UserCode
from harness.results.layout import Failure, JobInfo
from harness.results.store import DamagedError

REPORT_SECONDS = 2.0
IDLE_SECONDS = 0.1


@dataclass(frozen=True, repr=False)
class Parcel:
    """A task on its way to a worker. It stays pickled until the user's modules can be imported there."""

    info: JobInfo
    task: bytes
    code: UserCode
    cpus: int
    gpus: float

    def __repr__(self) -> str:
        return self.info.id

    def __deepcopy__(self, memo: object) -> "Parcel":
        return self


@dataclass(frozen=True)
class Ended:
    """How a job ended. Tune flattens dicts in a result, but passes objects on whole."""

    seconds: float = 0.0
    failure: Failure | None = None
    damaged: str | None = None
    """The parent whose files turned out to be damaged."""


class Worker(tune.Trainable):
    """Each step reports the job's new curve points and, once it has ended, its outcome."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        parcel: Parcel = config["job"]
        return tune.PlacementGroupFactory([{"CPU": parcel.cpus, "GPU": parcel.gpus}])

    def setup(self, config: dict[str, Any]) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._points: queue.SimpleQueue[dict[str, float]] = queue.SimpleQueue()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._outcome = self._thread.submit(self._run, new_config["job"])
        self._reported = False
        return True

    def _run(self, parcel: Parcel) -> Ended:
        try:
            parcel.code.install()
            task: Task = pickle.loads(parcel.task)  # From our own driver, through Ray; never from the store.
            return Ended(execute(task, self._points.put).manifest.seconds)
        except (Exception, SystemExit) as error:
            damaged = error.job_id if isinstance(error, DamagedError) else None
            return Ended(failure=failure_of(parcel.info, error), damaged=damaged)

    def step(self) -> dict[str, Any]:
        if self._reported:  # The searcher keeps this worker until there is a job to hand it.
            time.sleep(IDLE_SECONDS)
            return {"points": []}
        self._reported = bool(wait([self._outcome], REPORT_SECONDS).done)
        points = [self._points.get() for _ in range(self._points.qsize())]
        return {"points": points, "outcome": self._outcome.result() if self._reported else None}
