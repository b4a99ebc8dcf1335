import json

import pytest

from harness.errors import InputError
from ops.bench.__main__ import main
from trainables import PGD

CASES = ["pgd", "grid_undefended", "grid_robust", "train_pgd", "apgd"]
pytest.importorskip("torchattacks")
pytest.importorskip("pyautoattack")


def test_each_case_reports_a_checked_ratio(capsys):
    assert main([*CASES, "--json", "--tiny"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["case"] for row in rows] == CASES
    for row in rows:
        assert row["device"] and row["peer"] and row["ratio"] == row["peer_seconds"] / row["seconds"]
        assert ("expert_ratio" in row) == (row["case"] == "pgd")


def test_a_result_that_breaks_the_rules_gets_no_ratio(monkeypatch, capsys):
    monkeypatch.setattr(PGD, "perturb", lambda self, network, images, labels, steps=None: 1 - images)
    assert main(["pgd", "--tiny"]) == 1
    assert "WORSE RESULT" in capsys.readouterr().out


def test_an_unknown_case_names_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'grid_robust'"):
        main(["grid-robust"])
