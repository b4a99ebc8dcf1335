"""Reading a search space from a file, and choosing part of it."""

import fnmatch
import importlib
import importlib.util
import pkgutil
import re
import sys
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from harness.data import Data
from harness.errors import InputError, unknown
from harness.graph.job import parts
from harness.space import Cell, Table

BUILT_IN = "search_spaces"


def _built_in_spaces() -> dict[str, Path]:
    spec = importlib.util.find_spec(BUILT_IN)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    found = (module.name for module in pkgutil.iter_modules(folders) if not module.ispkg)
    return {name: Path(folders[0], f"{name}.py").resolve() for name in found}


@contextmanager
def _blaming(path: Path, module: str) -> Iterator[None]:
    """Turn any error in importing this file into one line that says where it is."""
    try:
        yield
    except Exception as error:
        sys.modules.pop(module, None)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        reason = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(f"{path}{f', line {lines[-1]}' if lines else ''}: {reason}") from None


def import_file(path: Path) -> ModuleType:
    """Import a user's file under its own name, so that it finds the modules beside it, and workers find it."""
    path = path.resolve()
    name = re.sub(r"\W", "_", path.stem)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that a file named like a library does not hide it.
    while (taken := importlib.util.find_spec(name)) and taken.origin and Path(taken.origin).resolve() != path:
        name += "_"
    if name in sys.modules and getattr(sys.modules[name], "__file__", None) == str(path):
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _blaming(path, name):
        # Compiled afresh: cached bytecode misses an edit made within a second that keeps the file's size.
        exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module


def load_space(name: str) -> list[Table]:
    """The `tables` of a Python file, or of a built-in space given by name."""
    path, built_in = Path(name), _built_in_spaces()
    if path.is_file() and path.resolve() not in built_in.values():
        if path.suffix != ".py":
            raise InputError(f"A search space is a Python file ending in .py. Found {name}.")
        module = import_file(path)
    elif path.stem in built_in and (path.is_file() or name in (path.stem, f"{BUILT_IN}/{path.stem}.py")):
        with _blaming(built_in[path.stem], f"{BUILT_IN}.{path.stem}"):
            module = importlib.import_module(f"{BUILT_IN}.{path.stem}")
    else:
        raise InputError(f"There is no file {name}. {unknown('built-in space', path.stem, built_in)}")
    tables = getattr(module, "tables", None)
    tables = [tables] if isinstance(tables, Table) else tables
    if not isinstance(tables, list | tuple) or not tables or not all(isinstance(table, Table) for table in tables):
        found = "no such name" if tables is None else f"{tables!r:.80}"
        raise InputError(f"{name} must define `tables`, a list of harness.space.Table. Found {found}.")
    for table, count in Counter(table.name.casefold() for table in tables).items():
        if count > 1:
            raise InputError(f"{name} has {count} tables named {table}. Give each its own name.")
    return list(tables)


def cell_datasets(cell: Cell) -> set[Data]:
    """The datasets that the cell's jobs name, through their ancestors."""
    jobs, found = {score.job for score in cell.scores}, set()
    while jobs:
        found |= {part for job in jobs for part in parts(job) if isinstance(part, Data)}
        jobs = {parent for job in jobs for parent in job.parents()}
    return found


def _comparable(label: str) -> str:
    try:
        return f"{float(label):g}"
    except ValueError:
        return label.strip().casefold()


def select(tables: Sequence[Table], only: Sequence[str], where: Sequence[str]) -> dict[str, list[Cell]]:
    """The cells to run, by table name.

    Values for one axis are alternatives, and all axes must match. A cell with no value on an axis passes,
    so that `source=eurosat` keeps the rows without a source; a table without the axis is left out.
    """
    names = [table.name for table in tables]
    for pattern in only:
        if not fnmatch.filter(names, pattern):
            raise unknown("table", pattern, names)
    tables = [table for table in tables if not only or any(fnmatch.fnmatch(table.name, glob) for glob in only)]
    labels = [cell.axes for table in tables for cell in table.cells] if where else []
    wanted: dict[str, set[str]] = {}
    for condition in where:
        axis, equals, value = (piece.strip() for piece in condition.partition("="))
        if not equals:
            raise InputError(f"--where expects AXIS=VALUE, such as dataset=ucm. Found {condition!r}.")
        known = {cell[axis] for cell in labels if axis in cell}
        if not known:
            raise unknown("axis", axis, (name for cell in labels for name in cell))
        if _comparable(value) not in {"", *map(_comparable, known)}:
            raise unknown(axis, value, filter(None, known))
        wanted.setdefault(axis, {""}).add(_comparable(value))
    chosen = {}
    for table in tables:
        if all(any(axis in cell.axes for cell in table.cells) for axis in wanted):
            chosen[table.name] = [
                cell
                for cell in table.cells
                if all(_comparable(cell.axes.get(axis, "")) in values for axis, values in wanted.items())
            ]
    if not any(chosen.values()):
        raise InputError(f"No cell matches all of {', '.join(where)}. Drop one of the conditions.")
    return {name: cells for name, cells in chosen.items() if cells}


def with_seeds(tables: Sequence[Table], seeds: int | None) -> list[Table]:
    return [replace(table, seeds=seeds) if seeds else table for table in tables]
