"""Turning jobs' estimated GFLOP into seconds."""

from dataclasses import dataclass

SECONDS_PER_JOB = 0.5
CPU_CORE_GFLOPS = 50.0
GPU_GFLOPS = 60_000.0


@dataclass
class Pace:
    """How fast one worker is: an assumption at first, which finished work replaces."""

    assumed_gflops: float
    expected: float = 0.0
    measured: float = 0.0

    @classmethod
    def of(cls, cpus: int, gpus: float) -> "Pace":
        return cls(GPU_GFLOPS * gpus if gpus else CPU_CORE_GFLOPS * cpus)

    def _assumed(self, cost: float, jobs: int) -> float:
        return cost / self.assumed_gflops + jobs * SECONDS_PER_JOB

    def learn(self, cost: float, seconds: float, share: float = 1) -> None:
        """This share of a job took these seconds."""
        self.expected += share * self._assumed(cost, 1)
        self.measured += seconds

    def seconds(self, cost: float, jobs: int = 1) -> float:
        # Half a minute of assumption is mixed in, so that one short job does not swing the estimate.
        return self._assumed(cost, jobs) * (self.measured + 30) / (self.expected + 30)


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.0f} s"
