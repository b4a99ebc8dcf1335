"""See what the store holds and why a job failed, and free space."""

import argparse
import sys
import time
from typing import TYPE_CHECKING

from harness.errors import InputError, run_command

if TYPE_CHECKING:
    from harness.results.tidy import Inventory


def parser() -> argparse.ArgumentParser:
    def storage(parser: argparse.ArgumentParser, default: str) -> argparse.ArgumentParser:
        parser.add_argument("--storage", default=default, metavar="DIR_OR_URI", help="the result store (runs)")
        return parser

    parser = storage(argparse.ArgumentParser(prog="python -m harness.store", description=__doc__), "runs")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return storage(commands.add_parser(name, help=text, description=text), argparse.SUPPRESS)

    command("tables", "each table's jobs and size (the default)")
    command("jobs", "a line for each job")
    why = command("why", "why jobs failed")
    why.add_argument("job", nargs="?", metavar="JOB", help="an id, or its start: show that job's traceback")
    clean = command("clean", "list what can go; with --yes, delete it")
    clean.add_argument("--unused", action="store_true", help="also finished jobs that no stored table needs")
    clean.add_argument("--yes", action="store_true", help="delete what is listed")
    return parser


def _size(count: float) -> str:
    scale, unit = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / scale:.1f} {unit}"


def _print_rows(rows: list[tuple[object, ...]]) -> None:
    widths = [max(len(str(value)) for value in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(str(value).ljust(width) for value, width in zip(row, widths, strict=True)).rstrip())


def _tables(held: "Inventory") -> None:
    from harness.results.presence import running

    rows: list[tuple[object, ...]] = [("table", "jobs", "done", "failed", "to run", "size")]
    groups = {**held.tables, **({"(in no table)": held.unused} if held.unused else {})}
    for name, jobs in {**groups, "(all)": set().union(*groups.values())}.items():
        done, failed = len(jobs & held.results.keys()), len(jobs & held.failures.keys())
        rows.append((name, len(jobs), done, failed, len(jobs) - done - failed, _size(sum(map(held.size, jobs)))))
    _print_rows(rows)
    if spare := held.spare(unused=False):
        print(f"\n`clean` would free {_size(sum(one.size for one in spare))}.")
    for sweep in running(held.store).values():
        print(f"A sweep is running: {sweep}.")


def _jobs(held: "Inventory") -> None:
    rows: list[tuple[object, ...]] = [("job", "state", "seed", "seconds", "size", "name")]
    for job, entries in sorted(held.entries.items()):
        size = _size(held.size(job))
        if result := held.results.get(job):
            info = result.manifest.job
            rows.append((job, "done", info.seed, f"{result.manifest.seconds:.1f}", size, info.name))
        elif failure := held.failures.get(job):
            rows.append((job, "failed", failure.job.seed, "", size, failure.job.name))
        else:
            rows.append((job, "checkpointed" if "checkpoint" in entries else "unfinished", "", "", size, ""))
    _print_rows(rows)


def _why(held: "Inventory", start: str | None) -> None:
    failures = sorted(held.failures.values(), key=lambda failure: failure.time)
    if start:
        matches = [job for job in set(held.entries).union(*held.tables.values()) if job.startswith(start.lower())]
        if len(matches) != 1:
            raise InputError(
                f"Expected one job whose id starts with {start!r}, found {len(matches)}. "
                "`python -m harness.store jobs` lists them."
            )
        failures = [failure for failure in failures if failure.job.id == matches[0]]
        if not failures:
            print(f"{matches[0]} has not failed: it {'is done' if matches[0] in held.results else 'has yet to run'}.")
    elif not failures:
        print("No job has failed.")
    for failure in failures:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(failure.time))
        print(f"{failure.job.id}  {when}  {failure.job.name}, seed {failure.job.seed}\n  {failure.message}")
        if start:
            print(f"\n{failure.traceback.rstrip()}")


def _clean(held: "Inventory", unused: bool, delete: bool) -> None:
    from harness.results.presence import FOLDER, SILENT_SECONDS, running

    if sweeps := running(held.store):
        raise InputError(
            f"A sweep is using this store ({', '.join(sweeps.values())}), and its unfinished files look like "
            f"leftovers. Clean when it has ended, or {SILENT_SECONDS // 60} minutes after it was killed."
        )
    if unused and held.unreadable:
        raise InputError(
            f"tables/{held.unreadable[0]}.json is damaged, so the jobs that it needs are unknown. "
            "Run its sweep again, or delete the file."
        )
    if not (spare := held.spare(unused)):
        print("Nothing can go.")
        return
    _print_rows([(_size(one.size), one.path, one.reason) for one in spare])
    total = _size(sum(one.size for one in spare))
    if not delete:
        print(f"\nNothing was deleted. Add --yes to free {total}.")
        return
    sys.stdout.flush()
    for path in (*(one.path for one in spare), *held.store.files.listing(FOLDER)):
        held.store.files.delete(path)
    print(f"\nFreed {total}.")


def main() -> int:
    options = parser().parse_args()

    from harness.results.store import Store
    from harness.results.tidy import Inventory

    store = Store(options.storage)
    if (store.files.local and not store.files.local.is_dir()) or not store.table_names():
        raise InputError(f"There is no store with tables in {store.shown}. Give --storage as the sweep had it.")
    held = Inventory(store)
    if options.command == "clean":
        _clean(held, options.unused, options.yes)
    elif options.command == "why":
        _why(held, options.job)
    else:
        (_jobs if options.command == "jobs" else _tables)(held)
    return 0


if __name__ == "__main__":
    run_command(main)
