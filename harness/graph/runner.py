"""Running the jobs of a plan that the store lacks, on Ray, while the user and MLflow are kept informed."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import StoreError
from harness.graph import cluster
from harness.graph.estimate import Pace
from harness.graph.execute import Task
from harness.graph.frontier import Frontier
from harness.graph.graph import Node, stored
from harness.graph.progress import Progress, chatter_to
from harness.graph.resources import Request, allocate
from harness.graph.user_code import UserCode
from harness.results.layout import Failure
from harness.results.mirror import Mirror
from harness.results.store import Store
from harness.site import Site

PUBLISH_SECONDS = 60


@dataclass
class Outcome:
    ran: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    blocked: int = 0


@dataclass
class Runner:
    store: Store
    site: Site
    mirror: Mirror
    code: UserCode
    request: Request
    address: str | None
    log: Path
    publish: Callable[[], object]
    """Sends the tables as they stand to MLflow."""

    def run(self, nodes: list[Node], todo: list[Node]) -> Outcome:
        """Run `todo`, part of `nodes`. If a stored file turns out to be damaged, its job is redone too."""
        outcome, redone = Outcome(), set[str]()
        with chatter_to(self.log) as terminal, cluster.connected(self.address):
            import ray
            from ray import cloudpickle

            from harness.graph.tuner import run_graph
            from harness.graph.worker import Parcel

            signal.signal(signal.SIGTERM, signal.default_int_handler)
            has = ray.cluster_resources()
            share = allocate(nodes, int(has.get("CPU", 0)), int(has.get("GPU", 0)), self.request)

            def pack(node: Node) -> Parcel:
                task = Task.of(node, self.store, self.site, share.cpus, share.shared_device)
                return Parcel(node.info, cloudpickle.dumps(task), self.code, share.cpus, share.gpus)

            while todo:
                frontier = Frontier(todo)
                watch = _Watch(self, Progress(terminal, frontier, Pace.of(share.cpus, share.gpus), share.slots))
                run_graph(frontier, pack, watch, share.slots)
                watch.progress.show(final=True)
                outcome.ran |= {node.id for node in frontier.done}
                outcome.failures, outcome.blocked = list(frontier.failed.values()), len(frontier.blocked)
                if not watch.damaged - redone:
                    break
                redone |= watch.damaged
                done = stored(nodes, self.store)
                todo = [node for node in nodes if node.id not in done]
        return outcome


@dataclass
class _Watch:
    runner: Runner
    progress: Progress
    damaged: set[str] = field(default_factory=set)
    _published: float = field(default_factory=time.monotonic)
    _news: bool = False

    def started(self, node: Node) -> None:
        self.progress.started(node)
        self.runner.mirror.started(node.info)

    def curve(self, node: Node, point: dict[str, float]) -> None:
        metrics = {name: value for name, value in point.items() if name != "step"}
        self.runner.mirror.curve(node.id, int(point["step"]), metrics)

    def finished(self, node: Node, seconds: float) -> None:
        self.progress.ended(node, seconds)
        self.runner.mirror.finished(node.id)
        self._news = True

    def failed(self, node: Node, failure: Failure, damaged: str | None) -> None:
        self.progress.ended(node)
        self.progress.say(f"Failed: {node.info.name} ({node.id}): {failure.message}")
        try:
            self.runner.store.write_failure(failure)
            if damaged:
                self.runner.store.retract(damaged)
                self.damaged.add(damaged)
        except StoreError as error:
            self.progress.say(str(error))
        self.runner.mirror.failed(node.id)

    def lost(self, node: Node) -> None:
        self.progress.ended(node)
        self.progress.say(f"Lost the worker of {node.info.name}. It restarts from its latest checkpoint.")

    def tick(self) -> None:
        self.progress.show()
        if self._news and time.monotonic() - self._published > PUBLISH_SECONDS:
            self.runner.publish()
            self._published, self._news = time.monotonic(), False
