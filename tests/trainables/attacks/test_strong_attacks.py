import pytest
import torch
from torch import nn

from tests.support.small_models import EPS, trained
from trainables import APGD, FGSM, PGD, AutoAttack, Noise, Square, evaluate
from trainables.attacks.apgd import review_windows
from trainables.attacks.search import Search
from trainables.attacks.victim import Batch

library = pytest.importorskip("pyautoattack.autoattack")
TARGETED = APGD(eps=EPS, steps=20, loss="targeted_dlr")


def accuracy_under(peer, model, images, labels):
    return (model(peer.perturb(images, labels)).argmax(1) == labels).float().mean().item()


@pytest.mark.parametrize("robust", [False, True])
def test_apgd_is_within_a_point_of_autoattacks(robust):
    model, images, labels = trained(robust)
    peers = [
        library.APGDAttack(model, eps=EPS, n_iter=50),
        library.APGDAttack_targeted(model, eps=EPS, n_iter=20, n_target_classes=3),
    ]
    for peer, ours in zip(peers, evaluate(model, images, labels, [APGD(eps=EPS, steps=50), TARGETED]), strict=True):
        assert 0.1 < ours.accuracy == pytest.approx(accuracy_under(peer, model, images, labels), abs=0.01)


def test_apgd_follows_autoattacks_trajectory_from_the_same_start(monkeypatch):
    model, images, labels = trained(robust=True)
    survivors = evaluate(model, images, labels, [APGD(eps=2 * EPS, steps=10)])[0].correct
    images, labels, ours, theirs = images[survivors][:8], labels[survivors][:8], [], []
    monkeypatch.setattr(Batch, "noise", lambda batch, *_: torch.zeros_like(batch.images))
    differentiate = Search.differentiate
    monkeypatch.setattr(Search, "differentiate", lambda s, *given: ours.append(s.alive.x) or differentiate(s, *given))
    evaluate(model, images, labels, [APGD(eps=EPS)], precision="float32")
    peer = library.APGDAttack(lambda x: theirs.append(x.detach().clone()) or model(x), eps=EPS)
    peer.init_hyperparam(images)
    peer.attack_single_run(images, labels, x_init=images)
    assert list(review_windows(100)) == [22, 41, 57, 70, 80, 87, 93, 99]
    for step in (1, 2, 10, 23, 42, 58):  # Rounding parts a few images' paths sooner or later.
        assert (ours[step] - theirs[step]).abs().amax((1, 2, 3)).median() < 1e-5, step


def test_square_is_as_strong_as_autoattacks():
    model, images, labels = trained()
    peer = library.SquareAttack(model, eps=EPS, n_queries=200, resc_schedule=True)
    ours, noise = evaluate(model, images, labels, [Square(eps=EPS, queries=200), Noise(eps=EPS)])
    assert ours.accuracy <= accuracy_under(peer, model, images, labels) + 0.02
    assert ours.accuracy < noise.accuracy - 0.1


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_every_attack_works_with_few_classes(classes):
    model, images, labels = trained(classes=classes)
    attacks = [Noise(eps=EPS), FGSM(eps=EPS), TARGETED, AutoAttack(eps=EPS, steps=5, queries=5)]
    noise, fgsm, *strong = evaluate(model, images[:60], labels[:60], attacks)
    for result in strong:
        assert result.accuracy <= fgsm.accuracy < noise.accuracy and not result.dead_gradient.any()


class Rigged(nn.Module):
    def __init__(self, model, before=lambda x: x, scale=1.0):
        super().__init__()
        self.model, self.before, self.scale = model, before, scale

    def forward(self, images):
        return self.scale * self.model(self.before(images))


@pytest.mark.parametrize(
    "before", [lambda x: (x * 255).round() / 255, lambda x: x.detach(), lambda x: x + (x - x).sqrt()]
)
def test_hidden_gradients_are_reported_and_do_not_stop_square(before):
    model, images, labels = trained()
    attacks = [PGD(eps=4 * EPS, step_size=EPS, steps=3), Square(eps=4 * EPS, queries=100)]
    pgd, square = evaluate(Rigged(model, before), images[:40], labels[:40], attacks)
    assert pgd.accuracy > 0.8 and torch.equal(pgd.dead_gradient, pgd.correct)
    assert square.accuracy < 0.3


def test_scaled_logits_kill_cross_entropy_but_not_dlr():
    model, images, labels = trained()
    attacks = [PGD(eps=EPS, step_size=EPS / 4, steps=5), TARGETED]
    pgd, dlr = evaluate(Rigged(model, scale=1e4), images[:100], labels[:100], attacks)
    honest = evaluate(model, images[:100], labels[:100], attacks)
    assert pgd.dead_gradient.float().mean() > 0.8 and not any(result.dead_gradient.any() for result in honest)
    assert dlr.accuracy == pytest.approx(honest[1].accuracy, abs=0.011)
