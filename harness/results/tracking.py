"""Where MLflow is, and what it holds. MLflow itself takes seconds to import, so that is put off until it is needed."""

import hashlib
import os
import re
import shlex
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from harness.errors import InputError
from harness.redact import redacted
from harness.results.store import Store
from harness.site import cache_dir

if TYPE_CHECKING:
    from mlflow import MlflowClient

KEY = "aerobust.key"
"""The tag that says what a run mirrors: `job/<id>`, `table/<name>` or `report`."""
STATE = "aerobust.state"
"""The tag that says which version of it. The run is complete once it has this and has ended."""

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
"""Keeps MLflow from contacting its makers."""
SQLITE = "sqlite:///"
LOCAL_UI = "http://127.0.0.1:5000"
PAGE = 200


@dataclass
class Run:
    id: str
    status: str
    tags: dict[str, str]


@dataclass(frozen=True)
class Address:
    """An MLflow backend."""

    uri: str
    artifacts: str | None = None
    """A local folder, or None where a server decides."""

    @classmethod
    def of(cls, store: Store, uri: str | None) -> "Address":
        """The backend asked for, else `MLFLOW_TRACKING_URI`, else SQLite in or for the store."""
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
        home = store.files.local or cache_dir("mlflow") / hashlib.sha256(store.location.encode()).hexdigest()[:12]
        if not uri or uri.startswith(SQLITE):
            path = Path(unquote(uri.removeprefix(SQLITE))).expanduser().absolute() if uri else home / "mlflow.db"
            escaped = str(path).replace("%", "%25").replace("?", "%3F")
            return cls(SQLITE + escaped, str(path.with_name(f"{path.stem}-artifacts")))
        scheme = uri.partition("://")[0].partition("+")[0].lower()
        if scheme in ("file", "sqlite") or ("://" not in uri and uri != "databricks"):
            raise InputError(
                f"The tracking URI must be a server (http://host:5000) or a database (sqlite:///mlflow.db), "
                f"but it is {cls(uri).shown!r}. Leave it out to keep MLflow's data in the storage folder."
            )
        return cls(uri, str(home / "mlflow-artifacts") if scheme in ("postgresql", "mysql", "mssql") else None)

    @property
    def database(self) -> Path | None:
        return Path(unquote(self.uri.removeprefix(SQLITE))) if self.uri.startswith(SQLITE) else None

    @property
    def shown(self) -> str:
        """The URI without the parts that may hold a secret."""
        return self.uri if self.database else re.sub(r"^([\w+]+://)?.*@", r"\1", self.uri).partition("?")[0]

    @property
    def ui(self) -> str:
        """Where a browser finds it, once `ui_command` runs."""
        return LOCAL_UI if self.artifacts else self.shown.rstrip("/")

    def ui_command(self) -> str:
        if not self.artifacts:
            return self.shown
        # With `docker` on its PATH, the server calls the Docker daemon as it starts.
        settings = [f"{name}={value}" for name, value in {**OFFLINE, "PATH": ""}.items()]
        uri = shlex.quote(self.uri) if self.shown == self.uri else '"$MLFLOW_TRACKING_URI"'
        return (
            f"{' '.join(settings)} MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false {shlex.quote(sys.executable)} "
            f"-m mlflow server --backend-store-uri {uri} --host 127.0.0.1 --port 5000 --workers 1"
        )

    def explain(self, error: BaseException) -> str:
        """One line on the root cause of an error, with no secret in it."""
        seen = [error]
        while (cause := seen[-1].__cause__ or seen[-1].__context__) and cause not in seen:
            seen.append(cause)
        text = f"{type(seen[-1]).__name__}: {seen[-1]}".replace(self.uri, self.shown)
        return " ".join(redacted(text, self.uri).split())[:200]


class Tracking:
    """This product's experiment in one backend."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "aerobust"
        self.experiment: str | None = None
        """Its id, if `runs` found it."""

    @cached_property
    def client(self) -> "MlflowClient":
        os.environ.update(OFFLINE)
        # By default a dead server costs minutes of retries per call.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        from mlflow import MlflowClient

        if self.address.artifacts:
            from mlflow.store.db import utils

            utils.MAX_RETRY_COUNT = 1
        return MlflowClient(self.address.uri)

    def runs(self, tables_only: bool = False) -> dict[str, list[Run]]:
        """The active runs by their key. Where a key has several, all callers agree on which comes first."""
        self.experiment = None
        database = self.address.database
        found = self._read_runs(database) if database else self._search_runs("tags.kind = 'table'" * tables_only)
        by_key: dict[str, list[Run]] = {}
        for run in sorted(found, key=lambda run: run.id):
            if KEY in run.tags:
                by_key.setdefault(run.tags[KEY], []).append(run)
        return by_key

    def _read_runs(self, database: Path) -> list[Run]:
        """Straight from SQLite, so that a sweep with nothing new to log never imports MLflow."""
        if "client" in vars(self):  # Its pooled connections may be to a file that has since been deleted.
            self.client._tracking_client.store.engine.dispose()
        if not _exists(database):
            return []
        runs: dict[str, Run] = {}
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True, timeout=10)) as connection:
            for (experiment,) in connection.execute(
                "SELECT experiment_id FROM experiments WHERE name = ? AND lifecycle_stage = 'active'", [self.name]
            ):
                self.experiment = str(experiment)
            for run, status, key, value in connection.execute(
                "SELECT run_uuid, status, key, value FROM runs JOIN tags USING (run_uuid) "
                "WHERE experiment_id = ? AND lifecycle_stage = 'active'",
                [self.experiment],
            ):
                runs.setdefault(run, Run(run, status, {})).tags[key] = value
        return list(runs.values())

    def _search_runs(self, condition: str) -> list[Run]:
        experiment = self.client.get_experiment_by_name(self.name)
        if experiment is None or experiment.lifecycle_stage != "active":
            return []
        self.experiment, token = experiment.experiment_id, None
        runs: dict[str, Run] = {}
        while True:
            page = self.client.search_runs([experiment.experiment_id], condition, max_results=PAGE, page_token=token)
            runs |= {run.info.run_id: Run(run.info.run_id, run.info.status, dict(run.data.tags)) for run in page}
            if not (token := page.token):
                return list(runs.values())

    def follow_artifacts(self) -> None:
        """SQLite holds absolute paths. Mend them if its folder has moved, and forget artifacts that are gone."""
        database, folder = self.address.database, Path(self.address.artifacts or "")
        if not database or not _exists(database):
            return
        with closing(sqlite3.connect(database, timeout=10)) as connection, connection:
            query = "SELECT experiment_id, artifact_location FROM experiments WHERE name = ?"
            experiment, old = connection.execute(query, [self.name]).fetchone() or (None, "")
            if not unquote(old).endswith(f"/{folder.name}") or not old.startswith("file:"):
                return
            values = {"id": experiment, "old": old, "new": folder.as_uri(), "state": STATE}
            if unquote(old) != unquote(folder.as_uri()):
                connection.execute("UPDATE experiments SET artifact_location = :new WHERE experiment_id = :id", values)
                connection.execute(
                    "UPDATE runs SET artifact_uri = replace(artifact_uri, :old, :new) WHERE experiment_id = :id", values
                )
            if not folder.exists():
                runs = "SELECT run_uuid FROM runs WHERE experiment_id = :id"
                connection.execute(f"DELETE FROM tags WHERE key = :state AND run_uuid IN ({runs})", values)
        folder.mkdir(exist_ok=True)

    def create(self) -> None:
        """Make the database and the experiment, or bring the experiment back if it was deleted."""
        if self.address.database and not _exists(self.address.database):
            _create_database(self.address.database)
        experiment = self.client.get_experiment_by_name(self.name)
        if experiment is None:
            artifacts = Path(self.address.artifacts).as_uri() if self.address.artifacts else None
            self.client.create_experiment(self.name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
        elif experiment.lifecycle_stage != "active":
            self.client.restore_experiment(experiment.experiment_id)


def _exists(database: Path) -> bool:
    return database.is_file() and database.stat().st_size > 0


def _create_database(database: Path) -> None:
    """Copy in an empty database. Migrating one takes seconds, and an interruption would leave it unusable."""
    os.environ.update(OFFLINE)
    import mlflow
    from filelock import FileLock

    template = cache_dir("mlflow") / f"empty-{mlflow.__version__}.db"
    with FileLock(f"{template}.lock"):
        if not template.exists():
            with tempfile.TemporaryDirectory(dir=template.parent) as folder:
                fresh = Path(folder, "mlflow.db")
                from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

                SqlAlchemyStore(f"{SQLITE}{fresh}", str(template.parent / "default-artifacts"))
                fresh.replace(template)
        if not _exists(database):
            database.parent.mkdir(parents=True, exist_ok=True)
            partial = database.with_name(f".{database.name}.{os.getpid()}.partial")
            shutil.copyfile(template, partial)
            partial.replace(database)
