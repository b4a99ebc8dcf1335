"""Show the tables that sweeps have filled. It runs nothing, and works while a sweep is running."""

import argparse
import fnmatch
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.errors import InputError, run_command, unknown

if TYPE_CHECKING:
    from harness.results.scored import ScoredTable


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m harness.leaderboard", description=__doc__)
    parser.add_argument("--storage", metavar="DIR_OR_URI", help="the sweep's store (default: runs)")
    parser.add_argument(
        "--only", metavar="GLOB", action="append", default=[], help="tables to show, such as 'aider_*'; repeatable"
    )
    parser.add_argument("--format", choices=("text", "md", "csv"), default="text", help="(default: text)")
    return parser.parse_args(arguments)


def choose(names: Sequence[str], only: Sequence[str], where: str) -> list[str]:
    if not names:
        raise InputError(f"Found no tables in {where}. Run a sweep first, or give its --storage or --tracking-uri.")
    for pattern in only:
        if not fnmatch.filter(names, pattern):
            raise unknown("table", pattern, names)
    return [name for name in names if not only or any(fnmatch.fnmatch(name, pattern) for pattern in only)]


def from_store(location: str, only: Sequence[str]) -> "list[ScoredTable]":
    from harness.results.scoring import score_tables
    from harness.results.store import Store

    store = Store(location)
    if store.files.local and store.files.local.is_file():
        raise InputError(f"--storage must be a folder, but {location} is a file.")
    tables = {name: store.table(name) for name in choose(store.table_names(), only, store.location)}
    damaged = [name for name, table in tables.items() if table is None]
    if damaged:
        message = f"The layout of {', '.join(damaged)} is damaged. Run its sweep again; finished jobs are kept."
        if len(damaged) == len(tables):
            raise InputError(message)
        print(f"warning: {message}", file=sys.stderr)
    return score_tables(store, [table for table in tables.values() if table])


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    from harness.results.render import render

    sys.stdout.write(render(from_store(options.storage or "runs", options.only), options.format))
    return 0


if __name__ == "__main__":
    run_command(main)
