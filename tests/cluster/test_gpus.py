"""A cluster that starts empty and gains a node with one logical GPU."""

import pytest

import services
from chores import notes
from sweeps import Sweep, run_sweep, write_space

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def empty(no_way_out, tmp_path_factory):
    with services.Nodes(tmp_path_factory.mktemp("gpus"), ports=22000) as cluster:
        yield cluster


def test_waiting_jobs_show_as_demand_and_run_when_a_node_joins(empty, tmp_path):
    write_space(tmp_path, 'tables = table(*(chore(name=f"job{n}") for n in range(6)))')
    with Sweep(tmp_path, "--address", empty.address, "--gpus-per-job", 1, "--cpus-per-job", 2) as sweep:
        sweep.until(lambda: empty.demand() == [({"CPU": 2, "GPU": 1}, 5)])  # The sixth waits as a trial.
        assert "Waiting for a node with 2 CPUs and 1 GPU" in sweep.stderr
        empty.add(cpus=2, gpus=1)
        assert sweep.finish()["ran"] == 6
    services.until(lambda: not empty.demand(), "the demand to end with the sweep")


def test_small_jobs_share_a_gpu_and_one_that_runs_out_of_memory_gets_it_whole(empty, tmp_path):
    if len(empty.caches) == 1:
        empty.add(cpus=2, gpus=1)
    write_space(
        tmp_path,
        'small = [chore(name=f"small{n}", company=2, weight=2) for n in range(2)]\n'
        'tables = table(*small, chore(name="big", gb=12), chore(name="greedy", real_share=1),'
        ' chore(name="huge", gb=12, real_share=2))',
    )
    counts, stderr = run_sweep(tmp_path, "--address", empty.address, status=1, AEROBUST_GPU_GB="16")
    shares = {name: [line["share"] for line in notes(tmp_path, "start", name)] for name in ("small", "big", "greedy")}
    assert shares == {"small": [0.5, 0.5], "big": [1], "greedy": [0.5, 1]}
    assert (counts["ran"], counts["failed"], len(notes(tmp_path, "start", "huge"))) == (4, 1, 1)
    assert "does not fit a whole GPU. Lower `batch_size`" in stderr
