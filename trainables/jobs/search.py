"""Searching a training's settings with Optuna and ASHA, as ordinary jobs in the graph.

Each trial is a job whose parents are the trials before it, less those that may run beside it. It rebuilds Optuna's
study from their stored outcomes. So a search is repeatable, resumes like any sweep, and grows when `samples` does.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from harness.engine.train import derived_seed
from harness.graph.job import Job
from harness.ranges import Range, with_settings
from harness.site import Site
from trainables.attacks import Attack
from trainables.evaluation import evaluate
from trainables.jobs.evaluate import stratified
from trainables.jobs.train import ModelJob, Train, require_images
from trainables.methods import Training

if TYPE_CHECKING:
    import optuna

    from harness.graph.context import Context

TRIAL = "trial.json"
SCORE = "val_adv_acc"
RANDOM_TRIALS = 4
"""Trials drawn at random before Optuna's TPE sampler takes over."""


class _Searching(Job):
    embedded = ("base",)

    base: Train
    space: tuple[Range, ...] = Field(min_length=1)
    """Settings of `base` by path, as in `{"method.beta": tune.loguniform(1, 10)}`."""
    attack: Attack
    """Trials are compared by validation accuracy under this attack."""
    parallel: PositiveInt = 2
    """Trials that may run at once. Each learns only from those that must have finished before it."""
    reduction: int = Field(default=3, ge=2)
    """ASHA lets one trial in this many pass each rung."""
    grace: PositiveInt = 1
    """Epochs before the first rung."""
    images: PositiveInt = 500
    """The most validation images to score after each epoch."""

    @field_validator("space", mode="before")
    @classmethod
    def _from_tune(cls, space: Any) -> Any:
        return tuple(Range.of(*entry) for entry in sorted(space.items())) if isinstance(space, dict) else space

    def trial(self, number: int) -> "Trial":
        return _trial(number, *(getattr(self, name) for name in _Searching.model_fields))


@lru_cache(maxsize=4096)
def _trial(number: int, *values: Any) -> "Trial":
    """One object per trial, since each lists nearly all the others as its parents."""
    return Trial(number=number, **dict(zip(_Searching.model_fields, values, strict=True)))


class Trial(_Searching):
    """One choice of settings, trained until ASHA stops it. It keeps its scores but not its weights."""

    seeded = False
    trains_model = True

    number: NonNegativeInt

    def earlier(self) -> list["Trial"]:
        return [self.trial(number) for number in range(self.number - self.parallel + 1)]

    def parents(self) -> tuple[Job, ...]:
        return (*super().parents(), *self.earlier())

    def tags(self) -> dict[str, str]:
        return {**self.base.tags(), "trial": str(self.number)}

    def cost(self) -> float:
        return self.base.cost() / 2

    def memory(self) -> float:
        return self.base.memory()

    def check(self, site: Site) -> None:
        require_images(self.base.data, "val", site)

    def _study(self, context: "Context") -> "optuna.Study":
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        study = optuna.create_study(
            study_name="search",
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=derived_seed(self.number)),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=self.grace, reduction_factor=self.reduction),
        )
        for past in (context.parent(trial).json(TRIAL) for trial in self.earlier()):
            study.add_trial(
                optuna.trial.create_trial(
                    state=optuna.trial.TrialState.PRUNED if past["stopped"] else optuna.trial.TrialState.COMPLETE,
                    value=past["scores"][-1] if past["scores"] else None,
                    params=past["settings"],
                    distributions={one.setting: one.distribution() for one in self.space},
                    intermediate_values=dict(enumerate(past["scores"], 1)),
                    system_attrs=past["rungs"],
                )
            )
        return study

    def run(self, context: "Context") -> None:
        study = self._study(context)
        trial = study.ask({one.setting: one.distribution() for one in self.space})
        job, val = with_settings(self.base, trial.params), self.base.data.load(context.site).val
        rows, attack = stratified(val.labels, val.ids, self.images), self.attack.prepared(context)
        scores: list[float] = []
        stopped = False

        def keep_going(training: Training) -> dict[str, float] | None:
            nonlocal stopped
            (result,) = evaluate(training.model, val.images[rows], val.labels[rows], [attack], device=context.device)
            # After a resume, the curves hold epochs that this process's study has not seen.
            for score in [*(point[SCORE] for point in context.curves[len(scores) :]), 100 * result.accuracy]:
                scores.append(score)
                trial.report(score, len(scores))
                stopped = trial.should_prune() and training.step < job.recipe.updates(len(training.images))
            return None if stopped else {SCORE: scores[-1]}

        try:
            job.train(context, keep_going)
        except FloatingPointError:  # A rate that diverges is a bad trial, and no reason to lose the search.
            stopped = True
        rungs = {name: value for name, value in study.trials[-1].system_attrs.items() if "rung" in name}
        context.save_json(TRIAL, {"settings": trial.params, "scores": scores, "stopped": stopped, "rungs": rungs})
        context.summary |= {**_numbers(trial.params), **({SCORE: scores[-1]} if scores else {})}


class Search(_Searching, ModelJob):
    """`base`, trained with each seed, with the settings of the best trial. Test data plays no part in the choice."""

    trains_model = True

    samples: int = Field(default=12, ge=1, le=200)
    """How many trials to run."""

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        for one in self.space:
            for job in (with_settings(self.base, {one.setting: value}) for value in one.extremes):
                if (job.data, job.model, job.parents()) != (self.base.data, self.base.model, self.base.parents()):
                    raise ValueError(f"{one.setting} changes the data, the network or a teacher. Use a grid for that.")
        return self

    @property
    def training(self) -> Train:
        return self.base

    def smoke(self) -> Self:
        return self.replace(samples=min(self.samples, 3))

    def searched(self) -> tuple[str, ...]:
        return tuple(one.setting for one in self.space if all(isinstance(v, int | float) for v in one.extremes))

    def parents(self) -> tuple[Job, ...]:
        return (*super().parents(), *map(self.trial, range(self.samples)))

    def cost(self) -> float:
        return self.base.cost()

    def memory(self) -> float:
        return self.base.memory()

    def run(self, context: "Context") -> None:
        trials = [context.parent(self.trial(number)).json(TRIAL) for number in range(self.samples)]
        finished = [trial for trial in trials if not trial["stopped"]]
        if not finished:
            raise FloatingPointError("Every trial's loss diverged. Search lower rates, or set `clip_norm`.")
        best = max(finished, key=lambda trial: trial["scores"][-1])
        with_settings(self.base, best["settings"]).run(context)
        context.save_json("search.json", {"chosen": best["settings"], "trials": trials})
        context.summary |= _numbers(best["settings"])


def _numbers(settings: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in settings.items() if isinstance(value, int | float)}
