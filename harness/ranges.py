"""Settings to search, written in Tune's vocabulary and kept as plain configs."""

from collections.abc import Mapping
from typing import Any, Self

from harness.config import C, Config
from harness.errors import InputError, unknown

Value = bool | int | float | str | None


class Range(Config):
    """The values that one setting may take: `choices`, or numbers from `low` to `high` inclusive."""

    setting: str
    """A path of field names, such as `method.beta`."""
    low: int | float = 0
    high: int | float = 0
    log: bool = False
    step: int | float | None = None
    choices: tuple[Value, ...] = ()

    @classmethod
    def of(cls, setting: str, domain: Any) -> Self:
        """From `tune.uniform`, `loguniform`, `quniform`, `randint`, `lograndint`, `qrandint` or `choice`."""
        if hasattr(domain, "categories"):
            return cls(setting=setting, choices=tuple(domain.categories))
        sampler = domain.get_sampler() if hasattr(domain, "get_sampler") else None
        step = getattr(sampler, "q", None)
        kind = type(sampler.get_sampler() if sampler and step else sampler).__name__
        if kind not in ("_Uniform", "_LogUniform") or (step and kind == "_LogUniform"):
            raise InputError(
                f"Expected tune.uniform, loguniform, quniform, randint, lograndint, qrandint or choice for {setting}, "
                f"found {domain!r}. For a grid, make one row per value with harness.space.grid."
            )
        if type(domain).__name__ == "Integer":  # Tune leaves out the upper end, unless it is quantised.
            low, high = int(domain.lower), int(domain.upper) - (not step)
        else:
            low, high = float(domain.lower), float(domain.upper)  # type: ignore[assignment]
        if low > high:
            raise InputError(f"The range of {setting} is empty: it runs from {low} to {high}. Swap its ends.")
        return cls(setting=setting, low=low, high=high, log=kind == "_LogUniform", step=step)

    @property
    def extremes(self) -> tuple[Value, ...]:
        return self.choices or (self.low, self.high)

    def distribution(self) -> Any:
        from optuna import distributions

        if self.choices:
            return distributions.CategoricalDistribution(self.choices)
        if isinstance(self.low, int):
            return distributions.IntDistribution(self.low, int(self.high), self.log, int(self.step or 1))
        return distributions.FloatDistribution(self.low, self.high, self.log, self.step)


def with_settings(config: C, settings: Mapping[str, Value]) -> C:
    """A validated copy with settings such as `{"method.beta": 3.0}` changed."""
    for path, value in settings.items():
        name, _, rest = path.partition(".")
        if name not in type(config).model_fields:
            raise unknown(f"{type(config).__name__} field", name, type(config).model_fields)
        inner = getattr(config, name)
        if rest and not isinstance(inner, Config):
            raise InputError(f"{type(config).__name__}.{name} has no fields, so {path} names nothing.")
        config = config.replace(**{name: with_settings(inner, {rest: value}) if rest else value})
    return config
