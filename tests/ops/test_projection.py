import pytest

from harness.graph.estimate import GPU_GFLOPS, SECONDS_PER_JOB
from harness.graph.graph import Graph
from harness.site import Site
from ops.projection import makespan
from toy_jobs import Add


@pytest.mark.parametrize(("gpus", "turns"), [(1, 7), (2, 4), (4, 3), (64, 2)])
def test_six_jobs_wait_for_one(gpus, turns):
    graph, root = Graph(Site()), Add(amount=0, weight=10 * GPU_GFLOPS)
    for amount in range(6):
        graph.add(root.replace(amount=amount, inputs=(root,)), 0)
    assert makespan(list(graph.nodes.values()), gpus) == turns * (10 + SECONDS_PER_JOB)
