import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from harness.engine.batches import Images
from harness.engine.recipe import Recipe
from trainables.attacks import PGD
from trainables.methods import PGDTraining, Training

ATTACK = PGD(eps=0.1, step_size=0.01, steps=6)


def setup():
    torch.manual_seed(0)
    pixels = np.random.default_rng(0).integers(60, 200, (32, 4, 4, 3), dtype=np.uint8)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2))
    images = Images(pixels, torch.device("cpu"))
    training = Training(model, Recipe(precision="float32"), 0, images, torch.randint(2, (32,)))
    return training, training.batch(torch.arange(32))


def steps_taken(method, epoch=0):
    """A linear two-class model's gradient keeps its sign, so an image's change counts its attack steps."""
    training, batch = setup()
    training.epoch, seen = epoch, []
    training.frozen(batch.images)
    training.model.register_forward_pre_hook(lambda module, inputs: seen.append(inputs[0]))
    method.loss(training, batch)
    return ((seen[-1] - batch.images).abs().amax((1, 2, 3)) / 0.01).round().int().tolist()


@pytest.mark.parametrize(("share", "clean"), [(0, 0), (0.25, 8), (0.5, 16), (1, 32)])
def test_the_clean_share_of_a_batch_is_left_alone(share, clean):
    assert steps_taken(PGDTraining(attack=ATTACK, clean_share=share)) == [0] * clean + [6] * (32 - clean)


@pytest.mark.parametrize(("epoch", "expected"), [(0, {0}), (1, {1}), (5, {1, 2, 3}), (15, {1, 2, 3, 4, 5, 6})])
def test_the_curriculum_draws_step_counts_up_to_its_lesson(epoch, expected):
    assert set(steps_taken(PGDTraining(attack=ATTACK, clean_share=0, curriculum=10), epoch)) == expected


@pytest.mark.parametrize("batches", ["joined", "separate"])
def test_using_every_image_both_ways_weights_the_two_losses(batches):
    training, batch = setup()
    weight = training.model[1].weight.detach()
    direction = (weight[1 - batch.labels] - weight[batch.labels]).sign().view(-1, 3, 4, 4)
    clean, attacked = (cross_entropy(training.model(batch.images + by * direction), batch.labels) for by in (0, 0.06))
    found = PGDTraining(attack=ATTACK, clean_share=0.25, batches=batches).loss(training, batch)
    torch.testing.assert_close(found, 0.25 * clean + 0.75 * attacked)
