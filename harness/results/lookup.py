"""Finding a stored model by what people know it as."""

from collections.abc import Iterable

from harness.data import Data
from harness.errors import InputError, unknown
from harness.graph.job import Job
from harness.results.layout import TRAINED_ON, WEIGHTS
from harness.results.store import Result, Store
from harness.site import Site


def is_job_name(name: str, store: Store) -> bool:
    """Whether this looks like a job's id, or like TABLE/METHOD for a stored table."""
    by_id = len(name) >= 6 and set(name) <= set("0123456789abcdef")
    return by_id or ("/" in name and name.partition("/")[0] in store.table_names())


def find_model(name: str, store: Store) -> Result:
    """The model that a job id, its first characters, or TABLE/METHOD names. Of several seeds it is the first."""
    jobs = _in_table(name, store) if "/" in name else [job for job in store.job_ids() if job.startswith(name)]
    models = {model.manifest.job.id: model for job in jobs for model in _models(store.result(job), store)}
    if len(models) == 1:
        return next(iter(models.values()))
    if not models:
        if any(map(store.result, jobs)):
            raise InputError(
                f"{name} has no weights in {store.shown}. A model that was trained elsewhere stays in its own file: "
                "give its architecture and --weights."
            )
        raise InputError(f"No finished model in {store.shown} is called {name}. Give a job's id, or TABLE/METHOD.")
    listed = "\n".join(f"  {job}  {model.manifest.job.name}" for job, model in list(models.items())[:20])
    raise InputError(f"{name} matches {len(models)} models. Give one of their ids:\n{listed}")


def _in_table(path: str, store: Store) -> list[str]:
    name, _, method = path.partition("/")
    if name not in store.table_names() or (table := store.table(name)) is None:
        raise unknown(f"table in {store.shown}:", name, store.table_names())
    jobs = [score.jobs[0] for cell in table.cells if cell.labels.get("method") == method for score in cell.scores]
    if not jobs:
        raise unknown("method", method, (cell.labels.get("method", "") for cell in table.cells))
    return list(dict.fromkeys(jobs))


def _models(result: Result | None, store: Store) -> list[Result]:
    """A job that holds weights, or the model that an evaluation scored."""
    if result is None or WEIGHTS in result.manifest.files:
        return [result] if result else []
    scored = result.manifest.job.config.get("model")
    return _models(store.result(scored), store) if isinstance(scored, str) else []


class StoredModel(Job):
    """The part of a job that stands for a model from an earlier sweep."""

    unhashed = ("storage",)

    storage: str
    job: str
    """Its id, or TABLE/METHOD."""
    data: Data
    """What it is scored on."""

    def result(self) -> Result:
        return find_model(self.job, Store(self.storage))

    def tags(self) -> dict[str, str]:
        return {**self.result().manifest.job.tags, "dataset": self.data.name}

    def trained_on(self, context: object) -> Iterable[str]:
        return self.result().table(TRAINED_ON)["digest"].to_pylist()

    def fingerprint(self, site: Site) -> str:
        return self.result().manifest.digest
