"""Show the tables that sweeps have filled. It runs nothing, and works while a sweep is running."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from harness.errors import InputError, run_command
from harness.results.showing import choose, from_store, write_out

if TYPE_CHECKING:
    from harness.results.store import Store


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m harness.leaderboard", description=__doc__)
    parser.add_argument("--storage", metavar="DIR_OR_URI", help="the sweep's store (default: runs)")
    parser.add_argument("--tracking-uri", metavar="URI", help="read the tables from MLflow, with no store")
    parser.add_argument(
        "--only", metavar="GLOB", action="append", default=[], help="tables to show, such as 'aider_*'; repeatable"
    )
    parser.add_argument(
        "--format",
        choices=("text", "md", "csv", "latex", "html"),
        default="text",
        help="written to standard output (default: text)",
    )
    return parser.parse_args(arguments)


def from_mlflow(store: "Store", uri: str, only: Sequence[str], form: str) -> str:
    from harness.results.render import render
    from harness.results.tracking import Address
    from harness.results.tracking_tables import MirroredTables

    address = Address.of(store, uri)
    mirrored = MirroredTables(address)
    scored = [mirrored.table(name) for name in choose(mirrored.names, only, f"MLflow at {address.shown}")]
    return mirrored.page(scored) if form == "html" else render(scored, form)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    from harness.results.store import Store

    store = Store(options.storage or "runs")
    if options.storage and store.files.local and store.files.local.is_file():
        raise InputError(f"--storage must be a folder, but {options.storage} is a file.")
    # A flag beats a default, and otherwise the store, being the truth, beats its mirror.
    uri = options.tracking_uri or (None if options.storage else os.environ.get("MLFLOW_TRACKING_URI"))
    if uri and ((options.tracking_uri and not options.storage) or not store.table_names()):
        with redirect_stdout(sys.stderr):
            output = from_mlflow(store, uri, options.only, options.format)
    else:
        output = from_store(store, options.only, options.format)
    write_out(output, options.format)
    return 0


if __name__ == "__main__":
    run_command(main)
