"""Shapes of workers, and the order of jobs, on a simulated cluster."""

import heapq
import itertools
import random
import sys
from types import SimpleNamespace

import pytest

from chores import Chore
from harness.errors import InputError
from harness.graph.dispatch import FAILED_STARTS, LOST_WORKER_RETRIES, Dispatch
from harness.graph.execute import Ended
from harness.graph.frontier import Frontier, chain_costs
from harness.graph.graph import Graph
from harness.graph.resources import Machine, Request, Shape, allocate
from harness.site import Site


def chore(name, *inputs, **fields):
    return Chore(folder="", name=str(name), inputs=inputs, **fields)


def nodes_of(jobs):
    graph = Graph(Site())
    for job in jobs:
        graph.add(job, 0)
    return list(graph.nodes.values())


def dispatch_of(nodes, machines, gpu_gb=0, **request):
    silent = SimpleNamespace(**dict.fromkeys(["started", "curve", "finished", "failed", "retried"], lambda *_: None))
    allocation = allocate(nodes, machines, Request(**request), gpu_gb)
    dispatch = Dispatch(Frontier(nodes), allocation, request.get("max_concurrent"), silent)
    dispatch.resize(machines)
    return dispatch


def simulate(dispatch):
    """Run every job for its cost. Returns the time taken, the workers started, and the most GPU held at once."""
    clock, started, most, ends, workers, names = 0.0, 0, 0.0, [], {}, map(str, itertools.count())
    while dispatch.frontier.unsettled:
        while assignment := dispatch.assign(trial := next(names)):
            for gone in (*dispatch.dismissed, *(dispatch.handover or ())[:1]):
                del workers[gone]
            dispatch.handover, dispatch.dismissed = None, []
            assert all(parent in dispatch.frontier.done for parent in assignment.node.parents)
            workers[trial], started = assignment.shape.gpus, started + (not assignment.inherits)
            most = max(most, sum(workers.values()))
            dispatch.start(trial)
            heapq.heappush(ends, (clock + assignment.node.cost, trial))
        clock, trial = heapq.heappop(ends)
        dispatch.end(trial, Ended())
    return clock, started, most


@pytest.mark.parametrize(
    ("jobs", "machines", "request_", "shape", "slots"),
    [
        (1, [Machine(8)], {}, Shape(8), 1),
        (40, [Machine(8)], {}, Shape(1), 8),
        (40, [Machine(8)], {"max_concurrent": 2}, Shape(4), 2),
        (1, [Machine(0), Machine(4), Machine(16)], {}, Shape(4), 5),
        (40, [Machine(3), Machine(3)], {"cpus_per_job": 2}, Shape(2), 2),
        (40, [Machine(64), Machine(8, 1), Machine(16, 4)], {}, Shape(4, 1), 5),
        (40, [Machine(8, 2)], {"gpus_per_job": 0}, Shape(1), 8),
        (40, [Machine(8, 2)], {"gpus_per_job": 0.4}, Shape(1, 0.4), 4),
        (40, [Machine(0)], {"gpus_per_job": 1, "cpus_per_job": 4}, Shape(4, 1), 0),
    ],
)
def test_a_worker_fits_one_machine(jobs, machines, request_, shape, slots):
    nodes = nodes_of(map(chore, range(jobs)))
    assert allocate(nodes, machines, Request(**request_)).shape(nodes[0]) == shape and shape.slots(machines) == slots


def test_an_empty_cluster_needs_the_flags():
    with pytest.raises(InputError, match="--gpus-per-job"):
        allocate(nodes_of([chore(1)]), [Machine(0)], Request())


def test_only_small_jobs_that_nothing_waits_long_for_share_a_gpu():
    special = [chore("big", chore("its parent"), gb=30), chore("long", weight=40), chore("timed")]
    nodes = nodes_of([*special, *(chore(number, gb=10) for number in range(20))])
    timed = [node.id for node in nodes if node.job.name == "timed"]
    for gpu_gb, part in ((80, Shape(4, 0.25)), (40, Shape(8, 0.5))):
        found = allocate(nodes, [Machine(16, 1)], Request(), gpu_gb, timed)
        assert found.part == part and {node.job.name for node in found.sharing} == set(map(str, range(20)))
    assert allocate(nodes, [Machine(16, 1)], Request(), gpu_gb=0).part is None
    assert allocate(nodes, [Machine(16 * 64, 64)], Request(), gpu_gb=80).part is None


@pytest.mark.parametrize("seed", range(12))
def test_no_room_is_wasted_or_overfilled(seed):
    draw, jobs = random.Random(seed), []
    for number in range(60):
        inputs = draw.sample(jobs, min(len(jobs), draw.choice([0, 0, 1, 2])))
        jobs.append(chore(number, *inputs, weight=draw.uniform(1, 9), gb=draw.choice([1, 1, 1, 1, 50])))
    nodes = nodes_of(jobs)
    seconds, started, _ = simulate(dispatch_of(nodes, [Machine(8)], cpus_per_job=1))
    chain = max(chain_costs(nodes).values())
    assert started <= 8 and seconds <= 1.11 * max(chain, sum(node.cost for node in nodes) / 8)
    shared = dispatch_of(nodes, [Machine(8, 2)], gpu_gb=80)
    assert shared.allocation.sharing and simulate(shared)[2] == 2


def test_the_work_per_job_does_not_rise_with_the_graph():
    def lines_per_job(count):
        dispatch, lines = dispatch_of(nodes_of(chore(n, chore(f"p{n // 4}")) for n in range(count)), [Machine(8)]), 0

        def trace(frame, event, argument):
            nonlocal lines
            lines += 1
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            simulate(dispatch)
        finally:
            sys.settrace(before)
        return lines / count

    assert lines_per_job(2000) <= 1.1 * lines_per_job(100)


def test_losses_count_only_while_a_job_gets_no_further():
    dispatch = dispatch_of(nodes_of([chore(1)]), [Machine(1)])
    for step in [*range(10), *[9] * LOST_WORKER_RETRIES]:
        assert dispatch.assign("trial")
        dispatch.start("trial")
        dispatch.curve("trial", {"step": step})
        dispatch.lose("trial", "killed")
    [failure] = dispatch.frontier.failed.values()
    assert "died 4 times" in failure.message


def test_workers_that_cannot_start_stop_the_sweep_and_blame_no_job():
    dispatch = dispatch_of(nodes_of([chore(1)]), [Machine(1)])
    for _ in range(FAILED_STARTS):
        assert dispatch.assign("trial")
        dispatch.lose("trial", "No module named 'harness'")
    assert "No module named" in dispatch.fatal and not dispatch.frontier.failed
