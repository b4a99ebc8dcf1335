"""Frozen, validated settings: the base of every dataset, model, attack, method and job."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError

from harness.errors import InputError, unknown
from harness.site import Site


def _in_pixel_units(value: Any) -> Any:
    # The integer 1 is far likelier to mean 1/255 than the whole range, which is written 1.0.
    if isinstance(value, int | float) and (value > 1 or (value == 1 and isinstance(value, int))):
        raise ValueError(f"images are in [0, 1], so expected at most 1.0. Did you mean {value:g}/255?")
    return value


Pixels = Annotated[float, Field(ge=0, le=1), BeforeValidator(_in_pixel_units)]
"""A distance between images in [0, 1], such as `8 / 255`."""
Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["fast", "float32"]
"""`fast` allows half precision and rewritten copies of a network; `float32` runs it as written."""


class Config(BaseModel):
    """Settings that are checked when made and never change. All fields enter the ids of the jobs that hold them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    version: ClassVar[int] = 1
    """Raise it when a built-in's code changes its results. Users' classes are hashed by their source."""
    unhashed: ClassVar[tuple[str, ...]] = ()
    """Fields that cannot change a result, such as paths."""

    _scaled: bool = PrivateAttr(default=False)

    if not TYPE_CHECKING:

        def __init__(self, /, *positional: Any, **fields: Any) -> None:
            kind = type(self)
            if positional:
                first = next(iter(kind.model_fields), "name")
                raise InputError(f"{kind.__name__} takes named settings only, as in {kind.__name__}({first}=...).")
            for name in fields.keys() - kind.model_fields.keys():
                raise unknown(f"{kind.__name__} field", name, kind.model_fields)
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InputError(_explain(kind.__name__, error)) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        copy = type(self)(**{**dict(self), **changes})
        copy._scaled = self._scaled
        return copy

    def smoke(self) -> Self:
        """This config cut down for the smoke profile. The configs inside it are cut down afterwards, once each."""
        return self

    def check(self, site: Site) -> None:
        """Raise InputError for anything that would stop a job later: missing files, settings that do not fit."""

    def fingerprint(self, site: Site) -> str | None:
        """A hash of any outside content that this config names, such as images or a weights file."""
        return None

    def caveats(self, site: Site) -> tuple[str, ...]:
        """Why results that rest on this config cannot be compared with published ones, a sentence each."""
        return ()


C = TypeVar("C", bound=Config)


def _explain(kind: str, error: ValidationError) -> str:
    lines = []
    for problem in error.errors():
        where = ".".join([kind, *map(str, problem["loc"][:1])])
        found = problem["input"]
        if problem["type"] == "missing":
            lines.append(f"{where} is required.")
        elif isinstance(found, dict) and "grid_search" in found:
            lines.append(f"{where} holds a grid. Expand it with grid({kind}, ...) from harness.space.")
        else:
            reason = problem["msg"].removeprefix("Value error, ")
            lines.append(f"{where}={found!r}: {reason}" if problem["loc"] else f"{where}: {reason}")
    return "\n".join(dict.fromkeys(lines))


def children(config: Config) -> Iterator[Config]:
    """The configs held directly in this one's fields, alone or in tuples."""
    stack = list(config.__dict__.values())[::-1]
    while stack:
        value = stack.pop()
        if isinstance(value, Config):
            yield value
        elif isinstance(value, tuple):
            stack.extend(value[::-1])


def _mapped(value: Any, change: Callable[[Config], Config]) -> Any:
    if isinstance(value, Config):
        return change(value)
    return tuple(_mapped(item, change) for item in value) if type(value) is tuple else value


def scaled_down(config: C) -> C:
    """The smoke profile's version of a config and of everything inside it. Doing it again changes nothing."""
    if config._scaled:
        return config
    small = config.smoke()
    small = small.model_copy(update={name: _mapped(value, scaled_down) for name, value in small})
    small._scaled = True
    return small
