import pytest

from harness.data import Data
from harness.errors import InputError
from harness.graph.estimate import GPU_GFLOPS, SECONDS_PER_JOB
from harness.graph.graph import Graph
from harness.site import Site
from ops.projection import makespan, plain_seconds, worst_ratios
from toy_jobs import Add
from trainables.jobs import Train
from trainables.models import Classifier


@pytest.mark.parametrize(("gpus", "turns"), [(1, 7), (2, 4), (4, 3), (64, 2)])
def test_six_jobs_wait_for_one(gpus, turns):
    graph, root = Graph(Site()), Add(amount=0, weight=10 * GPU_GFLOPS)
    for amount in range(6):
        graph.add(root.replace(amount=amount, inputs=(root,)), 0)
    assert makespan(list(graph.nodes.values()), gpus) == turns * (10 + SECONDS_PER_JOB)


def test_plain_loops_are_slower_by_the_worst_ratio_of_the_nearest_case(tmp_path):
    (path := tmp_path / "bench.json").write_text(
        '{"case": "train_std", "ratio": 3}\n\n{"case": "train_std", "ratio": 4}'
    )
    graph = Graph(Site())
    training = graph.add(Train(data=Data(name="scenes", size=16, per_class=5), model=Classifier(weights=None)), 0)
    other = graph.add(Add(amount=1), 0)
    expected = 3 * makespan([training], 1) + makespan([other], 1)
    assert plain_seconds([training, other], worst_ratios(path)) == pytest.approx(expected)
    path.write_text('{"case": "pgd", "ratio": null}')
    with pytest.raises(InputError, match="a passing"):
        worst_ratios(path)
