"""What the MLflow run of a job or a table holds."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from harness.errors import InputError
from harness.results import figures
from harness.results.layout import CLEAN, CURVES, FIGURES
from harness.results.render import render
from harness.results.report import Links
from harness.results.scored import Picture, ScoredTable
from harness.results.scoring import read_outcomes
from harness.results.store import DamagedError, Result, Store
from harness.results.tracking import Run, Tracking

TABLE = "table.json"
"""The artifact from which a table can be shown without the store."""
LONGEST = 5000
"""Characters in a tag or a parameter that every backend accepts."""

Points = dict[tuple[str, int], float]
"""Values by metric and step."""


@dataclass
class Content:
    points: Points = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)


def safe_name(text: str) -> str:
    """A name that MLflow accepts for a metric, a parameter or a tag."""
    parts = (re.sub(r"[^\w.\- ]+", " ", part).strip(" .") for part in text[:240].split("/"))
    return "/".join(" ".join(part.split()) or "_" for part in parts)


def flattened(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """A config as parameters, such as `attack.eps`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from flattened(inner, f"{name}.{key}" if name else str(key))
    elif isinstance(value, list) and 0 < len(value) <= 4 and all(isinstance(item, dict) for item in value):
        yield from flattened(dict(enumerate(value)), name)
    else:
        yield safe_name(name), (value if isinstance(value, str) else json.dumps(value))[:LONGEST]


def curve_points(curves: Iterable[Mapping[str, Any]]) -> Points:
    return {
        (safe_name(name), int(point.get("step", index))): float(value)
        for index, point in enumerate(curves)
        for name, value in point.items()
        if name != "step" and isinstance(value, int | float)
    }


def job_content(result: Result) -> Content:
    """A finished job's curves, final numbers and figures. Damaged files are left out: their job will be redone."""
    manifest, content = result.manifest, Content()
    final = {"seconds": manifest.seconds, **manifest.summary}
    with suppress(DamagedError, InputError):
        content.points = curve_points(result.json(CURVES) if CURVES in manifest.files else [])
        content.files = {name: result.read(name) for name in manifest.files if name.startswith(FIGURES)}
        scores = read_outcomes(result).headline()
        attacks = {key: safe_name(manifest.attacks.get(key, key)) for key in scores if key != CLEAN}
        distinct = len(set(attacks.values())) == len(attacks)
        final |= scores.get(CLEAN, {})
        for key, label in attacks.items():
            for metric, value in scores[key].items():
                # Plain names make runs with one attack sortable side by side.
                alone = len(attacks) == 1 and metric not in final
                final[metric if alone else f"{metric}/{label if distinct else f'{key} {label}'}"] = value
    curves = {name for name, _ in content.points}
    for name, value in final.items():
        content.points[safe_name(f"final/{name}" if safe_name(name) in curves else name), 0] = value
    return content


def picture_path(picture: Picture) -> str:
    """Where a table's run keeps a figure of one of its jobs."""
    return f"{FIGURES}jobs/{picture.job} {safe_name(picture.name)}".replace(" ", "_")


def links(tracking: Tracking, runs: Mapping[str, Run]) -> Links:
    jobs = {key.removeprefix("job/"): run.id for key, run in sorted(runs.items()) if key.startswith("job/")}
    return Links(prefix=f"{tracking.address.ui}/#/experiments/{tracking.experiment}/runs/", runs=jobs)


def table_content(table: ScoredTable, store: Store) -> Content:
    """A table in every form, with its figures."""
    files = {TABLE: table.model_dump_json().encode()}
    for form, suffix in (("text", "txt"), ("md", "md"), ("csv", "csv"), ("latex", "tex")):
        files[f"{table.name}.{suffix}"] = render([table], form, width=160).encode()
    files |= {f"{FIGURES}{chart.name}.png": chart.png() for chart in figures.charts(table)}
    files |= {f"{FIGURES}{name}.svg": drawn.encode() for name, drawn in figures.plots(table).items()}
    for picture in table.pictures[: figures.MOST_PICTURES]:
        if content := store.files.read_checked(picture.path, picture.sha256):
            files[picture_path(picture)] = content
    return Content({("cells", 0): len(table.cells), ("cells_filled", 0): table.filled}, files)
