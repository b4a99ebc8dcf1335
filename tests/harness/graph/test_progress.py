import io
import time

from harness.graph.estimate import Pace
from harness.graph.frontier import Frontier
from harness.graph.graph import Graph
from harness.graph.progress import Progress
from harness.site import Site
from toy_jobs import Add


def test_the_estimate_learns_from_a_job_that_is_still_running(monkeypatch):
    clock, stream = [0.0], io.StringIO()
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    frontier = Frontier([Graph(Site()).add(Add(amount=1, weight=40_000), 0)])
    progress, node = Progress(stream, frontier, Pace(1), slots=1), frontier.take()
    progress.started(node)
    progress.show()
    clock[0] = 1170.0
    progress.advanced(node, 0.5)
    progress.show()
    assumed, learnt = stream.getvalue().splitlines()
    assert "about 11 h left" in assumed
    assert "about 20 min left" in learnt
