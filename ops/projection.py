"""Project how long a space takes on several GPUs, by playing its graph through with estimated costs."""

import argparse
import heapq
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.arguments import positive
from harness.errors import InputError, run_command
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


def worst_ratios(path: Path) -> dict[str, float]:
    """Each case's lowest ratio, from the output of `ops.bench --json`."""
    ratios: dict[str, float] = {}
    try:
        for row in map(json.loads, filter(bytes.strip, path.read_bytes().splitlines())):
            ratios[row["case"]] = min(float(row["ratio"]), ratios.get(row["case"], float("inf")))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Expected {path} to hold the output of a passing `ops.bench --json`: {error!r}") from None
    return ratios


def nearest_case(node: "Node") -> str | None:
    """The benchmark that is most like a job's work, if any is."""
    job: Any = node.job
    if node.info.kind == "Train":
        return "train_pgd" if job.method.passes() > 3 else "train_std"
    if node.info.kind == "TrainDetector":
        return "maconv" if job.method.parts.maconv or job.method.parts.dynamic else None
    return {"CraftPatch": "patch", "Evaluate": "pgd", "EvaluateDetector": "detector_pgd"}.get(node.info.kind)


def plain_seconds(nodes: "list[Node]", ratios: dict[str, float]) -> float:
    """On one GPU, if each job were slower by its nearest benchmark's ratio. One with no benchmark is no slower."""
    pace = Pace.of(0, 1)
    return sum(pace.seconds(node.cost) * ratios.get(nearest_case(node) or "", 1) for node in nodes)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m ops.projection", description=__doc__)
    parser.add_argument("space", metavar="SPACE", help="as for harness.sweep")
    parser.add_argument("--gpus", type=positive, nargs="+", default=[1, 8, 64], metavar="N", help="(1 8 64)")
    parser.add_argument("--only", action="append", default=[], metavar="GLOB", help="as for harness.sweep")
    parser.add_argument("--bench", type=Path, metavar="FILE", help="from `ops.bench --json`: project plain loops too")
    options = parser.parse_args()
    ratios = options.bench and worst_ratios(options.bench)
    cluster.prepare(None)

    from harness.graph.loading import load_space
    from harness.graph.plan import make_plan

    nodes = make_plan(load_space(options.space), Site(), only=options.only, dry_run=True).nodes
    print(f"A projection for {len(nodes):,} jobs, assuming {GPU_GFLOPS / 1000:g} TFLOP/s a GPU. Nothing was run.")
    alone = makespan(nodes, 1)
    for gpus in options.gpus:
        seconds = makespan(nodes, gpus)
        print(f"{gpus:>4} GPU{'s' if gpus > 1 else ' '}  {duration(seconds):>9}  {alone / gpus / seconds:>4.0%} busy")
    if ratios:
        print(f"GPU-hours: {alone / 3600:,.0f}, against {plain_seconds(nodes, ratios) / 3600:,.0f} for plain loops.")
    return 0


if __name__ == "__main__":
    run_command(main)
