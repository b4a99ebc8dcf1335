import json

import pytest

from ops.bench.__main__ import main


def test_the_patch_and_training_cases_report_a_checked_ratio(capsys):
    pytest.importorskip("art")
    assert main(["patch", "train_std", "--json", "--tiny"]) == 0
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [row["case"] for row in rows] == ["patch", "train_std"]
    assert all(row["ratio"] == row["peer_seconds"] / row["seconds"] for row in rows)
