"""Running the product as users do, and in this process without Ray."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

from harness.graph.execute import run_here
from harness.graph.graph import Graph, preflight
from harness.graph.plan import make_plan
from harness.results.render import render
from harness.results.scoring import score_tables
from harness.results.store import Store
from harness.site import Site

ROOT = Path(__file__).parents[2]


def command(module, *arguments, cwd=None, prefix=(), timeout=900, **environment):
    return subprocess.run(
        [*prefix, sys.executable, "-m", module, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def run_job(job, folder, seed=0, site=None):
    """The stored result of a job, run here with its ancestors."""
    graph = Graph(site or Site())
    node = graph.add(job, seed)
    nodes = list(graph.nodes.values())
    preflight((node.job for node in nodes), graph.site)
    return run_here(nodes, Store(folder), graph.site, threads=1)[node.id]


def run_tables(tables, folder, site=None, **options):
    """The leaderboard's CSV rows for tables run here."""
    site, store = site or Site(), Store(folder)
    plan = make_plan(tables, site, **options)
    preflight((node.job for node in plan.nodes), site)
    run_here(plan.nodes, store, site, threads=1)
    return rows(render(score_tables(store, plan.tables), "csv"))
