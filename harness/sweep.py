"""Run a search space, and print its tables. Running it again resumes, retries and extends."""

import argparse
import os
import signal
from pathlib import Path

from harness.arguments import fraction, positive
from harness.errors import run_command
from harness.graph import cluster


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m harness.sweep", description=__doc__)
    add = parser.add_argument
    add("space", metavar="SPACE", help="a Python file that defines `tables`, or a built-in space such as demo")
    add("--data-root", type=Path, default=Path("data"), metavar="DIR", help="holds a folder per dataset (data)")
    add("--storage", default="runs", metavar="DIR_OR_URI", help="the result store (runs)")
    add("--tracking-uri", metavar="URI", help="MLflow (MLFLOW_TRACKING_URI, or SQLite in the store)")
    add("--address", metavar="RAY", help="a Ray cluster to join (RAY_ADDRESS, or a Ray of its own on loopback)")
    add("--only", action="append", default=[], metavar="GLOB", help="tables to run; can be repeated")
    add("--where", action="append", default=[], metavar="AXIS=VALUE", help="cells to run; can be repeated")
    add("--profile", choices=["paper", "smoke"], default="paper", help="smoke: every job, tiny, on generated scenes")
    add("--seeds", type=positive, metavar="N", help="runs of every job (as the space says)")
    add("--download", action="store_true", help="fetch missing datasets and pretrained weights")
    add("--dry-run", action="store_true", help="show the plan and its cost; needs no data and starts nothing")
    add("--json", action="store_true", help="print counts as JSON instead of the tables")
    add("--gpus-per-job", type=fraction, metavar="X", help="from 0 to 1 (chosen from the jobs and the cluster)")
    add("--cpus-per-job", type=positive, metavar="N", help="(chosen from the jobs and the cluster)")
    add("--max-concurrent", type=positive, metavar="N", help="jobs at a time (as many as fit)")
    return parser


def main() -> int:
    options = parser().parse_args()
    address = options.address or os.environ.get("RAY_ADDRESS") or None
    options.address = None if address == "local" else address
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster.prepare(options.address)

    from harness.graph.driver import sweep

    return sweep(options)


if __name__ == "__main__":
    run_command(main)
