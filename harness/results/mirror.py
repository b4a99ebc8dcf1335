"""The driver's handle on MLflow. The work happens in another process, so no call here waits for MLflow."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from harness.results.layout import JobInfo
from harness.results.report import Links
from harness.results.scored import ScoredTable
from harness.results.store import Store
from harness.results.tracking import OFFLINE, Address

PATIENCE = 15.0
"""Seconds for which `close` waits on a backend that does not answer."""


class Mirror:
    """Keeps one MLflow run for each job and each table. The store stays the truth."""

    def __init__(self, store: Store, tracking_uri: str | None = None) -> None:
        self._store, self.address = store, Address.of(store, tracking_uri)
        paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        # It exits when its input closes, so it cannot outlive this process. Its own session hides Ctrl-C from it.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "harness.results.mirror_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={**os.environ, **OFFLINE, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"},
            start_new_session=True,
        )
        self._messages: queue.SimpleQueue[tuple[Any, ...] | None] = queue.SimpleQueue()
        self._messages.put((store.location, self.address.uri, self.address.artifacts))  # `ps` would show arguments.
        self._feeder = threading.Thread(target=self._feed, args=(self._process.stdin,), daemon=True)
        self._feeder.start()
        self._closed = False

    def sync(self, job_ids: Iterable[str], table_tags: Mapping[str, Mapping[str, str]] | None = None) -> None:
        """Fill in what MLflow lacks of these jobs, and tag their runs, now or when they come, with the tables' axes."""
        self._messages.put(("sync", list(job_ids), {job: dict(tags) for job, tags in (table_tags or {}).items()}))

    def started(self, info: JobInfo) -> None:
        self._messages.put(("started", info))

    def curve(self, job_id: str, step: int, metrics: Mapping[str, float]) -> None:
        self._messages.put(("curve", job_id, int(step), {name: float(value) for name, value in metrics.items()}))

    def finished(self, job_id: str) -> None:
        """The job's result is in the store."""
        self._messages.put(("ended", job_id))

    def failed(self, job_id: str) -> None:
        """The job's failure is in the store."""
        self._messages.put(("ended", job_id))

    def tables(self, scored_tables: Sequence[ScoredTable]) -> None:
        self._messages.put(("tables", list(scored_tables)))

    def close(self) -> str | None:
        """Wait until MLflow has everything. If it cannot, return a one-line warning."""
        if self._closed:
            return None
        self._messages.put(("close",))
        try:
            problem = self._verdict()
        finally:
            self._stop()
        if not problem:
            return None
        return (
            f"warning: MLflow at {self.address.shown} is not up to date ({problem}). "
            "The results are safe in the store, and the same command fills MLflow in."
        )

    def abort(self) -> None:
        """Stop within two seconds. The next sweep fills in the rest."""
        self._messages.put(("abort",))
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        finally:
            self._stop()

    def ui_command(self) -> str:
        """The shell command that serves the MLflow UI on loopback, or the server's URL."""
        return self.address.ui_command()

    def ui_url(self) -> str:
        """The page that lists the runs, once `close` has returned. MLflow's front page leads to language models."""
        runs = Links.of(self._store).prefix.removesuffix("/")
        return f"{runs}?workflowType=machine_learning" if runs.startswith(self.address.ui) else self.address.ui

    def _feed(self, pipe: IO[bytes]) -> None:
        with suppress(BrokenPipeError), pipe:
            while (message := self._messages.get()) is not None:
                pipe.write(json.dumps(message, default=lambda model: model.model_dump_json()).encode() + b"\n")
                pipe.flush()

    def _verdict(self) -> str:
        """What the process has to complain of. One that uses no CPU is waiting for a backend that hangs."""
        used, since = 0.0, time.monotonic()
        while self._process.poll() is None:
            with suppress(psutil.Error):
                if (now := sum(psutil.Process(self._process.pid).cpu_times()[:2])) > used:
                    used, since = now, time.monotonic()
            if time.monotonic() - since > PATIENCE:
                return f"no answer for {PATIENCE:.0f} s"
            time.sleep(0.02)
        said = self._process.stdout.read().decode().strip() if self._process.stdout else ""
        return said or (f"its process ended with status {self._process.returncode}" if self._process.returncode else "")

    def _stop(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.wait()
        self._messages.put(None)
        self._feeder.join()
        if self._process.stdout:
            self._process.stdout.close()
