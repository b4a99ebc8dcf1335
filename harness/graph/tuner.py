"""One Ray Tune run over the graph: a searcher hands out ready jobs, and a scheduler takes their reports."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from harness.graph.briefing import Briefing
from harness.graph.dispatch import Assignment, Dispatch
from harness.graph.worker import Parcel, Worker
from harness.redact import redacted


class _Over(BaseException):
    """Leaves Tune without its last snapshot of every trial, and without waiting for jobs that still run."""


@dataclass
class _Shared:
    """What the searcher, the scheduler and the callback share. Tune snapshots them; this stays out of it."""

    dispatch: Dispatch
    pack: Callable[[Assignment], Parcel]
    tick: Callable[[], object]
    trials: dict[str, Trial] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()


class _Searcher(Searcher):
    def __init__(self, shared: _Shared) -> None:
        super().__init__()
        self.shared = shared

    def suggest(self, trial_id: str) -> Any:
        assignment = self.shared.dispatch.assign(trial_id)
        return assignment and {"job": self.shared.pack(assignment)}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        self.shared.trials.pop(trial_id, None)

    def save(self, checkpoint_path: str) -> None:
        pass  # The store holds all state.


class _Scheduler(FIFOScheduler):
    """Tune keeps a stopped trial's actor only for a trial that waits. So one stops when its successor is there."""

    def __init__(self, shared: _Shared) -> None:
        super().__init__()
        self.shared = shared

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self.shared.trials[trial.trial_id] = trial

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        dispatch, ended = self.shared.dispatch, result.get("outcome")
        for point in result["points"]:
            dispatch.curve(trial.trial_id, point)
        if ended:
            dispatch.end(trial.trial_id, ended)
        return self.NOOP if ended and not ended.spent else self.CONTINUE

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        dispatch, trials = self.shared.dispatch, self.shared.trials
        dispatch.tidy()
        (idle, successor), dispatch.handover = dispatch.handover or ("", ""), None
        for trial_id in (idle, *dispatch.dismissed):
            if trial_id in trials:
                tune_controller.stop_trial(trials[trial_id])
        dispatch.dismissed.clear()
        return trials.get(successor)  # Tune starts the other pending trials anyway.


class _Callback(tune.Callback):
    def __init__(self, shared: _Shared) -> None:
        self.shared = shared

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self.shared.dispatch.fatal or not self.shared.dispatch.frontier.unsettled:
            raise _Over
        self.shared.tick()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.shared.dispatch.start(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.shared.dispatch.lose(trial.trial_id, redacted(" ".join(str(trial.get_error()).split())[-600:]))


def run_graph(
    dispatch: Dispatch, briefing: Briefing, pack: Callable[[Assignment], Parcel], tick: Callable[[], object]
) -> None:
    """Run until no job is left or the dispatch has a fatal error. The workers end when Ray is disconnected."""
    shared = _Shared(dispatch, pack, tick)
    with tempfile.TemporaryDirectory(prefix="aerobust-tune-", ignore_cleanup_errors=True) as scratch, suppress(_Over):
        tune.Tuner(
            # Not in each trial's config, which Tune writes to disk: the store's URI may hold a password.
            tune.with_parameters(Worker, briefing=briefing),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(shared),
                scheduler=_Scheduler(shared),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Callback(shared)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
