"""How much of the cluster each job gets."""

from dataclasses import dataclass

from harness.errors import InputError
from harness.graph.frontier import chain_costs
from harness.graph.graph import Node


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves it to the sweep."""

    cpus_per_job: int | None = None
    gpus_per_job: float | None = None
    max_concurrent: int | None = None


@dataclass(frozen=True)
class Allocation:
    cpus: int
    gpus: float
    slots: int
    """How many jobs fit at once."""

    @property
    def shared_device(self) -> bool:
        return self.gpus < 1 if self.gpus else self.slots > 1


def allocate(nodes: list[Node], cpus: int, gpus: int, request: Request) -> Allocation:
    """Split the machine by how wide the graph is: many jobs get a core each, and one long chain gets them all.

    `nodes` is the whole graph, stored jobs too: a CPU's sums depend on the thread count, and so a resumed
    sweep must choose as the first did.
    """
    gpus_each = request.gpus_per_job if request.gpus_per_job is not None else min(gpus, 1)
    if (request.cpus_per_job or 1) > cpus or gpus_each > gpus:
        raise InputError(
            f"A job asks for {request.cpus_per_job or 1} CPUs and {gpus_each:g} GPUs, but this machine has {cpus} and "
            f"{gpus}. Lower --cpus-per-job or --gpus-per-job."
        )
    width = sum(node.cost for node in nodes) / max(*chain_costs(nodes).values(), 1e-9)
    slots = int(gpus / gpus_each) if gpus_each else cpus if request.cpus_per_job else max(1, round(width))
    slots = min(slots, cpus // (request.cpus_per_job or 1), request.max_concurrent or slots)
    return Allocation(request.cpus_per_job or cpus // slots, gpus_each, slots)
