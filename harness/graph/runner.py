"""Running the jobs of a plan that the store lacks, on Ray, while the user and MLflow are kept informed."""

import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from harness.errors import InputError, StoreError
from harness.graph import cluster
from harness.graph.briefing import Briefing, software
from harness.graph.dispatch import Assignment, Dispatch
from harness.graph.estimate import Pace
from harness.graph.execute import parents_of
from harness.graph.frontier import Frontier
from harness.graph.graph import Node
from harness.graph.progress import Progress, chatter_to
from harness.graph.resources import Request, allocate
from harness.graph.supplies import Supplies
from harness.graph.user_code import UserCode
from harness.results.layout import Failure
from harness.results.mirror import Mirror
from harness.results.presence import present
from harness.results.scored import ScoredTable
from harness.results.store import Store
from harness.site import Site

if TYPE_CHECKING:
    from harness.graph.worker import Parcel

PUBLISH_SECONDS = 60
CENSUS_SECONDS = 2


@dataclass
class Outcome:
    ran: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    blocked: int = 0
    fatal: str | None = None
    """Why the sweep stopped before its end."""


@dataclass
class Runner:
    store: Store
    site: Site
    mirror: Mirror
    code: UserCode
    request: Request
    address: str | None
    log: Path
    publish: Callable[[], list[ScoredTable]]
    """Sends the tables as they stand to MLflow."""
    timed: Collection[str] = ()
    """The jobs whose times are shown in a table."""

    def run(self, nodes: list[Node], todo: list[Node]) -> Outcome:
        """Run `todo`, part of `nodes`."""
        with present(self.store) as mark, chatter_to(self.log) as terminal:
            supplies = Supplies.collect(todo, self.site, self.store if self.address else None)
            supplies.send(lambda message: print(message, file=terminal, flush=True))
            with cluster.connected(self.address), _interruptible() as interrupted:
                from ray import cloudpickle

                site = cloudpickle.dumps(Site(self.site.data_root, copy_of=supplies.copy_of))
                briefing = Briefing(self.store, mark, self.code, site, software() if self.address else {})
                return _Session(self, nodes, todo, terminal, interrupted).run(briefing)


@contextmanager
def _interruptible() -> Iterator[threading.Event]:
    """Treat SIGTERM, which Ray has claimed, like Ctrl-C. The event is for when a library swallows the exception."""
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)
        signal.signal(signal.SIGTERM, signal.default_int_handler)


class _Session:
    """One connection to Ray: it watches the cluster, and hears from the dispatch how jobs fare."""

    def __init__(
        self, runner: Runner, nodes: list[Node], todo: list[Node], terminal: TextIO, interrupted: threading.Event
    ) -> None:
        from harness.graph import machines

        self.runner, self.interrupted, self.demand, self.census = (
            runner,
            interrupted,
            machines.Demand(),
            machines.machines,
        )
        found, request = self.census(), runner.request
        gpu_gb = machines.gpu_gb() if request.gpus_per_job is None else 0
        allocation, self.frontier = allocate(nodes, found, request, gpu_gb, runner.timed), Frontier(todo)
        self.dispatch = Dispatch(self.frontier, allocation, request.max_concurrent, self)
        self.dispatch.resize(found)
        whole = allocation.whole
        self.progress = Progress(terminal, self.frontier, Pace.of(whole.cpus, whole.gpus), self._concurrency())
        if not self.dispatch.slots[whole]:
            if runner.address is None:
                raise InputError(
                    f"A job asks for {whole}, but this machine has {found[0].cpus} CPUs and {found[0].gpus} GPUs. "
                    "Lower --cpus-per-job or --gpus-per-job."
                )
            self.progress.say(f"Waiting for a node with {whole} to join the cluster.")
        if allocation.part:
            self.progress.say(f"{len(allocation.sharing & {*todo})} jobs share GPUs, with {allocation.part} each.")
        self._counted = time.monotonic()
        self._publish_at, self._news = time.monotonic() + PUBLISH_SECONDS, False

    def _concurrency(self) -> int:
        return int(max(1, min(self.dispatch.slots[self.dispatch.allocation.whole], self.dispatch.limit)))

    def run(self, briefing: Briefing) -> Outcome:
        from harness.graph.tuner import run_graph

        run_graph(self.dispatch, briefing, self._pack, self._tick)
        self.progress.running.clear()
        self.progress.show(final=True)
        frontier = self.frontier
        ran = {node.id for node in frontier.done}
        return Outcome(ran, list(frontier.failed.values()), len(frontier.blocked), self.dispatch.fatal)

    def _pack(self, assignment: Assignment) -> "Parcel":
        from ray import cloudpickle

        from harness.graph.worker import Parcel

        node, shape = assignment.node, assignment.shape
        shared = shape.gpus < 1 if shape.gpus else self._concurrency() > 1
        return Parcel(node.info, cloudpickle.dumps((node.job, parents_of(node))), shape, shared)

    def _tick(self) -> None:
        if self.interrupted.is_set():
            raise KeyboardInterrupt
        self.progress.show()
        now = time.monotonic()
        if self.runner.address and now - self._counted > CENSUS_SECONDS:
            self._counted, before = now, self.dispatch.slots
            self.dispatch.resize(self.census())
            self.progress.slots = self._concurrency()
            for shape, slots in self.dispatch.slots.items():  # New room goes to jobs, not to their stand-ins.
                self.demand.set(shape, self.dispatch.waiting(shape) if slots <= before[shape] else 0)
        if self._news and now > self._publish_at:
            with suppress(StoreError):  # Running jobs may outlast the outage.
                self.runner.publish()
            # Scoring takes longer the more there is, and no job starts meanwhile. It gets 2% of the time at most.
            self._publish_at, self._news = now + max(PUBLISH_SECONDS, 50 * (time.monotonic() - now)), False

    def started(self, node: Node) -> None:
        self.progress.started(node)
        self.runner.mirror.started(node.info)

    def curve(self, node: Node, point: dict[str, float]) -> None:
        metrics = {name: value for name, value in point.items() if name != "step"}
        if 0 < point.get("done", 0) <= 1:
            self.progress.advanced(node, point["done"])
        self.runner.mirror.curve(node.id, int(point["step"]), metrics)

    def finished(self, node: Node, seconds: float) -> None:
        self.progress.ended(node, seconds)
        self.runner.mirror.finished(node.id)
        self._news = True

    def failed(self, node: Node, failure: Failure, damaged: str | None) -> None:
        self.progress.ended(node)
        if damaged:
            self.runner.store.damaged.add(damaged)
        else:
            self.progress.say(f"Failed: {node.info.name} ({node.id}): {failure.message}")
        try:
            self.runner.store.write_failure(failure)
        except StoreError as error:
            self.dispatch.fatal = str(error)
        self.runner.mirror.failed(node.id)

    def retried(self, node: Node, reason: str) -> None:
        self.progress.ended(node)
        self.progress.say(f"{node.info.name} ({node.id}) {reason}.")
