"""What the connected cluster has, and telling its autoscaler what is waiting."""

import os
import subprocess
from contextlib import suppress

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.errors import InputError
from harness.graph.resources import Machine, Shape

MAX_DEMAND = 256


def machines() -> list[Machine]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Machine(int(has.get("CPU", 0)), int(has.get("GPU", 0))) for has in resources]


def _smallest_gpu_here() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        return min(map(float, subprocess.check_output(query, timeout=30).split())) / 1024
    return 0.0


def gpu_gb() -> float:
    """The memory of the cluster's smallest GPU, or 0 if that is unknown. `AEROBUST_GPU_GB` states it instead."""
    if stated := os.environ.get("AEROBUST_GPU_GB"):
        try:
            return float(stated)
        except ValueError:
            raise InputError(f"AEROBUST_GPU_GB must be a number, such as 24. Found {stated!r}.") from None
    ask = ray.remote(num_cpus=0)(_smallest_gpu_here)
    answers = [
        ask.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("GPU")
    ]
    with suppress(ray.exceptions.RayError):
        return min(ray.get(answers, timeout=60), default=0.0)
    return 0.0


@ray.remote(max_retries=0, max_calls=0)  # By default each GPU task would start a process.
def _waiting_job() -> None:
    pass


class Demand:
    """A task that does nothing stands in Ray's queue for each job that has no room.

    Unlike pending trials, these bind no job to a worker that may be minutes away. Unlike `request_resources`,
    they end with the driver, however it ends, so that no machine is paid for afterwards.
    """

    def __init__(self) -> None:
        self._tasks: dict[Shape, list[ray.ObjectRef]] = {}

    def set(self, shape: Shape, jobs: int) -> None:
        tasks, jobs = self._tasks.get(shape, []), min(jobs, MAX_DEMAND)
        if tasks:
            _, tasks = ray.wait(tasks, num_returns=len(tasks), timeout=0, fetch_local=False)
        while len(tasks) > jobs:
            ray.cancel(tasks.pop())
        while len(tasks) < jobs:
            tasks.append(_waiting_job.options(num_cpus=shape.cpus, num_gpus=shape.gpus).remote())
        self._tasks[shape] = tasks
