"""One Ray Tune run over the graph: a searcher hands out ready jobs, and a scheduler takes their reports."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Protocol

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from harness.graph.execute import failure_of
from harness.graph.frontier import Frontier
from harness.graph.graph import Node
from harness.graph.worker import Parcel, Worker
from harness.results.layout import Failure

LOST_WORKER_RETRIES = 3
KEEP_IDLE_SECONDS = 120
"""Starting a worker costs seconds of imports, so one is kept this long through a bottleneck in the graph."""


class Observer(Protocol):
    def started(self, node: Node) -> None: ...
    def curve(self, node: Node, point: dict[str, float]) -> None: ...
    def finished(self, node: Node, seconds: float) -> None: ...
    def failed(self, node: Node, failure: Failure, damaged: str | None) -> None: ...
    def lost(self, node: Node) -> None: ...
    def tick(self) -> None: ...


class _Dispatch:
    """What the searcher, the scheduler and the callback share. Tune snapshots them; this stays out of it."""

    def __init__(self, frontier: Frontier, pack: Callable[[Node], Parcel], observer: Observer, limit: int) -> None:
        self.frontier, self.pack, self.observer, self.limit = frontier, pack, observer, limit
        self.jobs: dict[str, Node] = {}
        self.unstarted: set[str] = set()
        self.idle_since: dict[str, float] = {}
        self.losses: Counter[Node] = Counter()

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()

    def can_start(self) -> bool:
        return self.frontier.ready > 0 and len(self.frontier.active) < self.limit

    def report(self, trial_id: str, result: dict[str, Any]) -> None:
        node, outcome = self.jobs[trial_id], result.get("outcome")
        for point in result["points"]:
            self.observer.curve(node, point)
        if outcome is None:
            return
        del self.jobs[trial_id]
        self.idle_since[trial_id] = time.monotonic()
        if outcome.failure:
            self.fail(node, outcome.failure, outcome.damaged)
        else:
            self.frontier.finish(node)
            self.observer.finished(node, outcome.seconds)

    def fail(self, node: Node, failure: Failure, damaged: str | None = None) -> None:
        self.frontier.fail(node, failure)
        self.observer.failed(node, failure, damaged)

    def lose(self, trial_id: str, error: BaseException | None) -> None:
        """The worker died. A job's own errors never come this way, so it is worth another try."""
        self.unstarted.discard(trial_id)
        self.idle_since.pop(trial_id, None)
        if (node := self.jobs.pop(trial_id, None)) is None:
            return
        self.losses[node] += 1
        if self.losses[node] <= LOST_WORKER_RETRIES:
            self.frontier.requeue(node)
            self.observer.lost(node)
        else:
            reason = f"Its worker died {self.losses[node]} times. If memory ran out, lower --max-concurrent. {error}"
            self.fail(node, failure_of(node.info, RuntimeError(reason)))


class _Searcher(Searcher):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def suggest(self, trial_id: str) -> Any:
        dispatch = self.dispatch
        if not dispatch.frontier.unsettled:
            return Searcher.FINISHED
        if not dispatch.can_start() or (node := dispatch.frontier.take()) is None:
            return None
        dispatch.jobs[trial_id] = node
        dispatch.unstarted.add(trial_id)
        return {"job": dispatch.pack(node)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass  # The store holds all state.


class _Scheduler(FIFOScheduler):
    def __init__(self, dispatch: _Dispatch) -> None:
        super().__init__()
        self.dispatch = dispatch

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        dispatch = self.dispatch
        if trial.trial_id in dispatch.jobs:
            dispatch.report(trial.trial_id, result)
        if trial.trial_id not in dispatch.idle_since:
            return self.CONTINUE
        # Tune passes a stopped trial's actor on only if a trial is waiting for it.
        wanted = dispatch.can_start() or dispatch.unstarted or not dispatch.frontier.unsettled
        if wanted or time.monotonic() - dispatch.idle_since[trial.trial_id] > KEEP_IDLE_SECONDS:
            del dispatch.idle_since[trial.trial_id]
            return self.STOP
        return self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        return None  # Tune starts pending trials anyway; the default scans all past trials at every step.


class _Callback(tune.Callback):
    def __init__(self, dispatch: _Dispatch) -> None:
        self.dispatch = dispatch

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self.dispatch.observer.tick()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.dispatch.unstarted.discard(trial.trial_id)
        self.dispatch.observer.started(self.dispatch.jobs[trial.trial_id])

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.dispatch.lose(trial.trial_id, trial.get_error())


def run_graph(frontier: Frontier, pack: Callable[[Node], Parcel], observer: Observer, limit: int) -> None:
    """Run the frontier until no job is left, at most `limit` at a time. Ray must be connected."""
    dispatch = _Dispatch(frontier, pack, observer, limit)
    with tempfile.TemporaryDirectory(prefix="aerobust-tune-") as scratch:
        tune.Tuner(
            Worker,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(dispatch),
                scheduler=_Scheduler(dispatch),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Callback(dispatch)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
