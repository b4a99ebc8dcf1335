"""What a case is given, and what it reports."""

import importlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple, TypeVar

import torch

from harness.engine.device import pick_device
from harness.errors import InputError

T = TypeVar("T")


class Size(NamedTuple):
    """A classifier and the side of its images."""

    arch: str
    pixels: int
    width: int | None = None

    def __str__(self) -> str:
        return f"{self.arch.replace('resnet', 'R')} {self.pixels} px"


@dataclass(frozen=True)
class Bench:
    """Where the cases run."""

    tiny: bool = False
    """Cut the work down to a test of the case itself."""
    device: torch.device = field(default_factory=pick_device)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The small and the large input of the classification cases."""
        if self.tiny:
            return (Size("resnet18", 16, width=8),)
        if self.on_gpu:
            return Size("resnet18", 224), Size("resnet50", 224)
        return Size("resnet18", 64), Size("resnet18", 112)

    def pick(self, *, tiny: T, cpu: T, gpu: T) -> T:
        """The amount of work that suits this run."""
        return tiny if self.tiny else gpu if self.on_gpu else cpu

    def now(self) -> float:
        """Seconds on the wall clock, once the device has finished its work."""
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def timed(self, work: Callable[[], T]) -> tuple[float, T]:
        """The seconds that `work` takes, and its result."""
        start = self.now()
        result = work()
        return self.now() - start, result


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One case at one size. Times are for the steady state."""

    size: str
    peer: str
    peer_seconds: float
    seconds: float
    as_good: bool
    """Whether our result is as good as the peer's. If not, no ratio is reported and the command fails."""
    check: str
    """What was compared, with both values."""
    compile_seconds: float = 0.0
    """Our one-off cost: rewriting, tuning, recording and compiling."""
    expert_seconds: float | None = None
    """The peer as an expert would tune it by hand."""
    note: str = ""
    """Anything needed to read the ratio, such as a peer's time being scaled up."""


def peer_package(name: str) -> ModuleType:
    """Import a peer, or say how to get it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"This case needs its peer {name} ({error}). Run `make install`.") from None
