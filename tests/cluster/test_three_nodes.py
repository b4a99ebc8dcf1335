"""One sweep of real trainings on three nodes, with S3 and MLflow on PostgreSQL, while things break."""

import os
import signal
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import services
from chores import notes
from commands import command, rows
from harness.graph.cluster import kill_tree
from harness.results.layout import WEIGHTS
from harness.results.store import Store
from harness.results.tracking import KEY
from sweeps import Sweep, run_sweep, write_space

pytestmark = pytest.mark.cluster

SPACE = """
from chores import hold, note
from harness.data import Data
from harness.engine.recipe import Recipe
from trainables.attacks import PGD
from trainables.jobs import Train
from trainables.methods import PGDTraining
from trainables.models import Classifier
from trainables.tables import accuracy_table

class Watched(PGDTraining):
    unhashed = ("folder",)
    folder: str
    who: str

    def loss(self, training, batch):
        if training.step == 4:
            hold(self.folder, self.who)
        note(self.folder, "update", self.who, step=training.step)
        return super().loss(training, batch)

attack = PGD(eps=8 / 255, step_size=0.02, steps=2, random_start=True)
base = Train(
    data=Data(name="photos", format="imagefolder", path="photos", size=16),
    model=Classifier(arch="resnet18", width=4, weights=None),
    recipe=Recipe(optimizer="adam", lr=0.01, epochs=3, batch_size=8),
)
models = {
    who: base.replace(method=Watched(attack=attack, folder=str(Path(__file__).parent), who=who), replica=number)
    for number, who in enumerate(["worker", "node", "spared"])
}
tables = [accuracy_table("own", models, [attack]), *table(chore(name="typo", tells="RAY_AUTH_TOKEN"))]
"""


def project(folder):
    for label, name in enumerate(["dark", "light"]):
        (folder / "photos" / name).mkdir(parents=True)
        for number in range(20):
            pixels = np.random.default_rng([label, number]).integers(0, 235, (16, 16, 3)) + 20 * label
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / name / f"{number}.png")
    write_space(folder, SPACE)
    return folder


def mlflow_runs():
    from mlflow import MlflowClient

    client = MlflowClient(f"http://127.0.0.1:{services.MLFLOW_PORT}")
    experiment = client.get_experiment_by_name("aerobust")
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    return client, [run for run in runs if run.data.tags[KEY].startswith("job/")]


@pytest.fixture(scope="module")
def storm(nodes, servers, tmp_path_factory):
    folder, storage = project(tmp_path_factory.mktemp("storm")), services.s3_uri("storm")
    with services.Link(services.MLFLOW_PORT) as link:
        tracking = f"http://someone:{services.MLFLOW_PASSWORD}@127.0.0.1:{link.port}"
        arguments = ["--address", nodes.address, "--storage", storage, "--tracking-uri", tracking, "--cpus-per-job", 1]
        with Sweep(folder, *arguments) as sweep:
            held = {who: sweep.holding(who) for who in ("worker", "node", "spared")}
            sweep.until(lambda: len(mlflow_runs()[1]) >= 3)
            link.cut()
            os.kill(held["worker"]["pid"], signal.SIGKILL)
            kill_tree([held["node"]["raylet"]])
            nodes.add(cpus=1)
            (folder / "go-spared").touch()
            sweep.holding("worker", times=2), sweep.holding("node", times=2)
            sweep.until(lambda: link.dropped)
            link.up = True
            (folder / "go").touch()
            counts = sweep.finish(status=1)
        yield SimpleNamespace(
            folder=folder, store=Store(storage), arguments=arguments, held=held, counts=counts, stderr=sweep.stderr
        )


def test_three_nodes_give_the_tables_and_weights_of_one_unbroken_machine(storm, tmp_path):
    assert len({line["raylet"] for line in storm.held.values()}) == 3
    (project(tmp_path) / "go").touch()
    run_sweep(tmp_path, "--only", "own", "--cpus-per-job", 1, "--max-concurrent", 1)
    here, there = (
        rows(command("harness.leaderboard", "--storage", store, "--only", "own", "--format", "csv").stdout)
        for store in (tmp_path / "runs", storm.store.location)
    )
    assert here == there and len(here) == 6 and all(cell["value"] for cell in here)
    local = Store(tmp_path / "runs")
    models = {job: found for job, found in local.results(local.job_ids()).items() if WEIGHTS in found.manifest.files}
    assert len({model.read(WEIGHTS) for model in models.values()}) == 3
    assert all(model.read(WEIGHTS) == storm.store.result(job).read(WEIGHTS) for job, model in models.items())


def test_a_lost_worker_or_node_costs_no_update_and_a_job_s_own_error_is_not_retried(storm):
    assert [storm.counts[name] for name in ("jobs", "ran", "failed")] == [7, 6, 1]
    assert storm.stderr.count("lost its worker") == 2
    for who in storm.held:
        steps = [line["step"] for line in notes(storm.folder, "update", who)]
        assert steps == list(range(len(steps))) and len(steps) > 5
    assert len(notes(storm.folder, "start", "typo")) == 1


def test_a_job_that_gets_no_gpu_sees_none(storm):
    assert notes(storm.folder, "start", "typo")[0]["gpus"] == ""


def test_nodes_fetch_decoded_data_and_never_look_at_the_files(storm, nodes):
    assert sum(len(list(cache.glob("inputs/*/train"))) for cache in nodes.caches) >= 3
    assert not [path for cache in nodes.caches for name in ("files", "decoded") for path in cache.glob(f"{name}/*")]


def test_mlflow_has_one_run_per_job_after_an_outage_and_after_deletion(storm):
    def check():
        client, runs = mlflow_runs()
        assert sorted(run.data.tags["job_id"] for run in runs) == storm.store.job_ids()
        assert Counter(run.info.status for run in runs) == {"FINISHED": 6, "FAILED": 1}
        for run in (run for run in runs if run.data.tags["kind"] == "Train"):
            assert len(client.get_metric_history(run.info.run_id, "loss")) == 3
        return client, [run for run in runs if run.info.status == "FINISHED"]

    client, finished = check()
    for run in finished:
        client.delete_run(run.info.run_id)
    assert run_sweep(storm.folder, *storm.arguments, "--only", "own")[0]["cached"] == 6
    check()


def test_no_secret_is_in_a_log_the_store_or_mlflow(storm, nodes, servers):
    import psycopg2

    why = command("harness.store", "why", "--storage", storm.store.location).stdout
    assert "could not log in with *** to s3://***@bucket/storm" in why
    found = {"why": why.encode(), "stderr": storm.stderr.encode()}
    for folder in (storm.folder, nodes.temp.name, os.environ["AEROBUST_CACHE"], *nodes.caches):
        found |= {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
    bucket = Store(services.s3_uri("")).files
    found |= {path: bucket.read(path) for folder in ("storm", "mlflow") for path in bucket.listing(folder)}
    with psycopg2.connect(servers.replace("+psycopg2", "")) as connection, connection.cursor() as cursor:
        for name in ("experiments", "runs", "params", "tags"):
            cursor.execute(f"SELECT * FROM {name}")
            found[name] = repr(cursor.fetchall()).encode()
    assert any(str(path).endswith("failure.txt") for path in found) and any("raylet.out" in str(path) for path in found)
    spellings = [spelling for secret in services.SECRETS for spelling in (secret, secret.encode().hex())]
    assert [path for path, content in found.items() if any(text.encode() in content for text in spellings)] == []
