"""Fill stored tables with numbers from the store."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from harness.errors import InputError
from harness.results import metrics
from harness.results.detections import STATISTICS, Detected, detection_statistics
from harness.results.intervals import Measure, combine, difference, interval
from harness.results.layout import CLEAN, FIGURES, RECORDS, StoredCell, StoredScore, StoredTable
from harness.results.records import CLASSIFICATION
from harness.results.scored import Confusion, Picture, ScoredCell, ScoredJob, ScoredTable, place
from harness.results.store import DamagedError, Result, Store

Outcomes = metrics.Classified | Detected
Seeds = dict[int, Measure]
"""A measure for each finished seed, by its position among the seeds asked for."""


def score_tables(store: Store, tables: Sequence[StoredTable]) -> list[ScoredTable]:
    """The tables with every value that the store can give. What it cannot give stays empty."""
    results: dict[str, Result] = {}
    asked: set[str] = set()
    wanted = {job for table in tables for job in _jobs(table)}
    while wanted:
        asked |= wanted
        found = store.results(wanted)
        results |= found
        wanted = {parent for result in found.values() for parent in result.manifest.job.parents} - asked
    return [_Scorer(store, results, table).score() for table in tables]


def read_outcomes(result: Result) -> Outcomes:
    """What a finished job's metrics are computed from."""
    if STATISTICS in result.manifest.files:
        return Detected(result.table(STATISTICS))
    records = result.table() if RECORDS in result.manifest.files else None
    if records is not None and "boxes" in records.column_names:
        return Detected(detection_statistics(records))
    if records is None or not set(CLASSIFICATION.names) <= set(records.column_names):
        raise InputError(f"A job of kind {result.manifest.job.kind} saves no records of a classifier or a detector.")
    return metrics.Classified(records)


def _jobs(table: StoredTable) -> list[str]:
    scored = (job for cell in table.cells for score in cell.scores for job in score.jobs)
    return list(dict.fromkeys([*table.figure_jobs, *scored]))


def _from_records(metric: str) -> bool:
    return metric in metrics.CLASSIFICATION or metric in metrics.DETECTION


class _Scorer:
    """Scores one table. Records are read once, and are let go with it."""

    def __init__(self, store: Store, results: dict[str, Result], table: StoredTable) -> None:
        self.results, self.table = results, table
        scores = [score for cell in table.cells for score in cell.scores if _from_records(score.metric)]
        jobs = list(dict.fromkeys(job for score in scores for job in score.jobs if job in results))
        self.outcomes = dict(zip(jobs, store.files.map(self._read, jobs), strict=True))

    def _read(self, job: str) -> Outcomes | Exception:
        try:
            return read_outcomes(self.results[job])
        except (DamagedError, InputError) as error:
            return error

    def score(self) -> ScoredTable:
        table = self.table
        scored = [self._cell(cell) for cell in table.cells]
        if table.rank_within is not None:
            rivals = defaultdict(list)
            for cell, seeds in scored:
                if cell.ci_low is not None:
                    rivals[cell.measures, place(cell, [*table.columns, *table.rank_within])].append((cell, seeds))
            for group in rivals.values():
                _rank(group)
        return ScoredTable(
            **table.model_dump(include={"name", "title", "profile", "rows", "columns", "rank_within", "plots"}),
            cells=[cell for cell, _ in scored],
            confusions=self._confusions() if any(plot.kind == "confusion" for plot in table.plots) else [],
            pictures=self._pictures(),
            jobs=self._lineage(_jobs(table)),
        )

    def _measure(self, job: str, score: StoredScore, notes: list[str]) -> Measure:
        if _from_records(score.metric):
            outcomes = self.outcomes[job]
            if isinstance(outcomes, Exception):
                raise outcomes
            return outcomes.measure(score.metric, score.attacks, score.row)
        manifest = self.results[job].manifest
        if not math.isfinite(manifest.summary.get(score.metric, math.nan)):
            raise InputError(f"A job of kind {manifest.job.kind} reported no {score.metric}.")
        if score.metric.endswith("_time"):
            shared = ", shared with other jobs, so slower than alone" if manifest.shared_device else ""
            notes.append(f"Seconds on {manifest.device}{shared}.")
        return Measure(manifest.summary[score.metric])

    def _seeds(self, score: StoredScore, notes: list[str]) -> Seeds:
        """A score's finished seeds. One that cannot be read empties the score: the others alone would mislead."""
        jobs = enumerate(dict.fromkeys(score.jobs))
        try:
            return {seed: self._measure(job, score, notes) for seed, job in jobs if job in self.results}
        except (DamagedError, InputError) as error:
            notes.append(str(error))
            return {}

    def _cell(self, stored: StoredCell) -> tuple[ScoredCell, Seeds]:
        notes: list[str] = []
        parts = [self._seeds(score, notes) for score in stored.scores]
        jobs = list(dict.fromkeys(job for score in stored.scores for job in score.jobs))
        done = [self.results[job].manifest for job in jobs if job in self.results]
        parents = [self.results[job].manifest for child in done for job in child.job.parents if job in self.results]
        keys = {key for score in stored.scores for key in score.attacks}
        flags = [flag for manifest in [*parents, *done] for flag in manifest.flags]
        cell = ScoredCell(
            labels=stored.labels,
            published=stored.published,
            caveats=stored.caveats,
            seeds_asked=max((len(set(score.jobs)) for score in stored.scores), default=0),
            notes=list(dict.fromkeys(notes)),
            flags=list({flag.name: flag for flag in flags if not flag.attacks or keys & set(flag.attacks)}.values()),
            measures=stored.scores[0].metric if stored.scores else "",
            attacked=any(score.attacks != [CLEAN] and score.metric != "clean_acc" for score in stored.scores),
            jobs=jobs,
        )
        if len(parts) > 1 and stored.reduce == "mean":
            shared = [seed for seed in parts[0] if all(seed in part for part in parts)]
            parts = [{seed: combine([part[seed] for part in parts]) for seed in shared}]
        if not parts or not all(parts):  # The lowest of some scores is not the lowest of all.
            return cell, {}
        pick = max if stored.reduce == "max" else min
        chosen = pick(parts, key=_mean)
        cell.value, cell.seeds = _mean(chosen), min(len(part) for part in parts)
        cell.n = min((measure.n for measure in chosen.values() if measure.n is not None), default=None)
        if bounds := [found for part in parts if (found := interval(list(part.values())))]:
            cell.ci_low, cell.ci_high = pick(low for low, _ in bounds), pick(high for _, high in bounds)
        score = stored.scores[0]
        if score.metric in metrics.DETECTION and len(stored.scores) == len(score.attacks) == 1:
            detectors = [read for job in jobs if isinstance(read := self.outcomes.get(job), Detected)]
            curves = [detector.precision(score.attacks[0], score.row) for detector in detectors]
            cell.precision = np.mean(curves, 0)[::2].round(1).tolist()
        return cell, chosen

    def _confusions(self) -> list[Confusion]:
        """One matrix for each model and attack in the table, titled by the labels that its cells share."""
        groups = defaultdict(list)
        for cell in self.table.cells:
            for score in cell.scores:
                if score.metric in metrics.CLASSIFICATION:
                    attacks = [CLEAN] if score.metric == "clean_acc" else score.attacks
                    groups[tuple(dict.fromkeys(score.jobs)), tuple(attacks)].append(cell.labels)
        matrices = []
        for (jobs, keys), labels in groups.items():
            read = [found for job in jobs if isinstance(found := self.outcomes.get(job), metrics.Classified)]
            shared = [(axis, text) for axis, text in labels[0].items() if all(x.get(axis) == text for x in labels)]
            title = ", ".join(f"{axis} {text}" for axis, text in shared if text and axis != "metric")
            if read:
                with suppress(InputError):  # Its cells carry the note.
                    counts = sum((each.confusion(keys) for each in read[1:]), read[0].confusion(keys)).tolist()
                    matrices.append(Confusion(title=title, classes=read[0].classes, counts=counts, seeds=len(read)))
        return matrices

    def _pictures(self) -> list[Picture]:
        """The figures of the table's jobs, for the first seed that has any."""
        results = [self.results[job] for job in _jobs(self.table) if job in self.results]
        found = [(result, name) for result in results for name in result.manifest.files if name.startswith(FIGURES)]
        first = min((result.manifest.job.seed for result, _ in found), default=0)
        return [
            Picture(
                job=result.manifest.job.id,
                name=name.removeprefix(FIGURES),
                path=result.path(name),
                sha256=result.manifest.files[name].sha256,
            )
            for result, name in found
            if result.manifest.job.seed == first
        ]

    def _lineage(self, jobs: Iterable[str]) -> dict[str, ScoredJob]:
        found, queue = {}, list(jobs)
        for job in queue:
            if job in self.results and job not in found:
                manifest = self.results[job].manifest
                info = manifest.job
                found[job] = ScoredJob(
                    name=info.name, seed=info.seed, device=manifest.device, parents=info.parents, config=info.config
                )
                queue += info.parents
        return found


def _mean(seeds: Seeds) -> float:
    return sum(measure.value for measure in seeds.values()) / len(seeds)


def _rank(rivals: list[tuple[ScoredCell, Seeds]]) -> None:
    """Mark the best, and those whose paired difference from it may be zero."""
    if len(rivals) < 2:
        return
    pick = min if rivals[0][0].measures in metrics.LOWER_IS_BETTER else max
    leader, leading = pick(rivals, key=lambda rival: _mean(rival[1]))
    leader.best = True
    for cell, seeds in rivals:
        if cell is not leader:
            shared = [seed for seed in seeds if seed in leading]
            first, second = ([each[seed] for seed in shared or each] for each in (seeds, leading))
            cell.gap = difference(first, second)
            cell.best = cell.gap[1] <= 0 if pick is min else cell.gap[2] >= 0
