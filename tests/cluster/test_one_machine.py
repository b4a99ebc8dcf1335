"""A sweep with a Ray of its own: stopped, killed, short of disk, and kept busy."""

import os
import signal
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from chores import notes, until
from commands import command
from harness.results.store import Store
from sweeps import Sweep, is_alive, run_sweep, write_space

pytestmark = pytest.mark.cluster

FIT = """
import torch
from chores import hold, note
from harness.engine.recipe import Recipe
from harness.engine.train import Run, fit

class Fit(Chore):
    def run(self, context):
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
        points, run = torch.randn(8, 4), Run(model, Recipe(optimizer="adam", epochs=4, batch_size=4), context.device, 0)

        def loss(indices):
            if run.step in (1, 3, 5):
                hold(self.folder, f"step{run.step}")
            note(self.folder, "update", self.name, step=run.step)
            return model(points[indices]).square().mean()

        fit(run, loss, 8, context)
        context.save_tensors(model.state_dict())
        context.summary["total"] = 0

tables = table(Fit(folder=str(Path(__file__).parent), name="fit", inputs=(chore(name="before"),)))
"""
UNBROKEN = """
from harness.graph.execute import run_here
from harness.graph.loading import load_space
from harness.graph.plan import make_plan
from harness.results.store import Store
from harness.site import Site
run_here(make_plan(load_space("space.py"), Site()).nodes, Store("unbroken"), Site(), threads=1)
"""


def digests(folder):
    store = Store(folder)
    found = store.results(store.job_ids())
    return {job: result.manifest.files.get("weights.safetensors") for job, result in found.items()}


def test_ctrl_c_sigterm_and_kill_leave_no_process_and_lose_no_work(tmp_path):
    write_space(tmp_path, FIT)
    same = {"AEROBUST_CHECKPOINT_SECONDS": "0"}
    for step, number in ((1, signal.SIGINT), (3, signal.SIGTERM), (5, signal.SIGKILL)):
        with Sweep(tmp_path, "--cpus-per-job", 1, **same) as sweep:
            worker, family = sweep.holding(f"step{step}"), sweep.family()
            assert worker["pid"] in [process.pid for process in family]
            if number == signal.SIGKILL:
                sweep.kill()
            else:  # A terminal sends Ctrl-C to the whole group.
                (os.killpg if number == signal.SIGINT else os.kill)(sweep.process.pid, number)
                sweep.finish(status=130)
                assert sweep.stderr.endswith("Interrupted.\n") and "Traceback" not in sweep.stderr
            until(lambda family=family: not any(map(is_alive, family)), "its processes to end", seconds=30)
        (tmp_path / f"go-step{step}").touch()
    counts, _ = run_sweep(tmp_path, "--cpus-per-job", 1, **same)
    assert (counts["cached"], counts["ran"], len(notes(tmp_path, "start", "before"))) == (1, 1, 1)
    assert [line["step"] for line in notes(tmp_path, "update")] == list(range(8))
    (tmp_path / "unbroken.py").write_text(UNBROKEN)
    assert command("unbroken", cwd=tmp_path).returncode == 0
    assert digests(tmp_path / "runs") == digests(tmp_path / "unbroken") and any(digests(tmp_path / "runs").values())


@pytest.fixture
def small_disk(tmp_path):
    """A file system of 4 MB. It is mounted in a namespace that ends with its process."""
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=4m small disk && echo mounted && exec cat"
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], cwd=tmp_path, stdin=-1, stdout=-1) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs the right to mount a file system in a namespace")
        yield Path(f"/proc/{holder.pid}/root{tmp_path}/disk")


def test_a_full_disk_gives_one_error_and_rot_is_redone(tmp_path, small_disk):
    write_space(
        tmp_path,
        'parent = chore(name="parent")\n'
        'tables = table(*(chore(name=f"big{n}", inputs=(parent,), kilobytes=1000) for n in range(2)))',
    )
    (small_disk / "other").write_bytes(bytes(3_500_000))
    arguments = ["--storage", small_disk / "runs", "--max-concurrent", 1]
    counts, stderr = run_sweep(tmp_path, *arguments, status=1)
    assert counts == {} and stderr.count("No space left on device") == 1 and "Traceback" not in stderr
    store = Store(small_disk / "runs")
    [parent] = store.results(store.job_ids()).values()
    assert len(notes(tmp_path, "start", "big")) == 1 and not list(small_disk.rglob("*.partial"))

    (small_disk / "other").unlink()
    file = small_disk / "runs" / parent.path("total.json")
    before = file.stat()
    file.write_text("7")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # Only reading it can tell.
    counts, stderr = run_sweep(tmp_path, *arguments)
    assert counts["ran"] == 3 and f"Redoing {parent.manifest.job.id}" in stderr
    assert sorted(result.json("total.json") for result in store.results(store.job_ids()).values()) == [1, 2, 2]


SECONDS, ROUNDS = 4, 3
BOTTLENECKS = f"""
wide = tuple(chore(name=f"warm{{n}}", company=8) for n in range(8))
for turn in range({ROUNDS}):
    neck = chore(name=f"{{turn}} neck", inputs=wide, seconds={SECONDS})
    wide = tuple(chore(name=f"{{turn}} wide {{n}}", inputs=(neck,), seconds={SECONDS}) for n in range(8))
tables = table(*wide)
"""


def test_eight_workers_stay_busy_through_bottlenecks(tmp_path):
    write_space(tmp_path, BOTTLENECKS)
    run_sweep(tmp_path, "--cpus-per-job", 1, RAY_OVERRIDE_RESOURCES='{"CPU": 8}')
    assert (
        list(Counter(line["pid"] for line in notes(tmp_path, "start") if "neck" not in line["name"]).values())
        == [1 + ROUNDS] * 8
    )
    ends = [max(line["time"] for line in notes(tmp_path, "end", turn)) for turn in ("warm", *map(str, range(ROUNDS)))]
    busy = [2 * SECONDS / (end - start) for start, end in pairwise(ends)]
    print("Busy, as a share of what the graph allows:", *(f"{share:.1%}" for share in busy))
    assert max(busy) >= 0.9  # The best round, because other programs may take the cores for a while.
