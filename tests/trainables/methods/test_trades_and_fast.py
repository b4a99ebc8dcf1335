import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from torch import nn

from harness.engine.batches import Images
from harness.engine.recipe import Recipe
from trainables.attacks import PGD
from trainables.methods import TRADES, FastTraining, Training
from trainables.methods.trades import divergence


def training_of(model):
    pixels = np.full((8, 1, 1, 3), 128, dtype=np.uint8)
    return Training(model, Recipe(), 0, Images(pixels, torch.device("cpu")), torch.zeros(8, dtype=torch.long))


def test_the_divergence_is_scipys_kl():
    first, second = np.random.default_rng(0).normal(size=(2, 5, 4))
    expected = rel_entr(softmax(first, 1), softmax(second, 1)).sum(1)
    assert divergence(torch.tensor(first), torch.tensor(second)).numpy() == pytest.approx(expected, abs=1e-5)


def test_trades_reaches_a_corner_of_the_ball_on_a_linear_model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3, 2))
    model[1].weight.data, model[1].bias.data = torch.tensor([[4.0, -4, 0], [0, 0, 0]]), torch.zeros(2)
    training = training_of(model)
    losses = TRADES(attack=PGD(eps=0.1, step_size=0.05, steps=4), beta=3).loss(
        training, training.batch(torch.arange(8))
    )
    kl = rel_entr([0.5, 0.5], softmax([0.8, 0])).sum()  # The logits start level, and a corner moves one by 8 x 0.1.
    assert losses["loss"].item() == pytest.approx(np.log(2) + 3 * kl, abs=1e-4)


class Notch(nn.Module):
    """Class 0, except halfway to the edge of the ball: a single step jumps over the notch, and small ones fall in."""

    def __init__(self):
        super().__init__()
        self.depth = nn.Parameter(torch.zeros(()))

    def forward(self, images):
        distance = (images[:, 0].flatten(1) - 128 / 255).abs() / 0.1
        wrong = self.depth * torch.exp(-((distance - 0.5) ** 2) / 0.1)
        return torch.cat([torch.ones_like(wrong), wrong], 1)


def test_fast_training_notices_its_collapse_and_goes_back_an_epoch():
    training, method = training_of(Notch()), FastTraining(eps=0.1)
    assert method.after_epoch(training) == {"fgsm_acc": 100, "pgd_acc": 100}
    training.model.depth.data.fill_(5)
    assert method.after_epoch(training) is None
    assert training.model.depth == 0
    assert "100% accuracy under FGSM, but 0% under PGD" in training.flags["collapsed"]
