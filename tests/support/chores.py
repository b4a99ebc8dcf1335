"""Jobs that write down where and when they ran, and wait for the test. Sweeps copy this file to their workers."""

import json
import os
import time
from pathlib import Path

from harness.graph.job import Job
from harness.space import Cell, Score, Table


def note(folder, event, name, **details):
    line = {"event": event, "name": name, "pid": os.getpid(), "raylet": os.getppid(), "time": time.time(), **details}
    with Path(folder, "journal").open("a") as journal:
        journal.write(json.dumps(line) + "\n")


def notes(folder, event, prefix=""):
    journal = Path(folder, "journal")
    lines = map(json.loads, journal.read_text().split("\n")[:-1] if journal.exists() else [])
    return [line for line in lines if line["event"] == event and line["name"].startswith(prefix)]


def until(condition, what="the test", seconds=400):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Gave up waiting for {what}.")
        time.sleep(0.05)
    return found


def hold(folder, name):
    """Wait until the test makes the file `go-NAME` or `go`."""
    note(folder, "held", name)
    until(lambda: Path(folder, f"go-{name}").exists() or Path(folder, "go").exists())


class Chore(Job):
    """Its total is 1 plus its inputs' totals."""

    unhashed = ("folder",)

    folder: str
    name: str
    inputs: tuple[Job, ...] = ()
    held: bool = False
    company: int = 0
    """It waits until this many jobs with its initial have started."""
    seconds: float = 0
    kilobytes: int = 0
    weight: float = 1
    gb: float = 1
    """What it says it needs."""
    real_share: float = 0
    """With less of a GPU than this, it runs out of memory."""
    tells: str = ""
    """It fails, naming the value of this environment variable."""

    def cost(self):
        return self.weight

    def memory(self):
        return self.gb

    def tags(self):
        return {"chore": self.name}

    def run(self, context):
        import ray
        import torch

        group = ray.util.get_current_placement_group() if ray.is_initialized() else None
        share = group.bundle_specs[0].get("GPU", 0) if group else 0
        note(self.folder, "start", self.name, share=share, gpus=os.environ.get("CUDA_VISIBLE_DEVICES"))
        if share < self.real_share:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        if self.tells:
            raise ValueError(f"could not log in with {os.environ[self.tells]} to {context.store.location}")
        if self.held:
            hold(self.folder, self.name)
        until(lambda: len(notes(self.folder, "start", self.name[0])) >= self.company)
        time.sleep(self.seconds)
        total = 1 + sum(context.parent(job).json("total.json") for job in self.inputs)
        context.save_json("total.json", total)
        context.save_json("ballast.json", "x" * 1000 * self.kilobytes)
        context.summary["total"] = total
        note(self.folder, "end", self.name)


def table(*jobs):
    cells = [Cell({"method": job.name}, Score(job, "total")) for job in jobs]
    return [Table("chores", "Chores", ["method"], ["metric"], cells)]
