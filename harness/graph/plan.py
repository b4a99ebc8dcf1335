"""From a space's tables to the jobs that fill them."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from harness.config import Config, scaled_down
from harness.data import Data
from harness.errors import InputError
from harness.graph.graph import Graph, Node, check_job_count, with_ancestors
from harness.graph.job import Job
from harness.graph.loading import cell_datasets, select, with_seeds
from harness.results.layout import CLEAN, StoredCell, StoredScore, StoredTable
from harness.site import Site
from harness.space import Cell, Score, Table

Layout = list[tuple[dict[str, str], list[str] | None]]
"""For each cell of a table, its labels and its first seed's job ids. Those are None if its data is not here."""


@dataclass
class Plan:
    """What a sweep was asked for."""

    nodes: list[Node]
    """Parents come before their children."""
    tables: list[StoredTable]
    """Only the chosen cells."""
    layouts: dict[str, Layout]
    """Every cell of those tables, chosen or not."""
    missing: list[Data]
    """Datasets that a dry run did without."""

    def table_tags(self) -> dict[str, dict[str, str]]:
        """For each job, the axes on which all the cells that it fills agree."""
        values: dict[str, dict[str, set[str]]] = {}
        for table in self.tables:
            for cell in table.cells:
                for job in (job for score in cell.scores if len(cell.scores) == 1 for job in score.jobs):
                    for axis, label in {**cell.labels, "table": table.name}.items():
                        values.setdefault(job, {}).setdefault(axis, set()).add(label)
        return {
            job: {axis: ", ".join(sorted(found - {""})) for axis, found in axes.items() if found - {""}}
            for job, axes in values.items()
        }


def make_plan(
    tables: Sequence[Table],
    site: Site,
    profile: str = "paper",
    seeds: int | None = None,
    only: Sequence[str] = (),
    where: Sequence[str] = (),
    dry_run: bool = False,
) -> Plan:
    """Expand tables into jobs. This reads datasets for their fingerprints, but starts nothing."""
    tables = with_seeds(tables, seeds or (1 if profile == "smoke" else None))
    if profile == "smoke":
        tables = _smoke(tables)
    chosen = select(tables, only, where)
    tables = [table for table in tables if table.name in chosen]
    for table in tables:
        check_job_count(len({score.job for cell in chosen[table.name] for score in cell.scores}) * table.seeds)
    missing = _missing_data(chosen, site, dry_run)
    graph, roots, layouts = Graph(site, tolerant=dry_run), [], []

    def job_ids(job: Job, count: int) -> list[str]:
        nodes = list(dict.fromkeys(graph.add(job, seed) for seed in range(count)))
        roots.extend(nodes)
        return [node.id for node in nodes]

    for table in tables:
        cells = []
        for cell in chosen[table.name]:
            scores = [_stored_score(score, job_ids(score.job, table.seeds)) for score in cell.scores]
            inherited = () if dry_run else (caveat for score in cell.scores for caveat in graph.caveats(score.job))
            caveats = list(dict.fromkeys([*inherited, *cell.caveats]))
            cells.append(
                StoredCell(
                    labels=cell.axes, scores=scores, reduce=cell.reduce, published=cell.published, caveats=caveats
                )
            )
        # A figure is drawn only if the chosen cells need its models anyway.
        needed = {node.job for node in with_ancestors(graph, roots)} if where and table.figures else None
        figures = [job for job in table.figures if needed is None or needed.issuperset(job.parents())]
        layouts.append(
            StoredTable(
                name=table.name,
                title=table.title,
                profile=profile,
                rows=list(table.rows),
                columns=list(table.columns),
                cells=cells,
                rank_within=None if table.rank_within is None else list(table.rank_within),
                plots=list(table.plots),
                figure_jobs=[job_ids(job, 1)[0] for job in figures],
            )
        )

    @cache
    def first_id(job: Job) -> str | None:
        try:
            return graph.add(job, 0).id
        except InputError:  # Of a cell that was not chosen.
            return None

    def first_ids(cell: Cell) -> list[str] | None:
        found = [job for score in cell.scores if (job := first_id(score.job))]
        return found if len(found) == len(cell.scores) else None

    labels = {table.name: [(cell.axes, first_ids(cell)) for cell in table.cells] for table in tables}
    return Plan(with_ancestors(graph, roots), layouts, labels, missing)


def _stored_score(score: Score, jobs: list[str]) -> StoredScore:
    score.job.check_score(score.metric, score.attacks)
    attacks = [attack.key for attack in score.attacks] or [CLEAN]
    return StoredScore(jobs=jobs, metric=score.metric, attacks=attacks, row=score.row)


def _smoke(tables: Sequence[Table]) -> list[Table]:
    small = cache(scaled_down)

    def cell_of(cell: Cell) -> Cell:
        scores = [replace(one, job=small(one.job), attacks=tuple(map(small, one.attacks))) for one in cell.scores]
        return replace(cell, score=scores, caveats=(*cell.caveats, "Smoke profile: tiny networks and few steps."))

    return [
        replace(table, cells=[*map(cell_of, table.cells)], figures=[*map(small, table.figures)]) for table in tables
    ]


def _missing_data(chosen: Mapping[str, list[Cell]], site: Site, dry_run: bool) -> list[Data]:
    """Download what may be downloaded. If data is still missing, say which part can run without it."""
    by_jobs: dict[tuple[Config, ...], set[Data]] = {}
    needs: dict[str, list[tuple[Cell, set[Data]]]] = {name: [] for name in chosen}
    for name, cells in chosen.items():
        for cell in cells:
            jobs = tuple(score.job for score in cell.scores)
            if jobs not in by_jobs:
                by_jobs[jobs] = cell_datasets(cell)
            needs[name].append((cell, by_jobs[jobs]))
    absent = sorted((data for data in set().union(*by_jobs.values()) if not data.available(site)), key=repr)
    if dry_run:
        return absent
    problems = {}
    for data in absent:
        try:
            data.check(site)
        except InputError as error:
            problems[data] = str(error)
    if problems:
        raise InputError("\n".join([*dict.fromkeys(problems.values()), *_what_can_run(needs, set(problems))]))
    return []


def _what_can_run(needs: Mapping[str, list[tuple[Cell, set[Data]]]], missing: set[Data]) -> list[str]:
    whole, advice = [], []
    for name, cells in needs.items():
        possible = [cell.axes for cell, data in cells if not data & missing]
        impossible = [cell.axes for cell, data in cells if data & missing]
        if not impossible:
            whole.append(f"--only {name}")
        elif possible:
            conditions = []
            for axis in dict.fromkeys(["dataset", "source", *possible[0]]):
                values = dict.fromkeys(cell.get(axis, "") for cell in possible)
                left = [cell for cell in impossible if cell.get(axis, "") in ("", *values)]
                if len(left) < len(impossible):
                    conditions += [
                        f"--where {shlex.quote(f'{axis}={value}')}" for value in [*filter(None, values)] or [""]
                    ]
                    impossible = left
            if not impossible:
                advice.append(f"  --only {name} {' '.join(conditions)}   ({len(possible)} of {len(cells)} cells)")
    if whole:
        advice.insert(0, f"  {' '.join(whole)}")
    return ["With the datasets that are here, you can add one of these to the command:", *advice] if advice else []


def merged(table: StoredTable, earlier: StoredTable | None, layout: Layout) -> StoredTable:
    """The table to store: the chosen cells, and those from a sweep with another `--where` that are still current."""
    if earlier is None or earlier.profile != table.profile:
        return table
    chosen, before = ({frozenset(cell.labels.items()): cell for cell in one.cells} for one in (table, earlier))
    cells, seeds, stale = [], set[str](), False
    for labels, first_jobs in layout:
        new, old = (cells_of.get(frozenset(labels.items())) for cells_of in (chosen, before))
        if old and first_jobs not in (None, [score.jobs[0] for score in old.scores]):
            old, stale = None, True
        cells += [cell for cell in [new or old] if cell]
        if old:
            seeds.update(job for score in old.scores for job in score.jobs)
    shown = {job for cell in cells for score in cell.scores for job in score.jobs}
    other_seeds = sorted(seeds.union(earlier.other_seeds if seeds else ()) - shown)
    kept = earlier.figure_jobs if len(cells) > len(table.cells) and not stale else ()
    figures = list(dict.fromkeys([*table.figure_jobs, *kept]))
    return table.model_copy(update={"cells": cells, "figure_jobs": figures, "other_seeds": other_seeds})
