import os
import shutil
import subprocess
import sys

import pytest

from harness import leaderboard
from harness.errors import InputError
from harness.results.mirror_runs import Runs
from harness.results.scoring import score_tables
from harness.results.store import Store
from harness.results.tracking import Address, Tracking
from tests.support.stored import cell, picture, put, scoring, table

NAMES = ["aider_table2", "aider_table4", "quick_pgd"]


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    store = Store("runs")
    put(store, "a", scoring(clean=90), {"figures/cam.png": picture((33, 44))})
    for name in NAMES:
        store.write_table(table([cell("a", method="STD"), cell("b", method="PGD")], name))
    return store


@pytest.fixture
def shown(capsys):
    def run(*arguments):
        assert leaderboard.main(arguments) == 0
        return capsys.readouterr().out

    return run


def test_only_can_be_repeated(store, shown):
    lines = shown("--only", "quick*", "--only", "*2", "--format", "csv").splitlines()
    assert [line.partition(",")[0] for line in lines[1::2]] == ["aider_table2", "quick_pgd"]


def test_a_damaged_layout_hides_only_its_table(store, shown):
    store.files.write("tables/quick_pgd.json", b"{")
    assert "aider_table4" in shown()
    with pytest.raises(InputError, match="quick_pgd is damaged"):
        shown("--only", "quick_pgd")


def test_bad_input_exits_2(store):
    for arguments, message in (
        (["--only", "quik_pgd"], "Did you mean 'quick_pgd'"),
        (["--storage", "no"], "no tables"),
    ):
        command = [sys.executable, "-m", "harness.leaderboard", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (2, "")
        assert message in done.stderr


def test_showing_tables_imports_nothing_heavy(store):
    script = "import sys; from harness.leaderboard import main; main([]); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "pyarrow" in modules
    assert not modules & {"torch", "mlflow", "ray", "matplotlib", "pandas"}


def test_mlflow_alone_gives_the_same_tables_while_a_sweep_runs(store, shown, tmp_path):
    uri = f"sqlite:///{tmp_path}/shared.db"
    with pytest.raises(InputError, match="no tables in MLflow"):
        shown("--tracking-uri", uri)
    assert not (tmp_path / "shared.db").exists()
    runs = Runs(store, Tracking(Address.of(store, uri)))
    runs.sync(["a", "b"], {})
    runs.tables([each.model_dump_json() for each in score_tables(store, [store.table(name) for name in NAMES])])
    assert runs.flush() is None
    forms = ("text", "csv", "html")
    expected = [shown("--format", form) for form in forms]
    shutil.rmtree(store.location)
    os.environ["AEROBUST_CACHE"] = str(tmp_path / "colleague")
    assert [shown("--tracking-uri", uri, "--format", form) for form in forms] == expected
    os.environ["MLFLOW_TRACKING_URI"] = uri
    assert shown() == expected[0]
