"""Which job goes to which worker next, and what follows when one ends. Nothing here calls Ray."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.graph.execute import Ended, failure_of
from harness.graph.frontier import Frontier
from harness.graph.graph import Node
from harness.graph.resources import Allocation, Machine, Shape
from harness.results.layout import Failure

LOST_WORKER_RETRIES = 3
"""In a row, with the job getting no further."""
FAILED_STARTS = 8
KEEP_IDLE_SECONDS = 120
"""Starting a worker costs seconds of imports, so one is kept this long through a bottleneck in the graph."""
STALLED_SECONDS = 15
"""A job that has waited this long for a new worker takes an idle one: others may be using the cluster."""


class Observer(Protocol):
    def started(self, node: Node) -> None: ...
    def curve(self, node: Node, point: dict[str, float]) -> None: ...
    def finished(self, node: Node, seconds: float) -> None: ...
    def failed(self, node: Node, failure: Failure, damaged: str | None) -> None: ...
    def retried(self, node: Node, reason: str) -> None: ...


@dataclass
class Assignment:
    node: Node
    shape: Shape
    since: float
    inherits: bool
    """Whether it takes over an idle worker."""


class Dispatch:
    """A worker is known by the id of its latest trial. No step looks at more than the jobs that are running."""

    def __init__(self, frontier: Frontier, allocation: Allocation, limit: int | None, observer: Observer) -> None:
        self.frontier, self.allocation, self.limit, self.observer = frontier, allocation, limit or math.inf, observer
        self.shapes = [allocation.whole, *filter(None, [allocation.part])]
        self.slots = dict.fromkeys(self.shapes, 0)
        self.assigned: dict[str, Assignment] = {}
        self.unstarted: dict[str, Assignment] = {}
        self.idle: dict[Shape, dict[str, float]] = {shape: {} for shape in self.shapes}
        self.handover: tuple[str, str] | None = None
        """An idle worker, and the trial that takes it over. Tune can pass on only one at a time."""
        self.dismissed: list[str] = []
        self.fatal: str | None = None
        self._queues: dict[Shape, list[tuple[float, str]]] = {shape: [] for shape in self.shapes}
        self._busy: Counter[Shape] = Counter()
        self._losses: Counter[Node] = Counter()
        self._furthest: dict[Node, float] = defaultdict(lambda: -math.inf)
        self._failed_starts = 0

    def resize(self, machines: Sequence[Machine]) -> None:
        self.slots = {shape: shape.slots(machines) for shape in self.shapes}

    def assign(self, trial: str) -> Assignment | None:
        """Give the trial the most urgent job, if there is room. Those that need a whole device go first."""
        while node := self.frontier.take():
            heapq.heappush(self._queues[self.allocation.shape(node)], (-self.frontier.chains[node], node.id))
        shape = next((shape for shape in self.shapes if self._queues[shape]), None)
        if shape is None or self.handover or self.fatal or len(self.assigned) >= self.limit:
            return None
        queue, whole = self._queues[shape], self.allocation.whole
        if len(queue) <= len(self.idle[whole]) and not self.idle[shape]:
            shape = whole  # Too few to be worth splitting a GPU whose worker is warm.
        # While a job waits for a GPU to empty, others must not keep filling it.
        if any(other.shape != shape for other in self.unstarted.values()):
            return None
        if inherits := bool(self.idle[shape]):
            self.handover = self.idle[shape].popitem()[0], trial
        elif self.assigned and self._load(self._busy + Counter([shape])) > 1:
            return None
        elif shape == whole or self._load(self._busy + Counter([shape]) + self._idle_counts()) > 1:
            for idle in self.idle.values():
                self.dismissed += idle
                idle.clear()
        assignment = Assignment(self.frontier.nodes[heapq.heappop(queue)[1]], shape, time.monotonic(), inherits)
        self.assigned[trial] = self.unstarted[trial] = assignment
        self._busy[shape] += 1
        return assignment

    def _idle_counts(self) -> Counter[Shape]:
        return Counter({shape: len(idle) for shape, idle in self.idle.items()})

    def _load(self, workers: Counter[Shape]) -> float:
        """The share of the cluster that these would fill."""
        return round(sum(count / (self.slots[shape] or 1e-3) for shape, count in workers.items()), 6)

    def waiting(self, shape: Shape) -> int:
        """How many more jobs would start if there were room."""
        return int(min(len(self._queues[shape]), self.limit - len(self.assigned)))

    def tidy(self) -> None:
        """Dismiss workers that have been idle for long, and give one to a job that cannot get its own."""
        now = time.monotonic()
        for trial, waiting in self.unstarted.items():
            idle = self.idle[waiting.shape]
            if idle and not self.handover and not waiting.inherits and now - waiting.since > STALLED_SECONDS:
                self.handover, waiting.inherits = (idle.popitem()[0], trial), True
        for idle in self.idle.values():
            for trial in [trial for trial, since in idle.items() if now - since > KEEP_IDLE_SECONDS]:
                del idle[trial]
                self.dismissed.append(trial)

    def start(self, trial: str) -> None:
        self._failed_starts = 0
        self.observer.started(self.unstarted.pop(trial).node)

    def curve(self, trial: str, point: dict[str, float]) -> None:
        node = self.assigned[trial].node
        if point.get("step", -math.inf) > self._furthest[node]:
            self._furthest[node], self._losses[node] = point["step"], 0
        self.observer.curve(node, point)

    def end(self, trial: str, ended: Ended) -> None:
        assignment = self._release(trial)
        node, shape, failure = assignment.node, assignment.shape, ended.failure
        if not ended.spent:
            self.idle[shape][trial] = time.monotonic()
        if ended.fatal:
            self.fatal = self.fatal or ended.fatal
        elif failure is None:
            self.frontier.finish(node)
            self.observer.finished(node, ended.seconds)
        elif ended.out_of_memory and shape == self.allocation.part:
            self.allocation.sharing.discard(node)
            self._retry(node, f"ran out of memory on {shape.gpus:g} of a GPU, and gets a whole one")
        else:
            if ended.out_of_memory:
                advice = "It does not fit a whole GPU. Lower `batch_size` or the data's `size`, or use a larger GPU."
                failure = failure.model_copy(update={"message": f"{advice} {failure.message}"})
            self._fail(node, failure, ended.damaged)

    def lose(self, trial: str, error: str) -> None:
        """The worker died. A job's own errors never come this way, so it is worth another try."""
        if trial not in self.assigned:
            return
        assignment = self._release(trial)
        node = assignment.node
        if self.unstarted.pop(trial, None):
            self._failed_starts += not assignment.inherits
            if self._failed_starts >= FAILED_STARTS:
                self.fatal = f"Workers die as they start. Is aerobust installed on every node? Ray says: {error}"
            self.frontier.requeue(node)
            return
        self._losses[node] += 1
        if self._losses[node] <= LOST_WORKER_RETRIES:
            self._retry(node, "lost its worker, and restarts from its latest checkpoint")
        else:
            reason = f"Its worker died {self._losses[node]} times. If memory ran out, lower --max-concurrent. {error}"
            self._fail(node, failure_of(node.info, RuntimeError(reason)), None)

    def _release(self, trial: str) -> Assignment:
        assignment = self.assigned.pop(trial)
        self._busy[assignment.shape] -= 1
        return assignment

    def _retry(self, node: Node, reason: str) -> None:
        self.frontier.requeue(node)
        self.observer.retried(node, reason)

    def _fail(self, node: Node, failure: Failure, damaged: str | None) -> None:
        self.frontier.fail(node, failure)
        self.observer.failed(node, failure, damaged)
