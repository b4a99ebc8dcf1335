import itertools

import pytest
import torch
from torch.nn import functional as F

from harness.engine import frozen
from harness.engine.frozen import FrozenCopy
from harness.errors import InputError
from tests.support.small_models import EPS, trained
from trainables import FGSM, PGD, evaluate, evaluation
from trainables.attacks.victim import Victim

GRID = [
    PGD(eps=eps / 255, step_size=step_size, steps=steps)
    for eps, step_size, steps in itertools.product((4, 8, 16), (0.001, 0.004, 0.008, 0.01, 0.02), (10, 20, 30))
]


def plain_predictions(model, images, labels, attack):
    """The first wrong prediction along the trajectory, by the shortest possible loop."""
    moved, prediction = images, model(images).argmax(1)
    for _ in range(attack.steps):
        moved = moved.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(model(moved), labels, reduction="sum"), moved)
        moved = (images + (moved + attack.step_size * gradient.sign() - images).clamp(-attack.eps, attack.eps)).clamp(
            0, 1
        )
        prediction = torch.where(prediction == labels, model(moved).argmax(1), prediction)
    return prediction


@pytest.mark.parametrize("robust", [False, True])
def test_float32_equals_torchattacks_element_by_element(robust):
    torchattacks = pytest.importorskip("torchattacks")
    model, images, labels = trained(robust)
    images, labels = images[:128], labels[:128]
    attack = PGD(eps=EPS, step_size=0.004, steps=10, score="last")
    theirs = torchattacks.PGD(model, eps=EPS, alpha=0.004, steps=10, random_start=False)(images, labels)
    assert torch.equal(attack.perturb(FrozenCopy(model, "float32"), images, labels), theirs)
    (result,) = evaluate(model, images, labels, [attack], precision="float32")
    assert torch.equal(result.prediction, model(theirs).argmax(1))
    one_step = torchattacks.FGSM(model, eps=EPS)(images, labels)
    assert torch.allclose(FGSM(eps=EPS).perturb(model, images, labels), one_step, atol=1e-6)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("how", ["float32", "bfloat16", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_the_fast_path_is_as_strong_as_a_plain_loop(monkeypatch, robust, how):
    if how != "cuda":
        for module in (frozen, evaluation):
            monkeypatch.setattr(module, "compute_dtype", lambda *_: getattr(torch, how))
    model, images, labels = trained(robust)
    attack = PGD(eps=EPS, step_size=EPS / 4, steps=10)
    plain = (plain_predictions(model, images, labels, attack) == labels).float().mean().item()
    assert 0.1 < plain < (model(images).argmax(1) == labels).float().mean() - 0.1
    (result,) = evaluate(model, images, labels, [attack], device="cuda" if how == "cuda" else None)
    assert plain - 0.02 <= result.accuracy <= plain + 0.005 + 1e-6


def test_the_shared_grid_equals_plain_loops_with_a_fraction_of_their_gradients(monkeypatch):
    model, images, labels = trained(robust=True)
    images, labels, sizes = images[:32], labels[:32], []
    gradient = Victim.gradient
    monkeypatch.setattr(Victim, "gradient", lambda *given: sizes.append(len(given[2])) or gradient(*given))
    results = evaluate(model, images, labels, GRID, precision="float32")
    assert len(sizes) < 400 and sum(sizes) < 0.25 * 900 * len(images)
    for attack, result in zip(GRID[::2], results[::2], strict=True):
        assert torch.equal(result.prediction, plain_predictions(model, images, labels, attack)), attack.label


def test_more_steps_and_restarts_only_break_more():
    model, images, labels = trained()
    once = PGD(eps=EPS, step_size=EPS / 8, steps=3, random_start=True)
    few, *stronger = evaluate(model, images, labels, [once, once.replace(steps=6), once.replace(restarts=3)])
    for result in stronger:
        assert result.accuracy < few.accuracy and not (result.correct & ~few.correct).any()


def test_labels_tell_the_cells_apart_and_settings_are_checked():
    assert len({attack.label for attack in GRID}) == 45
    assert GRID[0].label == "PGD 4/255 α=0.001 T=10" and FGSM(eps=0.2).label == "FGSM 0.2"
    assert GRID[2].smoke().steps == 3
    with pytest.raises(InputError, match="8/255"):
        PGD(eps=8, step_size=0.01, steps=1)
    with pytest.raises(InputError, match="random_start=True"):
        GRID[0].replace(restarts=2)
