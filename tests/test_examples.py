"""Every file in examples/ runs, from a folder outside the checkout."""

import runpy
import sys

import numpy as np
import pytest
from PIL import Image

from commands import ROOT, run_job, run_tables
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.graph.loading import load_space
from trainables.export import export
from trainables.jobs import Train
from trainables.models import Classifier

EXAMPLES = ROOT / "examples"
SCRIPT = EXAMPLES / "existing_model.py"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.mark.parametrize("space", sorted(set(EXAMPLES.glob("*.py")) - {SCRIPT}), ids=lambda path: path.stem)
def test_an_example_space_fills_its_table(space, tmp_path):
    for number in range(12):
        folder = tmp_path / "photos" / f"class{number % 2}"
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.default_rng(number).integers(0, 255, (8, 8, 3), np.uint8)).save(
            folder / f"{number}.png"
        )
    cells = run_tables(load_space(str(space)), tmp_path / "runs", profile="smoke")
    assert cells and all(cell["value"] for cell in cells)


def test_the_example_defence_is_under_40_lines():
    assert len((EXAMPLES / "own_defence.py").read_text().splitlines()) < 40


def test_an_exported_model_can_be_attacked(tmp_path, monkeypatch, capsys):
    data, model = Data(name="scenes", size=32, per_class=100), Classifier(arch="test_resnet", weights=None)
    export(run_job(Train(data=data, model=model, recipe=Recipe(lr=0.01, epochs=3)), "runs"), tmp_path / "out")
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "out"])
    runpy.run_path(str(SCRIPT))
    clean, _, attacked = (float(line.split()[-1].rstrip("%")) for line in capsys.readouterr().out.splitlines()[1:])
    assert clean > attacked
