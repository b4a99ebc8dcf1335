import pytest

from ops.bench.case import Bench
from ops.bench.runner import measure


@pytest.mark.parametrize("case", ["detector_pgd", "maconv"])
def test_ours_and_the_peer_do_the_same_work(case):
    (row,) = measure(case, Bench(tiny=True))
    assert row["as_good"], row["check"]
