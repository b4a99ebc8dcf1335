"""A sweep from start to end: plan, check, run, report."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Collection
from contextlib import redirect_stdout
from dataclasses import replace

from harness import data
from harness.errors import FAILED, InputError
from harness.graph import cluster
from harness.graph.dry_run import describe_plan
from harness.graph.graph import Node, preflight, stored
from harness.graph.loading import load_space
from harness.graph.plan import Plan, make_plan, merged
from harness.graph.resources import Request
from harness.graph.runner import Outcome, Runner
from harness.graph.user_code import UserCode
from harness.results.layout import StoredTable
from harness.results.mirror import Mirror
from harness.results.render import render
from harness.results.report import write_report
from harness.results.scoring import ScoredTable, score_tables
from harness.results.store import Store, table_jobs
from harness.site import Site, cache_dir


def sweep(options: Namespace) -> int:
    """Carry out `python -m harness.sweep`, and return its exit status."""
    store = Store(options.storage)
    if store.files.local and store.files.local.is_file():
        raise InputError(f"--storage must be a folder, but {options.storage} is a file.")
    site = Site(options.data_root.expanduser().absolute(), options.download and not options.dry_run)
    data.forget()
    with redirect_stdout(sys.stderr):  # A space may print; standard output is for results.
        before = set(sys.modules)
        tables = load_space(options.space)
        code = UserCode.collect(set(sys.modules) - before)
        plan = make_plan(tables, site, options.profile, options.seeds, options.only, options.where, options.dry_run)
    done = stored(plan.nodes, store)
    if options.dry_run:
        print(json.dumps(_counts(plan, len(done), Outcome())) if options.json else describe_plan(plan, done))
        return 0
    _note(f"{len(plan.nodes)} jobs: {len(done)} stored, {len(plan.nodes) - len(done)} to run.")
    if options.address and len(done) < len(plan.nodes):
        cluster.check_address(options.address)
    preflight((node.job for node in plan.nodes if node.id not in done), site)
    todo = _to_run(plan.nodes, done, store)
    earlier = {table.name: store.table(table.name) for table in plan.tables}
    whole = [merged(table, earlier[table.name], plan.layouts[table.name]) for table in plan.tables]
    real = {name for name, table in earlier.items() if table and table.profile != "smoke" == options.profile}
    if real:
        _note(f"The leaderboard keeps its real {', '.join(sorted(real))}. The smoke results are only printed.")
    record([table for table in whole if table.name not in real], plan.nodes, store)
    mirror = Mirror(store, options.tracking_uri)

    def publish() -> list[ScoredTable]:
        scored = score_tables(store, whole)
        mirror.tables([table for table in scored if table.name not in real])
        return scored

    request = Request(options.cpus_per_job, options.gpus_per_job, options.max_concurrent)
    log = (store.files.local / "logs" if store.files.local else cache_dir("logs")) / time.strftime("%Y%m%d-%H%M%S.log")
    runner = Runner(store, site, mirror, code, request, options.address, log, publish, _timed(whole))
    try:
        mirror.sync([node.id for node in plan.nodes], plan.table_tags())
        outcome, scored = _run(runner, plan.nodes, todo)
        if outcome.fatal:
            mirror.abort()
            _note(f"error: {outcome.fatal}")
            return FAILED
        cached = len(plan.nodes) - len(outcome.ran) - len(outcome.failures) - outcome.blocked
        print(json.dumps(_counts(plan, cached, outcome)) if options.json else render(scored, "text"), flush=True)
        warning = mirror.close()
    except BaseException:
        mirror.abort()
        raise
    _note(f"Report: {write_report(store, [table for table in scored if table.name not in real])}")
    _note(warning or _mlflow_directions(mirror))
    for failure in outcome.failures[:5]:
        _note(f"\nFailed: {failure.job.name} ({failure.job.id})\n{failure.traceback.rstrip()}")
    if outcome.failures:
        _note(
            f"\n{len(outcome.failures)} jobs failed, and {outcome.blocked} that need them did not run. "
            "The same command retries only those."
        )
    return FAILED if outcome.failures else 0


def _to_run(nodes: list[Node], done: Collection[str], store: Store) -> list[Node]:
    """The jobs that are not stored. A result made from a parent that is about to be redone must not show meanwhile."""
    if stale := store.results(node.id for node in nodes if node.id not in done):
        done = stored(nodes, store)  # Another sweep may just have finished them.
        for job_id in stale.keys() - done.keys():
            store.retract(job_id, stale[job_id].manifest.attempt)
    return [node for node in nodes if node.id not in done]


def record(tables: list[StoredTable], nodes: list[Node], store: Store) -> None:
    """Store the tables, and which jobs they rest on, so that cleaning spares what an unfinished one will need."""
    for table in tables:
        needed, parents = table_jobs(table), {}
        for node in reversed(nodes):
            if node.id in needed and node.parents:
                parents[node.id] = [parent.id for parent in node.parents]
                needed.update(parents[node.id])
        store.add_needs(table.name, parents)
        store.write_table(table)


def _timed(tables: list[StoredTable]) -> set[str]:
    scores = (score for table in tables for cell in table.cells for score in cell.scores)
    return {job for score in scores if score.metric.endswith("_time") for job in score.jobs}


def _run(runner: Runner, nodes: list[Node], todo: list[Node]) -> tuple[Outcome, list[ScoredTable]]:
    """Run the jobs and score the tables. If a stored file turns out to be damaged, its job is redone, once."""
    store, outcome, redone = runner.store, Outcome(), set[str]()
    while True:
        if todo:
            _note(f"{'Joining' if runner.address else 'Starting'} Ray. Its log: {runner.log}")
            runner.publish()
            latest = runner.run(nodes, todo)
            outcome = replace(latest, ran=outcome.ran | latest.ran)
            if outcome.fatal:
                return outcome, []
        scored = runner.publish()
        if not (damaged := (store.damaged & {node.id for node in nodes}) - redone):
            failed = {failure.job.id for failure in outcome.failures}
            return replace(outcome, ran=outcome.ran - failed), scored
        _note(f"Redoing {', '.join(sorted(damaged))}: a stored file is missing or damaged.")
        redone |= damaged
        todo = _to_run(nodes, stored(nodes, store), store)
        preflight((node.job for node in todo), runner.site)


def _mlflow_directions(mirror: Mirror) -> str:
    if mirror.address.artifacts:  # A database, which no server shows yet.
        return f"MLflow: {mirror.ui_command()}\n  then open {mirror.ui_url()}"
    return f"MLflow: {mirror.ui_url()}"


def _counts(plan: Plan, cached: int, outcome: Outcome) -> dict[str, object]:
    return {
        "jobs": len(plan.nodes),
        "trainings": sum(node.job.trains_model for node in plan.nodes),
        "cached": cached,
        "ran": len(outcome.ran),
        "failed": len(outcome.failures),
        "blocked": outcome.blocked,
        "tables": {table.name: len(table.cells) for table in plan.tables},
    }


def _note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
