import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from harness.errors import InputError
from harness.results import mirror as mirror_module
from harness.results.layout import CURVES, Failure, Plot
from harness.results.mirror import Mirror
from harness.results.mirror_runs import Runs
from harness.results.report import write_report
from harness.results.scoring import score_tables
from harness.results.store import Store
from harness.results.tracking import KEY, Address, Tracking
from tests.support.stored import cell, info, picture, put, scoring, table

TRAIN, EVALUATE = info("train", method="PGD"), info("evaluate", parents=["train"], method="PGD")
LOSSES = [{"step": 0, "loss": 2.0}, {"step": 1, "loss": 1.0}]
TABLE = table([cell("evaluate", method="PGD")], plots=[Plot(kind="confusion")])
EVERYTHING = {"job/train": 1, "job/evaluate": 1}


@pytest.fixture(autouse=True)
def _restore_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "my runs %41?")
    put(store, TRAIN, files={CURVES: LOSSES, "figures/cam.png": picture()}, summary={"params": 11.0})
    put(store, EVALUATE, scoring(clean=90, a=40, b=20), attacks={"a": "PGD eps=4/255", "b": "PGD eps=8/255"})
    return store


def reconciler(store):
    runs = Runs(store, Tracking(Address.of(store, None)))
    runs.sync(["evaluate", "train"], {})
    return runs


def client(store):
    return Tracking(Address.of(store, None)).client


def active(mlflow: MlflowClient):
    return mlflow.search_runs([mlflow.get_experiment_by_name("aerobust").experiment_id])


def by_key(store):
    return {run.data.tags[KEY]: run for run in active(client(store))}


def counts(store):
    return Counter(run.data.tags[KEY] for run in active(client(store)))


def losses(store):
    history = client(store).get_metric_history(by_key(store)["job/train"].info.run_id, "loss")
    return sorted((metric.step, metric.value) for metric in history)


def test_a_sweep_is_mirrored_and_a_rerun_changes_nothing(store):
    def sweep():
        mirror = Mirror(store, None)
        mirror.sync(
            ["train", "evaluate", "never ran"], {"evaluate": {"attack": "PGD", "method": "Ours", "eps (1/255)": "4, 8"}}
        )
        mirror.tables(score_tables(store, [TABLE]))
        assert mirror.close() is None
        assert mirror.close() is None
        assert mirror.ui_url().startswith("http://127.0.0.1:5000/#/experiments/1/runs?")

    sweep()
    mlflow, runs = client(store), by_key(store)
    train, evaluate, summary = runs["job/train"], runs["job/evaluate"], runs["table/study"]
    assert {run.info.status for run in runs.values()} == {"FINISHED"}
    assert train.data.params == {"lr": "0.001", "attack.eps": str(8 / 255)}
    assert train.data.metrics == {"loss": 1, "params": 11, "seconds": 2}
    assert (evaluate.data.metrics["clean_acc"], evaluate.data.metrics["asr/PGD eps 8/255"]) == (90, 80)
    assert evaluate.data.tags["parent_runs"] == train.info.run_id
    (found,) = mlflow.search_runs([train.info.experiment_id], "tags.method = 'PGD' and tags.attack = 'PGD'")
    assert (found.info.run_id, found.data.tags["table_method"]) == (evaluate.info.run_id, "Ours")
    assert [file.path for file in mlflow.list_artifacts(train.info.run_id, "figures")] == ["figures/cam.png"]
    assert "figures/confusion.png" in [file.path for file in mlflow.list_artifacts(summary.info.run_id, "figures")]
    assert {"study.md", "study.csv"} < {file.path for file in mlflow.list_artifacts(summary.info.run_id)}

    assert f'"evaluate":"{evaluate.info.run_id}"' in Path(write_report(store, score_tables(store, [TABLE]))).read_text()
    assert [file.path for file in mlflow.list_artifacts(runs["report"].info.run_id)] == ["report.html"]

    before = (store.files.local / "mlflow.db").read_bytes()
    sweep()
    assert (store.files.local / "mlflow.db").read_bytes() == before


def test_a_rerun_does_not_need_mlflow_itself(store):
    assert reconciler(store).close() is None
    again = reconciler(store)
    assert again.close() is None
    assert "client" not in vars(again.tracking)


def test_curves_arrive_live_and_retries_share_the_run(store):
    store.retract("train")
    runs = reconciler(store)
    runs.started(TRAIN.model_dump_json())
    runs.curve("train", 0, {"loss": 2.0})
    assert runs.flush() is None
    assert (by_key(store)["job/train"].info.status, losses(store)) == ("RUNNING", [(0, 2.0)])

    store.write_failure(Failure(job=TRAIN, time=1.7e9, message="out of memory", traceback="Traceback"))
    runs.ended("train")
    assert runs.close() is None
    failed = by_key(store)["job/train"]
    assert failed.info.status == "FAILED"
    assert "out of memory" in failed.data.tags["mlflow.note.content"]

    runs = reconciler(store)
    runs.started(TRAIN.model_dump_json())
    runs.curve("train", 0, {"loss": 2.0})
    assert runs.flush() is None
    put(store, TRAIN, files={CURVES: LOSSES})
    runs.ended("train")
    assert runs.close() is None
    finished = by_key(store)["job/train"]
    assert (finished.info.run_id, finished.info.status) == (failed.info.run_id, "FINISHED")
    assert not finished.data.tags["mlflow.note.content"]
    assert (counts(store), losses(store)) == (EVERYTHING, [(0, 2.0), (1, 1.0)])


def test_a_redone_job_and_its_table_are_updated_in_place(store):
    for accuracy in (90, 70):
        put(store, EVALUATE, scoring(clean=accuracy))
        runs = reconciler(store)
        runs.tables([each.model_dump_json() for each in score_tables(store, [TABLE])])
        assert runs.close() is None
        assert by_key(store)["job/evaluate"].data.metrics["clean_acc"] == accuracy
        assert f"{accuracy}.00" in by_key(store)["table/study"].data.tags["mlflow.note.content"]
    assert set(counts(store).values()) == {1}


@pytest.mark.parametrize("during", [True, False])
@pytest.mark.parametrize("lost", ["run", "experiment", "database", "artifacts"])
def test_what_is_deleted_comes_back(store, lost, during):
    runs = reconciler(store)
    assert runs.flush() is None
    train = by_key(store)["job/train"].info
    if lost == "database":
        (store.files.local / "mlflow.db").unlink()
    elif lost == "artifacts":
        shutil.rmtree(store.files.local / "mlflow-artifacts")
    elif lost == "run":
        client(store).delete_run(train.run_id)
    else:
        client(store).delete_experiment(train.experiment_id)
    assert (runs if during else reconciler(store)).close() is None
    assert (counts(store), losses(store)) == (EVERYTHING, [(0, 2.0), (1, 1.0)])
    assert by_key(store)["job/evaluate"].data.tags["parent_runs"] == by_key(store)["job/train"].info.run_id
    assert client(store).list_artifacts(by_key(store)["job/train"].info.run_id, "figures")


def test_a_store_that_moved_takes_its_artifacts_along(store, tmp_path):
    assert reconciler(store).close() is None
    moved = Store(store.files.local.rename(tmp_path / "elsewhere"))
    runs = reconciler(moved)
    runs.tables([each.model_dump_json() for each in score_tables(moved, [TABLE])])
    assert runs.close() is None
    assert all(client(moved).list_artifacts(by_key(moved)[key].info.run_id) for key in ("job/train", "report"))
    assert not store.files.local.exists()


def test_two_sweeps_at_once_leave_one_run_per_job(store):
    first, second = reconciler(store), reconciler(store)
    second.tracking.create()
    second._list()
    assert first.flush() is None and second.flush() is None
    assert set(counts(store).values()) == {2}
    assert first.close() is None and second.close() is None
    assert counts(store) == EVERYTHING


@pytest.mark.parametrize("call", ["create_run", "log_artifacts", "log_batch", "set_terminated"])
def test_an_answer_that_is_lost_duplicates_nothing(store, monkeypatch, call):
    real = getattr(MlflowClient, call)

    def unanswered(*arguments, **keywords):
        real(*arguments, **keywords)
        raise ConnectionError("reset by peer")

    runs = reconciler(store)
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, call, unanswered)
        assert isinstance(runs.flush(), ConnectionError)
    assert runs.close() is None
    assert (counts(store), losses(store)) == (EVERYTHING, [(0, 2.0), (1, 1.0)])
    assert all(run.info.status == "FINISHED" and run.data.params for run in by_key(store).values())


@pytest.mark.parametrize("hangs", [False, True])
def test_a_dead_server_gives_a_warning_without_its_password(store, monkeypatch, hangs):
    monkeypatch.setattr(mirror_module, "PATIENCE", 2.0 if hangs else 30.0)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if hangs:
            server.listen()
        place = f"127.0.0.1:{server.getsockname()[1]}"
        mirror = Mirror(store, f"http://me:s3cr%40t@{place}")
        mirror.sync(["train"], {})
        warning = mirror.close()
    assert f"http://{place} is not up to date" in warning
    assert ("no answer" if hangs else "refused") in warning
    assert "\n" not in warning and "s3cr" not in warning
    assert mirror.ui_command() == f"http://{place}"


def test_the_process_ends_with_its_driver(store):
    script = (
        "import sys; from harness.results.mirror import Mirror, Store;"
        "print(Mirror(Store(sys.argv[1]), None)._process.pid, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", script, store.location], stdin=-1, stdout=-1) as driver:
        child = psutil.Process(int(driver.stdout.readline()))
        driver.send_signal(signal.SIGKILL)
    with pytest.raises(psutil.NoSuchProcess):
        for _ in range(600):
            if child.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(child.pid)
            time.sleep(0.05)

    mirror = Mirror(store, None)
    mirror.abort()
    assert not psutil.pid_exists(mirror._process.pid)


def test_addresses(store, tmp_path, monkeypatch):
    words = shlex.split(Address.of(store, None).ui_command())
    assert {"MLFLOW_DISABLE_TELEMETRY=true", "PATH="} < set(words)
    assert words[words.index("--host") + 1] == "127.0.0.1"
    assert Address(words[words.index("--backend-store-uri") + 1]).database == store.files.local / "mlflow.db"
    assert "s3cret" not in Address.of(store, "postgresql://me:s3cret@127.0.0.1/mlflow").ui_command()
    assert Address("http://token@127.0.0.1:5000/mlflow?key=1").shown == "http://127.0.0.1:5000/mlflow"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mine.db")
    assert Address.of(store, None) == Address(f"sqlite:///{tmp_path}/mine.db", f"{tmp_path}/mine-artifacts")
    for uri in ("mlruns", "file:///tmp/mlruns", "localhost:5000"):
        with pytest.raises(InputError, match="must be a server"):
            Address.of(store, uri)
