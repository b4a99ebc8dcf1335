"""Project how long a space takes on several GPUs, by playing its graph through with estimated costs."""

import argparse
import heapq
from typing import TYPE_CHECKING

from harness.arguments import positive
from harness.errors import run_command
from harness.graph import cluster
from harness.graph.estimate import GPU_GFLOPS, Pace, duration
from harness.site import Site

if TYPE_CHECKING:
    from harness.graph.graph import Node


def makespan(nodes: "list[Node]", gpus: int) -> float:
    """Seconds until the last job ends, with a whole GPU each and the longest remaining chain first."""
    from harness.graph.frontier import Frontier

    frontier, pace, clock = Frontier(nodes), Pace.of(0, 1), 0.0
    running: list[tuple[float, str]] = []
    while frontier.unsettled:
        while len(running) < gpus and (node := frontier.take()):
            heapq.heappush(running, (clock + pace.seconds(node.cost), node.id))
        clock, job = heapq.heappop(running)
        frontier.finish(frontier.nodes[job])
    return clock


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ops.projection", description=__doc__)
    parser.add_argument("space", metavar="SPACE", help="as for harness.sweep")
    parser.add_argument("--gpus", type=positive, nargs="+", default=[1, 8, 64], metavar="N", help="(1 8 64)")
    options = parser.parse_args()
    cluster.prepare(None)

    from harness.graph.loading import load_space
    from harness.graph.plan import make_plan

    nodes = make_plan(load_space(options.space), Site(), dry_run=True).nodes
    print(f"A projection for {len(nodes):,} jobs, assuming {GPU_GFLOPS / 1000:g} TFLOP/s a GPU. Nothing was run.")
    alone = makespan(nodes, 1)
    for gpus in options.gpus:
        seconds = makespan(nodes, gpus)
        print(f"{gpus:>4} GPU{'s' if gpus > 1 else ' '}  {duration(seconds):>9}  {alone / gpus / seconds:>4.0%} busy")
    return 0


if __name__ == "__main__":
    run_command(main)
