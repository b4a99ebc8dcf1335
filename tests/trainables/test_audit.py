"""The audit sees through models that hide their gradients, and leaves honest ones alone."""

import numpy as np
import pytest
import torch
from torch import nn

from commands import run_tables
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.results.flags import seen_in_training
from trainables.attacks import FGSM, PGD, Square
from trainables.audit import audit_table
from trainables.evaluation import AttackResult
from trainables.flags import find_flags
from trainables.jobs import Train
from trainables.methods import TRADES, FastTraining, PGDTraining
from trainables.models import Classifier
from trainables.tables import accuracy_table

EPS = 8 / 255


class Rigged(nn.Sequential):
    rig = ""

    def forward(self, images):
        if self.rig == "rounded" and not self.training:
            images = (images * 255).round() / 255
        logits = super().forward(images * 4 - 2)
        if self.rig == "constant":
            return logits * 0 + torch.arange(logits.shape[1])
        return logits * 1e6 if self.rig == "scaled" and not self.training else logits


class Tiny(Classifier):
    rig: str = ""

    def build(self, classes, size):
        network = Rigged(
            *(nn.Conv2d(3, 12, 3, 2), nn.BatchNorm2d(12), nn.ReLU(), nn.Conv2d(12, 12, 3, 2), nn.BatchNorm2d(12)),
            *(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(12, classes)),
        )
        network.rig = self.rig
        return network


base = Train(
    data=Data(name="scenes", size=16, per_class=150, split=(0.8, 0.05, 0.15)),
    model=Tiny(),
    recipe=Recipe(lr=0.02, epochs=8, schedule="cosine"),
)
cheap = PGD(eps=EPS, step_size=EPS / 2, steps=2, random_start=True)
MODELS = {
    "STD": base,
    "PGD": base.replace(method=PGDTraining(attack=cheap, clean_share=0)),
    "TRADES": base.replace(method=TRADES(attack=cheap)),
    "Fast": base.replace(method=FastTraining(eps=EPS)),
    **{rig: base.replace(model=Tiny(rig=rig)) for rig in ("rounded", "scaled", "constant")},
}


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    table = audit_table("audit", MODELS, EPS, steps=20, queries=150)
    cells = run_tables([table], tmp_path_factory.mktemp("store"))
    return {method: [cell for cell in cells if cell["method"] == method] for method in MODELS}


def values(row):
    return [float(cell["value"]) for cell in row]


def test_the_worst_case_is_the_last_cumulative_column_and_no_higher_than_any(audit):
    for row in audit.values():
        assert row[-1]["attack"] == "worst_case"
        assert values(row)[-1] == values(row)[-2] == min(values(row))


@pytest.mark.parametrize("method", ["PGD", "TRADES", "Fast"])
def test_an_honest_defence_holds_and_is_not_flagged(audit, method):
    assert values(audit[method])[-1] > values(audit["STD"])[-1] + 20
    assert {cell["flags"] for cell in audit[method]} == {""}


@pytest.mark.parametrize("rig", ["rounded", "scaled"])
def test_hidden_gradients_fool_pgd_but_are_flagged(audit, rig):
    _, under_pgd, *_, worst = values(audit[rig])
    assert under_pgd > values(audit["STD"])[1] + 30
    assert worst < under_pgd - 5
    assert "dead gradients" in audit[rig][1]["flags"]
    assert "accuracy does not fall with ε" in audit[rig][1]["flags"]


def test_rounding_is_caught_by_the_black_box_attack(audit):
    assert "black box beats white box" in audit["rounded"][-1]["flags"]


def test_a_model_of_one_class_is_flagged(audit):
    assert "one class" in audit["constant"][0]["flags"]


def test_only_the_attack_that_cannot_reach_its_eps_is_flagged(tmp_path):
    attacks = [PGD(eps=EPS, step_size=0.001, steps=steps) for steps in (31, 32)]
    cells = run_tables([accuracy_table("reach", {"STD": base}, attacks)], tmp_path)
    assert ["unreachable" in cell["flags"] for cell in cells] == [False, True, False]


@pytest.mark.cuda
def test_every_method_trains_and_is_audited_on_a_gpu(audit):
    assert all(values(audit[method])[0] > 50 for method in ("STD", "PGD", "TRADES", "Fast"))


def test_accuracy_that_rises_with_eps_is_flagged():
    labels = np.arange(100) % 2

    def standing(count):
        correct = torch.arange(100) < count
        prediction = torch.where(correct, torch.tensor(labels), 1 - torch.tensor(labels))
        return AttackResult(correct, prediction, torch.zeros(100, dtype=torch.bool))

    def flags(*counts):
        results = {PGD(eps=(n + 1) / 255, step_size=0.01, steps=9): standing(c) for n, c in enumerate(counts)}
        return [flag.name for flag in find_flags(labels, standing(90), results)]

    assert flags(50, 30, 31) == []
    assert flags(50, 30, 40) == ["accuracy does not fall with ε"]


def test_test_images_seen_in_training_are_counted():
    assert seen_in_training(["a", "b"], ["c"]) == []
    assert "2 of the 3" in seen_in_training(["a", "b"], ["a", "b", "c"])[0].explanation


def test_also_adds_an_attack_to_the_worst_case():
    model = Train(data=Data(name="scenes"))
    usual, more = (
        audit_table("t", {"m": model}, 0.1, also=also).cells[-1].scores[0].attacks for also in ([], FGSM(eps=0.1))
    )
    assert set(more) == {*usual, FGSM(eps=0.1)}


def test_square_can_run_on_all_images_instead_of_last():
    table = audit_table("t", {"m": Train(data=Data(name="scenes"))}, 0.1, also=[Square(eps=0.1, queries=1000)])
    assert [cell.labels["attack"][:6] for cell in table.cells[2:]] == ["Square", "APGD-C", "+ APGD", "worst_"]
