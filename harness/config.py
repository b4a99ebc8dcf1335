"""Frozen, validated settings: the base of every dataset, model, attack, method and job."""

import hashlib
import inspect
import json
from collections.abc import Callable, Hashable, Iterator
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationError

from harness.errors import InputError, unknown
from harness.site import Site
from harness.source import is_ours, source_hash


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
    __slots__ = ("_key",)  # Not a pydantic attribute, so that copies do not inherit it.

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

    @property
    def key(self) -> str:
        """A short hash of the settings and code, without outside content. It names an attack in the records."""
        try:
            return str(object.__getattribute__(self, "_key"))
        except AttributeError:
            object.__setattr__(self, "_key", digest(describe(self, _key_of))[:12])
            return self.key

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Config) and type(self) is type(other) and dict(self) == dict(other))

    def __hash__(self) -> int:
        return hash(self.key)

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        cls.__hash__ = Config.__hash__  # type: ignore[method-assign]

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


def digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()


def _key_of(config: Config) -> str:
    return config.key


@cache
def _code(kind: type[Config]) -> str:
    """The raised versions of the built-in classes that it derives from, and the hash of the user's own.

    Classes still at version 1 are left out, so that rearranging them keeps stored results.
    """
    versions = [(base.__name__, vars(base).get("version", 1)) for base in kind.__mro__ if is_ours(base.__module__)]
    raised = sorted(f"{name}={version}" for name, version in versions if version != 1)
    return " ".join(raised if is_ours(kind.__module__) else [*raised, source_hash(kind, _plain)])


def describe(config: Config, inner: Callable[[Config], Any]) -> dict[str, Any]:
    """All that can change a result, as JSON data. `inner` stands in for each config inside this one."""
    kind = type(config)
    description = {"class": kind.__name__, "code": _code(kind)}
    for name in kind.model_fields:
        if name not in kind.unhashed:
            try:
                description[name] = _plain(getattr(config, name), inner)
            except TypeError as error:
                raise InputError(f"{kind.__name__}.{name} cannot be part of a job's id: {error}") from None
    return description


def _plain(value: Any, inner: Callable[[Config], Any] = _key_of) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Config):
        return inner(value)
    if isinstance(value, tuple | list):
        return [_plain(item, inner) for item in value]
    if isinstance(value, dict):
        return {str(name): _plain(item, inner) for name, item in value.items()}
    if isinstance(value, PurePath):
        return value.as_posix()
    if inspect.isclass(value) or inspect.isfunction(value):
        return f"{value.__name__}:{source_hash(cast(Hashable, value), _plain)}"
    raise TypeError(f"expected numbers, text, tuples, configs or functions, found {type(value).__name__}.")


def children(config: Config) -> Iterator[Config]:
    """The configs held directly in this one's fields, alone or in tuples, lists and dicts."""
    stack = list(config.__dict__.values())[::-1]
    while stack:
        value = stack.pop()
        if isinstance(value, Config):
            yield value
        elif isinstance(value, tuple | list | dict):
            stack.extend(reversed(value.values() if isinstance(value, dict) else value))


def _mapped(value: Any, change: Callable[[Config], Config]) -> Any:
    if isinstance(value, Config):
        return change(value)
    if type(value) is dict:
        return {name: _mapped(item, change) for name, item in value.items()}
    return type(value)(_mapped(item, change) for item in value) if type(value) in (tuple, list) else value


def scaled_down(config: C) -> C:
    """The smoke profile's version of a config and of everything inside it. Doing it again changes nothing."""
    if config._scaled:
        return config
    small = config.smoke()
    small = small.model_copy(update={name: _mapped(value, scaled_down) for name, value in small})
    small._scaled = True
    return small
