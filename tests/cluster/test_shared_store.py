"""Outages, rival sweeps and unfit nodes, on a cluster that keeps running."""

import os

import pytest

import services
from chores import notes
from commands import ROOT, command
from harness.results.layout import StoredTable
from harness.results.store import Store
from sweeps import Sweep, run_sweep, write_space

pytestmark = pytest.mark.cluster

CHAIN = """
first = chore(name="first", kilobytes=300)
second = chore(name="second", inputs=(first,), held=True)
tables = table(chore(name="third", inputs=(second,)))
"""


def totals(store):
    results = store.results(store.job_ids()).values()
    assert all(map(store.intact, results))
    return {result.manifest.job.tags["chore"]: result.json("total.json") for result in results}


def test_an_s3_outage_stops_the_sweep_with_one_message_and_the_same_command_finishes(nodes, servers, tmp_path):
    write_space(tmp_path, CHAIN)
    store = Store(services.s3_uri("outage"))
    with services.Link(services.S3_PORT) as link:
        arguments = ["--address", nodes.address, "--storage", services.s3_uri("outage", link.port)]
        with Sweep(tmp_path, *arguments) as sweep:
            sweep.holding("second")
            link.cut()
            (tmp_path / "go").touch()
            assert sweep.finish(status=1) == {}
        assert sweep.stderr.count("error: Could not ") == 1 and "in the store s3://bucket/outage: " in sweep.stderr
        assert "Traceback" not in sweep.stderr and services.S3_SECRET not in sweep.stderr
        assert totals(store) == {"first": 1}
        link.up = True
        assert run_sweep(tmp_path, *arguments)[0]["ran"] == 2
    assert totals(store) == {"first": 1, "second": 2, "third": 3}


def test_s3_keys_can_come_from_the_environment_and_wrong_ones_give_a_message(servers):
    table = StoredTable(name="seen", title="", profile="paper", rows=[], columns=[], cells=[])
    Store(services.s3_uri("keys")).write_table(table)
    settings = {**services.S3_SETTINGS, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{services.S3_PORT}"}
    right, wrong = (
        command("harness.store", "--storage", "s3://bucket/keys?region=us-east-1", **settings | change)
        for change in ({}, {"AWS_SECRET_ACCESS_KEY": "mistyped"})
    )
    assert "seen" in right.stdout, right.stderr
    assert wrong.returncode == 1 and wrong.stderr.startswith(
        "error: Could not list tables in the store s3://bucket/keys"
    )


def test_a_node_keeps_large_remote_files_and_checks_its_copy(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("AEROBUST_CACHE", str(tmp_path / "cache"))
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "weights").write_bytes(content := os.urandom(2**19))
    store = Store(services.s3_uri("kept"))
    path, sha256 = "jobs/a/b/weights", store.upload("a", "b", tmp_path / "job")["weights"].sha256
    assert store.files.read_checked(path, sha256) == content
    (tmp_path / "cache" / "stored" / sha256).write_bytes(b"rot")
    assert store.files.read_checked(path, sha256) == content
    store.files.delete(path)
    assert store.files.read_checked(path, sha256) == content and not store.files.matches(path, sha256)


def test_two_sweeps_at_once_leave_a_whole_store(nodes, servers, tmp_path):
    write_space(
        tmp_path,
        'root = chore(name="root", company=2)\n'
        'tables = table(*(chore(name=f"leaf{n}", inputs=(root,)) for n in range(12)))',
    )
    arguments = ["--address", nodes.address, "--storage", services.s3_uri("rivals")]
    with Sweep(tmp_path, *arguments) as one, Sweep(tmp_path, *arguments) as other:
        assert one.finish()["failed"] == other.finish()["failed"] == 0
    assert len(notes(tmp_path, "end", "root")) == 2
    assert totals(Store(services.s3_uri("rivals"))) == {"root": 1} | {f"leaf{n}": 2 for n in range(12)}
    assert run_sweep(tmp_path, *arguments, "--dry-run")[0]["cached"] == 13


def test_a_node_with_other_versions_stops_the_sweep_before_any_job(nodes, tmp_path):
    write_space(tmp_path, 'tables = table(chore(name="only"))')
    (installed := tmp_path / "libraries" / "timm-0.1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: timm\nVersion: 0.1\n")
    _, stderr = run_sweep(tmp_path, "--address", nodes.address, status=1, PYTHONPATH=f"{ROOT}:{installed.parent}")
    assert "where the driver has 0.1" in stderr and not notes(tmp_path, "start")


def test_a_wrong_token_is_refused(nodes, tmp_path):
    write_space(tmp_path, CHAIN)
    _, stderr = run_sweep(tmp_path, "--address", nodes.address, status=2, RAY_AUTH_TOKEN="another-token")
    assert "Could not join the Ray cluster" in stderr and "token" in stderr and "Traceback" not in stderr
