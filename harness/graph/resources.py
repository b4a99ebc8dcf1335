"""How much of the cluster each job gets."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from harness.errors import InputError
from harness.graph.frontier import chain_costs
from harness.graph.graph import Node

JOBS_PER_GPU = (4, 2)
"""One of these is chosen per sweep. Every further shape would need workers of its own."""
CUDA_CONTEXT_GB = 0.6
MEMORY_MARGIN = 1.25


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves it to the sweep."""

    cpus_per_job: int | None = None
    gpus_per_job: float | None = None
    max_concurrent: int | None = None


@dataclass(frozen=True)
class Machine:
    cpus: int
    gpus: int = 0


@dataclass(frozen=True)
class Shape:
    """What one worker holds."""

    cpus: int
    gpus: float = 0

    def slots(self, machines: Sequence[Machine]) -> int:
        """How many fit at once. A worker cannot span two machines, nor two GPUs."""
        if not self.gpus:
            return sum(machine.cpus // self.cpus for machine in machines)
        return sum(min(machine.cpus // self.cpus, machine.gpus * int(1 / self.gpus + 1e-9)) for machine in machines)

    def __str__(self) -> str:
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}{f' and {self.gpus:g} GPU' if self.gpus else ''}"


@dataclass
class Allocation:
    whole: Shape
    part: Shape | None = None
    """A fraction of a GPU."""
    sharing: set[Node] = field(default_factory=set)
    """The jobs that get `part`."""

    def shape(self, node: Node) -> Shape:
        return self.part if self.part and node in self.sharing else self.whole


def allocate(
    nodes: list[Node], machines: Sequence[Machine], request: Request, gpu_gb: float = 0, timed: Collection[str] = ()
) -> Allocation:
    """Choose the workers' shapes. `gpu_gb` is the smallest GPU's memory, and `timed` the jobs whose times are shown.

    `nodes` is the whole graph, stored jobs too: a CPU's sums depend on the thread count, and so a resumed
    sweep must choose as the first did.
    """
    machines = [machine for machine in machines if machine.cpus]
    if not machines and request.cpus_per_job is None and request.gpus_per_job is None:
        raise InputError(
            "The cluster has no workers yet, so the sweep cannot see what they have. "
            "Say what a job needs, as in --gpus-per-job 1 --cpus-per-job 4."
        )
    chains, total = chain_costs(nodes), sum(node.cost for node in nodes)
    with_gpus = [machine for machine in machines if machine.gpus]
    if not (with_gpus if request.gpus_per_job is None else request.gpus_per_job):
        # Split each machine by how wide the graph is: many jobs get a core each, and one long chain gets them all.
        width = min(max(1, round(total / max(*chains.values(), 1e-9))), request.max_concurrent or len(nodes))
        smallest = min((machine.cpus for machine in machines), default=1)
        return Allocation(Shape(request.cpus_per_job or max(1, smallest // math.ceil(width / max(1, len(machines))))))

    cores = min((max(1, machine.cpus // machine.gpus) for machine in with_gpus), default=1)
    whole = Shape(request.cpus_per_job or cores, 1)
    if (share := request.gpus_per_job) is not None:
        part = Shape(request.cpus_per_job or max(1, int(cores * share)), share)
        return Allocation(whole, part, set(nodes)) if share < 1 else Allocation(whole)
    best, gain, gpus = Allocation(whole), 0.0, sum(machine.gpus for machine in with_gpus)
    for count in JOBS_PER_GPU:
        part = Shape(request.cpus_per_job or cores // count, 1 / count)
        if not 0 < part.cpus * count <= cores or (request.max_concurrent or math.inf) < gpus * count:
            continue
        alone = set[Node]()
        for node in reversed(nodes):
            fits = node.job.memory() * MEMORY_MARGIN + CUDA_CONTEXT_GB <= gpu_gb / count
            # Even if sharing made it `count` times slower, its chain must not outlast the sweep.
            if node in alone or node.id in timed or not fits or chains[node] * count > total / gpus:
                alone.update((node, *node.parents))  # It can then take over its parent's worker.
        if (saved := (len(nodes) - len(alone)) * (1 - 1 / count)) > gain:
            best, gain = Allocation(whole, part, set(nodes) - alone), saved
    return best
