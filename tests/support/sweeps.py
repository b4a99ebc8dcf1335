"""Sweeps that run in the background while a test breaks things."""

import json
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

import chores
from commands import ROOT
from harness.graph.cluster import kill_tree

PREAMBLE = """
from functools import partial
from pathlib import Path
from chores import Chore, table
chore = partial(Chore, folder=str(Path(__file__).parent))
"""
NO_MLFLOW = "http://127.0.0.1:9"
"""Nothing listens there in the tests' own network namespace. It saves making a database."""


def write_space(folder, source):
    shutil.copy(chores.__file__, folder)
    Path(folder, "space.py").write_text(PREAMBLE + source)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Sweep:
    """`python -m harness.sweep space.py --json` in a folder."""

    def __init__(self, folder, *arguments, **environment):
        self.folder, number = Path(folder), len(list(Path(folder).glob("stderr-*")))
        self._out, self._err = self.folder / f"stdout-{number}", self.folder / f"stderr-{number}"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "harness.sweep", "space.py", "--json", *map(str, arguments)],
                cwd=folder,
                env={**os.environ, "PYTHONPATH": str(ROOT), "MLFLOW_TRACKING_URI": NO_MLFLOW, **environment},
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        print(self.stderr)

    @property
    def stderr(self):
        return self._err.read_text()

    def until(self, condition):
        """Wait for a condition, but no longer than the sweep lives."""

        def holds():
            assert self.process.poll() is None, self.stderr
            return condition()

        return chores.until(holds)

    def holding(self, name, times=1):
        """The note of a job that has come to its gate."""
        return self.until(lambda: chores.notes(self.folder, "held", name)[times - 1 :])[0]

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        if self.process.poll() is None:
            kill_tree([self.process.pid])
            self.process.wait()

    def finish(self, status=0):
        """Its counts, if it printed any."""
        assert self.process.wait(600) == status, self.stderr
        return json.loads(self._out.read_text() or "{}")


def run_sweep(folder, *arguments, status=0, **environment):
    """The counts and the standard error of a sweep that is left alone."""
    with Sweep(folder, *arguments, **environment) as sweep:
        return sweep.finish(status), sweep.stderr


def _as_command(folder, arguments):
    os.chdir(folder)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.argv = ["sweep", "space.py", *arguments]
    runpy.run_module("harness.sweep", run_name="__main__")


def sweep_without_ray(folder, *arguments):
    """The command, where it will start no Ray, in a fresh process that has the slow imports behind it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["harness.graph.driver", "ray.tune", "trainables.jobs"])
    (process := context.Process(target=_as_command, args=(folder, arguments))).start()
    process.join()
    return subprocess.CompletedProcess(
        arguments, process.exitcode, *((folder / name).read_text() for name in ("out", "err"))
    )
