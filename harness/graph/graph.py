"""The graph of jobs: content ids, and which jobs the store already holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from harness.config import Config, describe, digest
from harness.errors import InputError
from harness.graph.job import Job, parts
from harness.results.layout import JobInfo
from harness.results.store import Result, Store
from harness.site import Site

MAX_JOBS = 100_000
MAX_DEPTH = 200


@dataclass(eq=False)
class Node:
    """A job with its seed."""

    id: str
    job: Job
    seed: int
    parents: "tuple[Node, ...]"
    config: dict[str, Any] = field(repr=False)

    @cached_property
    def cost(self) -> float:
        return self.job.cost()

    @cached_property
    def info(self) -> JobInfo:
        tags, kind = self.job.tags(), type(self.job).__name__
        return JobInfo(
            id=self.id,
            kind=kind,
            name=" ".join([kind, *(value for value in tags.values() if len(value) <= 30)]),
            seed=self.seed,
            tags=tags,
            parents=[parent.id for parent in self.parents],
            config=self.config,
        )


class Graph:
    """Jobs with equal ids are merged. `nodes` lists parents before their children."""

    def __init__(self, site: Site, tolerant: bool = False) -> None:
        """With `tolerant`, missing data is no error: its jobs get ids that match nothing stored."""
        self.site, self.tolerant = site, tolerant
        self.nodes: dict[str, Node] = {}
        self._added: dict[tuple[Job, int], Node] = {}
        self._parents: dict[Job, tuple[Job, ...]] = {}
        self._content: dict[Config, str | None] = {}
        self._caveats: dict[Config, tuple[str, ...]] = {}

    def add(self, job: Job, seed: int, depth: int = 0) -> Node:
        """Add a job and its ancestors."""
        seed = seed if job.seeded else 0
        if node := self._added.get((job, seed)):
            return node
        if depth > MAX_DEPTH:
            raise InputError(f"{type(job).__name__} has over {MAX_DEPTH} generations of parents. Is it its own parent?")
        if job not in self._parents:
            self._parents[job] = job.parents()
        parents = {parent: self.add(parent, seed, depth + 1) for parent in self._parents[job]}

        def described(config: Config) -> Any:
            if isinstance(config, Job) and config is not job and config in parents:
                return parents[config].id
            description = describe(config, described)
            content = self._fingerprint(config)
            return description if content is None else {**description, "content": content}

        config = described(job)
        job_id = digest([config, seed, [parent.id for parent in parents.values()]])[:20]
        node = self.nodes.setdefault(job_id, Node(job_id, job, seed, tuple(parents.values()), config))
        self._added[job, seed] = node
        check_job_count(len(self.nodes))
        return node

    def _fingerprint(self, config: Config) -> str | None:
        if type(config).fingerprint is Config.fingerprint:
            return None
        if config not in self._content:
            try:
                self._content[config] = config.fingerprint(self.site)
            except InputError:
                if not self.tolerant:
                    raise
                self._content[config] = f"missing: {config!r}"
        return self._content[config]

    def caveats(self, config: Config) -> tuple[str, ...]:
        """Those of a config, of its parts and of its ancestors."""
        if config not in self._caveats:
            inner = (*parts(config), *(self._parents.get(config, ()) if isinstance(config, Job) else ()))
            found = [*config.caveats(self.site), *(caveat for part in inner for caveat in self.caveats(part))]
            self._caveats[config] = tuple(dict.fromkeys(found))
        return self._caveats[config]


def check_job_count(count: int) -> None:
    if count > MAX_JOBS:
        raise InputError(
            f"A sweep holds at most {MAX_JOBS:,} jobs, and this has more. Run a part with --only or --seeds."
        )


def with_ancestors(graph: Graph, roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they need, parents first."""
    needed = set(roots)
    for node in reversed(graph.nodes.values()):
        if node in needed:
            needed.update(node.parents)
    return [node for node in graph.nodes.values() if node in needed]


def stored(nodes: list[Node], store: Store) -> dict[str, Result]:
    """The jobs that need not run: stored whole, and made from the parents that are stored now."""
    found = store.results(node.id for node in nodes)
    intact = dict(zip(found, store.files.map(store.intact, list(found.values())), strict=True))
    done: dict[str, Result] = {}
    for node in nodes:
        if intact.get(node.id) and all(parent.id in done for parent in node.parents):
            current = {parent.id: done[parent.id].manifest.digest for parent in node.parents}
            if found[node.id].manifest.parents == current:
                done[node.id] = found[node.id]
    return done


def preflight(jobs: Iterable[Job], site: Site) -> None:
    """Let every config of these jobs check its inputs, parts before the whole."""
    configs = (config for job in jobs for config in (*reversed(list(parts(job))), job))
    for config in dict.fromkeys(configs):
        config.check(site)
