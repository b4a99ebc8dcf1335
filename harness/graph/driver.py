"""A sweep from start to end: plan, check, run, report."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import redirect_stdout

from harness import data
from harness.errors import FAILED, InputError
from harness.graph.dry_run import describe_plan
from harness.graph.graph import Node, preflight, stored
from harness.graph.loading import load_space
from harness.graph.plan import Plan, make_plan, merged
from harness.graph.resources import Request
from harness.graph.runner import Outcome, Runner
from harness.graph.user_code import UserCode
from harness.results.mirror import Mirror
from harness.results.render import render
from harness.results.scoring import ScoredTable, score_tables
from harness.results.store import Store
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
    todo = [node for node in plan.nodes if node.id not in done]
    _note(f"{len(plan.nodes)} jobs: {len(done)} stored, {len(todo)} to run.")
    preflight((node.job for node in todo), site)
    for node in todo:  # A result made from a parent that is about to be redone must not show meanwhile.
        store.retract(node.id)
    whole = [merged(table, store.table(table.name), plan.layouts[table.name]) for table in plan.tables]
    for table in whole:
        store.write_table(table)

    mirror = Mirror(store, options.tracking_uri)

    def publish() -> list[ScoredTable]:
        scored = score_tables(store, whole)
        mirror.tables(scored)
        return scored

    try:
        mirror.sync([node.id for node in plan.nodes], plan.table_tags())
        outcome = _run(plan.nodes, todo, store, site, mirror, code, options, publish) if todo else Outcome()
        scored = publish()
        cached = len(done.keys() - outcome.ran)
        print(json.dumps(_counts(plan, cached, outcome)) if options.json else render(scored, "text"), flush=True)
        warning = mirror.close()
    except BaseException:
        mirror.abort()
        raise
    _note(warning or f"MLflow: {mirror.ui_command()}")
    for failure in outcome.failures[:5]:
        _note(f"\nFailed: {failure.job.name} ({failure.job.id})\n{failure.traceback.rstrip()}")
    if outcome.failures:
        _note(
            f"\n{len(outcome.failures)} jobs failed, and {outcome.blocked} that need them did not run. "
            "The same command retries only those."
        )
    return FAILED if outcome.failures else 0


def _run(
    nodes: list[Node],
    todo: list[Node],
    store: Store,
    site: Site,
    mirror: Mirror,
    code: UserCode,
    options: Namespace,
    publish: Callable[[], object],
) -> Outcome:
    log = (store.files.local / "logs" if store.files.local else cache_dir("logs")) / time.strftime("%Y%m%d-%H%M%S.log")
    _note(f"Starting Ray. Its log: {log}")
    request = Request(options.cpus_per_job, options.gpus_per_job, options.max_concurrent)
    publish()
    workers_site = Site(site.data_root)  # The checks have fetched all that is needed.
    return Runner(store, workers_site, mirror, code, request, options.address, log, publish).run(nodes, todo)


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
