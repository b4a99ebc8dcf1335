"""`python -m harness.store`, and the store's behaviour when files rot or cannot be written."""

import os
import sys

import pytest

from harness import store as store_command
from harness.errors import InputError, StoreError
from harness.graph.driver import record
from harness.graph.execute import failure_of, run_here
from harness.graph.graph import stored
from harness.graph.plan import make_plan
from harness.results.presence import present
from harness.results.store import DamagedError, Store
from harness.site import Site
from toy_jobs import Add, totals


@pytest.fixture
def used(tmp_path):
    """A finished grandparent, a failed parent with a checkpoint, a child that never ran, and a job of an old table."""
    store, site = Store(tmp_path), Site()
    old = make_plan([totals("sums", {"old": Add(amount=9)})], site)
    plan = make_plan([totals("sums", {"new": Add(amount=3, inputs=(Add(amount=2, inputs=(Add(amount=1),)),))})], site)
    record(plan.tables, plan.nodes, store)
    run_here([*old.nodes, plan.nodes[0]], store, site, 1)
    store.write_failure(failure_of(plan.nodes[1].info, ValueError("no sums today")))
    for path in (f"jobs/{plan.nodes[1].id}/checkpoint", f"jobs/{plan.nodes[0].id}/lost/weights", "inputs/a/b"):
        store.files.write(path, bytes(2000))
    return store, plan.nodes, old.nodes[0]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["store", *arguments, "--storage", str(tmp_path)])
        assert store_command.main() == 0
        return capsys.readouterr().out

    return command


def test_it_shows_what_is_held_and_why_a_job_failed(used, run):
    _, (first, failed, last), _ = used
    assert run().splitlines()[1].split()[:5] == ["sums", "3", "1", "1", "1"]
    assert sorted(line.split()[1] for line in run("jobs").splitlines()[1:]) == ["done", "done", "failed"]
    assert failed.id in run("why") and run("why", failed.id[:6]).count("ValueError: no sums today") == 2
    assert "is done" in run("why", first.id) and "has yet to run" in run("why", last.id)
    with pytest.raises(InputError, match="found 0"):
        run("why", "nothing")


def test_cleaning_lists_first_and_spares_what_an_unfinished_table_needs(used, run):
    store, nodes, old = used
    before = set(store.files.listing("jobs"))
    listing = run("clean", "--unused")
    assert all(part in listing for part in (f"jobs/{old.id}", "/lost", "inputs/a", "Nothing was deleted"))
    assert set(store.files.listing("jobs")) == before
    assert "Freed 4.0 kB" in run("clean", "--yes") and store.result(old.id)
    run("clean", "--unused", "--yes")
    assert set(store.files.listing("jobs")) == {path for path in before if old.id not in path and "/lost/" not in path}
    assert list(stored(nodes, store)) == [nodes[0].id] and run("clean") == "Nothing can go.\n"


def test_cleaning_refuses_while_a_sweep_runs_or_a_table_is_unreadable(used, run, tmp_path):
    with present(used[0]) as mark:
        with pytest.raises(InputError, match=f"process {os.getpid()}"):
            run("clean", "--yes")
        os.utime(tmp_path / mark, (0, 0))
        assert "Nothing was deleted" in run("clean")
    (tmp_path / "tables" / "sums.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        run("clean", "--unused", "--yes")


def test_rot_that_only_reading_can_find_makes_the_job_run_again(used, tmp_path):
    store, nodes, _ = used
    result = store.result(nodes[0].id)
    (tmp_path / result.path("total.json")).write_text("7.0")
    os.utime(tmp_path / result.path("total.json"), (0, 0))
    assert stored(nodes, store)
    with pytest.raises(DamagedError):
        result.json("total.json")
    assert not stored(nodes, store)
    run_here(nodes[:1], store, Site(), 1)
    with pytest.raises(DamagedError):  # A reader of the old attempt must not take the new one down.
        result.json("total.json")
    assert stored(nodes, store)


def test_a_write_that_fails_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    files = Store(tmp_path).files
    files.write("a", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreError, match="No space left"):
        files.write("a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
