"""A job: a config that can be run, with the jobs that it needs first."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from harness.config import Config, children

if TYPE_CHECKING:
    from harness.graph.context import Context


class Job(Config):
    """One unit of work. The graph runs it once per seed, after its parents."""

    trains_model: ClassVar[bool] = False
    """Whether it counts as a training."""
    seeded: ClassVar[bool] = True
    """False for a job that runs once, with seed 0, and serves every seed."""

    embedded: ClassVar[tuple[str, ...]] = ()
    """Fields that hold a job which this one runs itself, rather than waits for."""

    def parents(self) -> "tuple[Job, ...]":
        """The jobs whose results `run` reads: by default, those held in its fields."""
        own = _embedded(self)
        held = (part for part in parts(self) if isinstance(part, Job) and part not in own)
        return tuple(dict.fromkeys([*held, *(parent for job in own for parent in job.parents())]))

    def tags(self) -> dict[str, str]:
        """Its axes, such as dataset, arch and method, by which MLflow runs are filtered."""
        return {}

    def cost(self) -> float:
        """Rough GFLOP, worked out without the data. It orders the queue and estimates time."""
        return 1.0

    def megabytes(self) -> float:
        """Rough size of what it stores."""
        return 0.1

    def memory(self) -> float:
        """Rough peak GB on its device. It decides how many jobs share a GPU."""
        return 1.0

    def check_score(self, metric: str, attacks: tuple[Config, ...]) -> None:
        """Raise InputError if a table asks for a metric or an attack that this job does not give."""

    def run(self, context: "Context") -> None:
        """Do the work, reading parents from the context and saving results to it."""
        raise NotImplementedError(f"{type(self).__name__} must define run(self, context).")


def _embedded(config: Config) -> list[Job]:
    return [getattr(config, name) for name in config.embedded] if isinstance(config, Job) else []


def parts(config: Config) -> Iterator[Config]:
    """Every config inside this one. Parent jobs are listed but not entered."""
    for child in children(config):
        yield child
        if not isinstance(child, Job) or child in _embedded(config):
            yield from parts(child)
