"""Brings MLflow's runs into line with the store and with the jobs that are running."""

import hashlib
import json
import math
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.results.layout import JobInfo
from harness.results.mirror_content import (
    LONGEST,
    Content,
    Points,
    curve_points,
    flattened,
    job_content,
    links,
    safe_name,
    table_content,
)
from harness.results.render import escape_markdown, render
from harness.results.report import LINKS, REPORT, whole_page
from harness.results.scored import ScoredTable
from harness.results.store import Result, Store
from harness.results.tracking import KEY, STATE, Run, Tracking

NOTE = "mlflow.note.content"
STRIKES = 3
"""Errors in a row after which the backend counts as down."""


@dataclass
class Wanted:
    """What a run should be. `content` is only called if the run is not that already."""

    name: str
    status: str
    state: str
    tags: dict[str, str]
    content: Callable[[], Content]
    params: dict[str, Any] = field(default_factory=dict)
    started: float = field(default_factory=time.time)
    ended: float | None = None


class Runs:
    """Events only note what is pending; `flush` does the logging, and can be repeated at any time."""

    def __init__(self, store: Store, tracking: Tracking) -> None:
        self.store, self.tracking = store, tracking
        self.pending: dict[str, None] = {}
        self._keys: dict[str, None] = {}
        self._table_tags: dict[str, dict[str, str]] = {}
        self._live: dict[str, tuple[JobInfo, Points]] = {}
        self._results: dict[str, Result] = {}
        self._tables: dict[str, str] = {}
        self._runs: dict[str, Run] = {}
        self._listed = False
        self._logged: dict[str, Points] = {}
        """What MLflow has of the runs that are still going."""

    def sync(self, jobs: list[str], table_tags: dict[str, dict[str, str]]) -> None:
        self._table_tags |= table_tags
        self._results |= self.store.results(jobs)
        for job in jobs:
            self._touch(f"job/{job}")

    def started(self, info_json: str) -> None:
        info = JobInfo.model_validate_json(info_json)
        self._results.pop(info.id, None)
        self._live.setdefault(info.id, (info, {}))
        self._touch(f"job/{info.id}")

    def curve(self, job: str, step: int, metrics: dict[str, float]) -> None:
        if job in self._live:
            self._live[job][1].update(curve_points([{**metrics, "step": step}]))
            self._touch(f"job/{job}")

    def ended(self, job: str) -> None:
        self._live.pop(job, None)
        self._results.pop(job, None)
        self._touch(f"job/{job}")

    def tables(self, tables_json: list[str]) -> None:
        for text in tables_json:
            name = json.loads(text)["name"]
            self._tables[name] = text
            self._touch(f"table/{name}")
        self.pending.pop("report", None)  # It goes last, because it links to the other runs.
        self._touch("report")

    def flush(self, deadline: float = math.inf) -> Exception | None:
        """Log what is pending, until the deadline. What fails stays pending, and the last error is returned."""
        error, strikes = None, 0
        for key in list(self.pending):
            try:
                if not self._listed:
                    self._list()
                self._update(key)
                strikes = 0
            except Exception as caught:
                error, strikes = caught, strikes + 1 if self._listed else STRIKES
                self._listed = False  # The call may have got through all the same.
                self.pending.pop(key, None)
                self.pending[key] = None  # To the back, so that one bad run holds up no other.
            if strikes >= STRIKES or time.monotonic() > deadline:
                break
        return error

    def close(self) -> Exception | None:
        """Finish, then check it all again: runs may have been deleted, or made twice by two sweeps."""
        self.abort()
        error = None
        for _ in range(2):
            self._listed = False
            self.pending = dict.fromkeys(sorted(self._keys, key=lambda key: key == "report"))
            error = self.flush()
        return error

    def abort(self) -> None:
        """Mark the jobs that never ended, if that can be done at once."""
        with suppress(Exception):
            for job in self._live:
                run = self._runs.get(f"job/{job}")
                if run and run.id in self._logged:
                    self.tracking.client.set_terminated(run.id, "KILLED")
        self._live.clear()

    def _touch(self, key: str) -> None:
        self._keys[key] = self.pending[key] = None

    def _list(self) -> None:
        self.tracking.follow_artifacts()
        found = self.tracking.runs()
        for _, *duplicates in found.values():
            for duplicate in duplicates:
                self.tracking.client.delete_run(duplicate.id)
        runs = {key: each[0] for key, each in found.items()}
        self.pending |= {key: None for key in self._keys if key in self._runs and key not in runs}
        self._runs, self._listed = runs, True
        self._logged.clear()

    def _update(self, key: str) -> None:
        if self.tracking.experiment is None:
            self._listed = False
            try:
                self.tracking.create()
            except Exception:  # Another sweep may have been quicker.
                self.tracking.create()
            self._list()
        kind, _, name = key.partition("/")
        wanted = self._job(name) if kind == "job" else self._table(name) if kind == "table" else self._report()
        if wanted:
            self._write(key, wanted)
        self.pending.pop(key, None)

    def _job(self, job: str) -> Wanted | None:
        if job in self._live:
            info, points = self._live[job]
            return Wanted(info.name, "RUNNING", "", self._job_tags(info), lambda: Content(points), info.config)
        if result := self._results.get(job) or self.store.result(job):
            self._results[job], manifest = result, result.manifest
            info, flags = manifest.job, manifest.flags
            tags = self._job_tags(info, [f"Flag: {flag.name}. {flag.explanation}" for flag in flags])
            tags |= {"device": manifest.device, "dtype": manifest.dtype}
            if flags:
                tags["flags"] = ", ".join(dict.fromkeys(flag.name for flag in flags))
            times = manifest.started, manifest.started + manifest.seconds
            state = f"{manifest.attempt} {manifest.digest[:12]}"
            return Wanted(info.name, "FINISHED", state, tags, lambda: job_content(result), info.config, *times)
        if failure := self.store.failure(job):
            info, content = failure.job, Content(files={"failure.txt": failure.traceback.encode()})
            tags = self._job_tags(info, [f"Failed: {failure.message}"])
            times = failure.time, failure.time
            return Wanted(info.name, "FAILED", f"failed {failure.time}", tags, lambda: content, info.config, *times)
        return None

    def _job_tags(self, info: JobInfo, remarks: list[str] | None = None) -> dict[str, str]:
        for parent in info.parents:
            if f"job/{parent}" in self.pending:
                self._update(f"job/{parent}")
        parents = [self._runs[f"job/{job}"] for job in info.parents if f"job/{job}" in self._runs]
        links = [
            f"Needs [{escape_markdown(run.tags.get('mlflow.runName', run.id))}]"
            f"(#/experiments/{self.tracking.experiment}/runs/{run.id})"
            for run in parents
        ]
        axes = dict(info.tags)
        for axis, label in self._table_tags.get(info.id, {}).items():
            axes[axis if info.tags.get(axis, label) == label else f"table_{axis}"] = label
        tags = {safe_name(axis): label for axis, label in axes.items()}
        tags |= {"job_id": info.id, "kind": info.kind, "seed": str(info.seed)}
        if info.parents:
            tags |= {"parent_jobs": ",".join(info.parents), "parent_runs": ",".join(run.id for run in parents)}
        return tags | {NOTE: "\n\n".join([*map(escape_markdown, remarks or []), *links])}

    def _table(self, name: str) -> Wanted:
        text = self._tables[name]
        table = ScoredTable.model_validate_json(text)
        markdown = render([table], "md")
        note = markdown if len(markdown) <= LONGEST else f"{escape_markdown(table.title)}\n\nSee the artifacts."
        tags = {"kind": "table", "table": name, "profile": table.profile, NOTE: note}
        state = hashlib.sha256(f"{text}{markdown}".encode()).hexdigest()[:16]
        return Wanted(f"table {name}", "FINISHED", state, tags, lambda: table_content(table, self.store))

    def _report(self) -> Wanted:
        """The page of all the store's tables. The links that it needs are left in the store, for other pages too."""
        content = links(self.tracking, self._runs).model_dump_json().encode()
        if self.store.files.read(LINKS) != content:
            self.store.files.write(LINKS, content)
        states = sorted(run.tags.get(STATE, "") for key, run in self._runs.items() if key.startswith("table/"))
        state = hashlib.sha256(content + "".join(states).encode()).hexdigest()[:16]

        def page() -> Content:
            tables = [ScoredTable.model_validate_json(text) for text in self._tables.values()]
            return Content(files={REPORT: whole_page(self.store, tables).encode()})

        tags = {"kind": "report", NOTE: f"All tables on one page: see {REPORT} under Artifacts."}
        return Wanted("leaderboard", "FINISHED", state, tags, page)

    def _write(self, key: str, wanted: Wanted) -> None:
        run = self._runs.get(key)
        tags = {name: text[:LONGEST] for name, text in {**wanted.tags, KEY: key, STATE: wanted.state}.items()}
        tags = {name: text for name, text in tags.items() if (run.tags.get(name, "") if run else "") != text}
        current = run and (run.status, run.tags.get(STATE, "")) == (wanted.status, wanted.state) and wanted.state
        if current and not tags:
            return
        client = self.tracking.client
        content = Content() if current else wanted.content()
        params = {} if current or (run and run.id in self._logged) else dict(flattened(wanted.params))
        if run is None:
            made = client.create_run(str(self.tracking.experiment), int(wanted.started * 1000), tags, wanted.name[:250])
            run = self._runs[key] = Run(made.info.run_id, "RUNNING", dict(made.data.tags))
            self._logged[run.id], tags = {}, {}
        if content.files:
            with tempfile.TemporaryDirectory() as folder:
                for name, data in content.files.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(data)
                client.log_artifacts(run.id, folder)
        self._log(run, content.points, params, tags)
        if wanted.status == "RUNNING" and run.status != "RUNNING":
            client.update_run(run.id, "RUNNING")
        elif wanted.status != "RUNNING" and not current:
            client.set_terminated(run.id, wanted.status, int((wanted.ended or time.time()) * 1000))
            self._logged.pop(run.id, None)
        run.status = wanted.status

    def _log(self, run: Run, points: Points, params: dict[str, str], tags: dict[str, str]) -> None:
        """Log the points that the run lacks, so that a retried job does not draw its curves twice."""
        from mlflow.entities import Metric, Param, RunTag

        client, now = self.tracking.client, int(time.time() * 1000)
        if (points or params) and run.id not in self._logged:
            held = client.get_run(run.id).data
            params = {name: text for name, text in params.items() if name not in held.params}  # They cannot change.
            history = (client.get_metric_history(run.id, name) for name in held.metrics)
            ordered = sorted((metric for each in history for metric in each), key=lambda metric: metric.timestamp)
            self._logged[run.id] = {(metric.key, metric.step): metric.value for metric in ordered}
        logged = self._logged.get(run.id, {})
        new = {point: value for point, value in points.items() if repr(logged.get(point)) != repr(float(value))}
        metrics = [Metric(name, value, now, step) for (name, step), value in new.items()]
        if metrics or params:
            client.log_batch(run.id, metrics, [Param(*pair) for pair in params.items()], synchronous=True)
        logged |= {point: float(value) for point, value in new.items()}
        if tags:
            client.log_batch(run.id, tags=[RunTag(*pair) for pair in tags.items()], synchronous=True)
        run.tags |= tags
