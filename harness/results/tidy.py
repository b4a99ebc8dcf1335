"""What the store holds, and which of it can go."""

from collections import defaultdict
from dataclasses import dataclass

from harness.results.store import Store, table_jobs


@dataclass(frozen=True)
class Spare:
    """A file or folder that no result needs."""

    path: str
    size: int
    reason: str


class Inventory:
    """One look at a store."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.entries: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        """For each job, the bytes of each attempt and file in its folder."""
        for path, info in store.files.listing("jobs").items():
            if len(names := path.split("/")) > 2:
                self.entries[names[1]][names[2]] += info.size
        self.inputs: dict[str, int] = defaultdict(int)
        for path, info in store.files.listing("inputs").items():
            self.inputs[path.split("/")[1]] += info.size
        self.results = store.results(self.entries)
        failed = [job for job, names in self.entries.items() if "failure.json" in names and job not in self.results]
        self.failures = {found.job.id: found for found in store.files.map(store.failure, failed) if found}
        tables = {name: store.table(name) for name in store.table_names()}
        self.unreadable = [name for name, table in tables.items() if table is None]
        self.tables = {name: self._with_ancestors(name, table_jobs(table)) for name, table in tables.items() if table}
        """The jobs that each table rests on, finished or not."""

    def _with_ancestors(self, table: str, jobs: set[str]) -> set[str]:
        planned, stack = self.store.needs(table), list(jobs)
        while stack:
            job = stack.pop()
            parents = self.results[job].manifest.parents if job in self.results else planned.get(job, ())
            stack += set(parents) - jobs
            jobs.update(parents)
        return jobs

    def size(self, job: str) -> int:
        return sum(self.entries.get(job, {}).values())

    @property
    def unused(self) -> set[str]:
        """The jobs that no table needs, such as those of settings that have been edited since."""
        return set(self.entries).difference(*self.tables.values())

    def spare(self, unused: bool) -> list[Spare]:
        """Leftovers, and with `unused` also whole jobs. An unfinished job keeps its checkpoint and its failure."""
        found, dropped = [], self.unused if unused else set()
        for job, entries in sorted(self.entries.items()):
            result = self.results.get(job)
            if job in dropped:
                name = f"{result.manifest.job.name}: " if result else ""
                found.append(Spare(f"jobs/{job}", self.size(job), f"{name}in no table"))
                continue
            keep = (result.manifest.attempt, "manifest.json") if result else ("checkpoint", "failure.json")
            found += [
                Spare(f"jobs/{job}/{name}", size, "left by an attempt that does not count")
                for name, size in sorted(entries.items())
                if name not in keep
            ]
        return found + [
            Spare(f"inputs/{key}", size, "a copy of data or weights for a cluster's nodes, made again when needed")
            for key, size in sorted(self.inputs.items())
        ]
