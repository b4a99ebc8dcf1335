"""Short jobs logged to MLflow: whole commands, from the interpreter's start to its exit."""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from harness.results.tracking import OFFLINE
from ops.bench.case import Bench, Measurement

GOALS = {"cpu": 5, "cuda": 5}
WORKERS = 2

WORK = """
import time

def work(number):
    import torch

    time.sleep(0.2)
    return float(torch.rand(1, generator=torch.Generator().manual_seed(number)))
"""
SPACE = """
from harness.graph.job import Job
from harness.space import Cell, Score, Table
from work import work

class Draw(Job):
    number: int

    def run(self, context):
        context.summary["drawn"] = work(self.number)

cells = [Cell({{"method": number}}, Score(Draw(number=number), "drawn")) for number in range({jobs})]
tables = [Table("draws", "Draws", ["method"], ["metric"], cells)]
"""
PEER = """
import os, sys, time
from harness.graph import cluster

cluster.prepare(None)
import mlflow
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback

def trial(config):
    from work import work

    tune.report({{"drawn": work(config["number"])}})

with cluster.connected(None):
    started = time.perf_counter()
    tune.Tuner(
        trial,
        param_space={{"number": tune.grid_search(list(range({jobs})))}},
        tune_config=tune.TuneConfig(max_concurrent_trials={workers}, reuse_actors={reuse}),
        run_config=tune.RunConfig(
            storage_path=os.path.abspath("tune"),
            callbacks=[MLflowLoggerCallback("sqlite:///" + os.path.abspath("mlflow.db"), experiment_name="peer")],
        ),
    ).fit()
    seconds = time.perf_counter() - started
print(seconds)
"""


def _python(folder: Path, *arguments: str) -> str:
    settings = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "RAY_ADDRESS"))}
    settings |= {**OFFLINE, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[3]), str(folder)])}
    done = subprocess.run([sys.executable, *arguments], cwd=folder, env=settings, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"python {' '.join(arguments)} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def _logged(folder: Path) -> list[float]:
    """The value in each finished run."""
    query = "SELECT value FROM latest_metrics JOIN runs USING (run_uuid) WHERE key = 'drawn' AND status = 'FINISHED'"
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        return sorted(value for (value,) in database.execute(query))


def run(bench: Bench) -> Iterator[Measurement]:
    jobs, sample = (2, 2) if bench.tiny else (40, 16)
    with tempfile.TemporaryDirectory(prefix="aerobust-bench-") as scratch:
        (empty := Path(scratch, "empty")).mkdir()
        (empty / "work.py").write_text(WORK)
        make_database = "import mlflow; mlflow.MlflowClient('sqlite:///mlflow.db').search_experiments()"
        setup_seconds, _ = bench.timed(lambda: _python(empty, "-c", make_database))

        def command(name: str, source: str, *arguments: str) -> tuple[float, str, list[float]]:
            folder = shutil.copytree(empty, empty.with_name(name))
            (folder / "main.py").write_text(source)
            return *bench.timed(lambda: _python(folder, *arguments)), _logged(folder)

        limits = ["--gpus-per-job=0", "--cpus-per-job=1", f"--max-concurrent={WORKERS}"]
        sweep = ["-m", "harness.sweep", "main.py", "--storage=.", *limits]
        seconds, _, ours = command("ours", SPACE.format(jobs=jobs), *sweep)
        whole, printed, some = command("peer", PEER.format(jobs=sample, workers=WORKERS, reuse=False), "main.py")
        expert_seconds, _, theirs = command("expert", PEER.format(jobs=jobs, workers=WORKERS, reuse=True), "main.py")
    yield Measurement(
        size=f"{jobs} jobs of 0.2 s",
        peer="Tuner + MLflowLoggerCallback",
        peer_seconds=whole + float(printed.split()[-1]) * (jobs / sample - 1),
        seconds=seconds,
        as_good=len(ours) == jobs and ours == theirs and len(some) == sample and set(some) <= set(ours),
        check=f"MLflow runs with the same values: ours {len(ours)}, the peer's with reuse_actors {len(theirs)}",
        compile_seconds=setup_seconds,
        expert_seconds=expert_seconds,
        note=(
            f"{WORKERS} jobs at a time, each drawing a number with PyTorch. The peer's fit() ran {sample} trials, "
            "scaled up. It has our faster start of Ray. The set-up is making MLflow's database, which both need once."
        ),
    )
