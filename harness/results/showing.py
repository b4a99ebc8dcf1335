"""Choosing a store's tables and printing them. Commands import this at once, so it loads the rest when called."""

import fnmatch
import io
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness.errors import InputError, unknown

if TYPE_CHECKING:
    from harness.results.store import Store


def choose(names: Sequence[str], only: Sequence[str], where: str) -> list[str]:
    if not names:
        raise InputError(f"Found no tables in {where}. Run a sweep first, or give its --storage or --tracking-uri.")
    for pattern in only:
        if not fnmatch.filter(names, pattern):
            raise unknown("table", pattern, names)
    return [name for name in names if not only or any(fnmatch.fnmatch(name, pattern) for pattern in only)]


def from_store(store: "Store", only: Sequence[str], form: str) -> str:
    from harness.results.render import render
    from harness.results.report import store_page
    from harness.results.scoring import score_tables

    tables = {name: store.table(name) for name in choose(store.table_names(), only, store.shown)}
    if damaged := [name for name, table in tables.items() if table is None]:
        message = f"The layout of {', '.join(damaged)} is damaged. Run its sweep again; finished jobs are kept."
        if len(damaged) == len(tables):
            raise InputError(message)
        print(f"warning: {message}", file=sys.stderr)
    scored = score_tables(store, [table for table in tables.values() if table])
    return store_page(store, scored) if form == "html" else render(scored, form)


def write_out(output: str, form: str) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Files are UTF-8 whatever the locale; a terminal shows what it can.
        sys.stdout.reconfigure(encoding=None if form == "text" else "utf-8", errors="replace")
    sys.stdout.write(output)
