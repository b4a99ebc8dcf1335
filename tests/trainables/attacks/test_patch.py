import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import affine, pad

from harness.engine.batches import Images
from harness.errors import InputError
from resuming import Breaking, Broken
from trainables import evaluate
from trainables.attacks import NormalizedPGD, Pasted, Patch, Placement
from trainables.attacks.patch import patch_loss
from trainables.attacks.patch_placement import paste
from trainables.attacks.victim import Batch

UPRIGHT = Placement(rotation=0, scale=(1, 1))


class Colour(nn.Module):
    """The class is the brightest channel."""

    def forward(self, images):
        return 100 * images.mean((2, 3))


def tinted(count=24):
    labels = torch.arange(count) % 3
    pixels = np.random.default_rng(0).integers(110, 130, (count, 16, 16, 3), dtype=np.uint8)
    pixels[np.arange(count), :, :, labels] += 10
    return Images(pixels, torch.device("cpu")), labels


def test_pasting_leaves_its_input_alone_and_copies_whole_pixels():
    torch.manual_seed(0)
    images, patch = torch.rand(3, 3, 10, 12), torch.rand(3, 4, 4)
    before, expected = images.clone(), images.clone()
    draws = torch.tensor([[0.3, 0.3, 0, 0], [0.9, 0.1, 0.999, 0.999], [0.5, 0.5, 0.25, 0.5]])
    for image, (top, left) in zip(expected, [(0, 0), (6, 8), (3, 2)], strict=True):
        image[:, top : top + 4, left : left + 4] = patch
    torch.testing.assert_close(paste(images, patch, UPRIGHT.grid(draws, 4, 10, 12)), expected)
    assert torch.equal(images, before)


@pytest.mark.parametrize(("turn", "zoom"), [(0.0, 0.0), (0.8, 0.5), (0.3, 1.0)])
def test_the_warp_equals_torchvisions(turn, zoom):
    torch.manual_seed(0)
    image, patch = torch.rand(3, 20, 20), torch.rand(3, 8, 8)
    layers = pad(torch.cat([patch, torch.ones(1, 8, 8)]), 6)
    warped = affine(layers, 45 * turn - 22.5, [0, 0], 0.8 + 0.4 * zoom, [0, 0], InterpolationMode.BILINEAR)
    found = paste(image[None], patch, Placement().grid(torch.tensor([[turn, zoom, 0.5, 0.5]]), 8, 20, 20))
    torch.testing.assert_close(found[0], image * (1 - warped[3]) + warped[:3], atol=1e-5, rtol=0)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.floats(0, 180))
def test_the_whole_patch_lies_inside_the_image(draws, rotation):
    grid = Placement(rotation=rotation).grid(torch.tensor([draws]), 40, 70, 90)
    area = paste(torch.zeros(1, 1, 70, 90), torch.ones(1, 40, 40), grid).sum().item()
    assert area == pytest.approx((40 * (0.8 + 0.4 * draws[1])) ** 2, rel=0.02)


def test_a_placement_depends_only_on_the_seed_and_the_id():
    def placed(ids, seed=0):
        batch = Batch(torch.zeros(len(ids), 3, 24, 24), torch.zeros(len(ids)), torch.empty(0), tuple(ids), seed)
        return Pasted(torch.ones(3, 8, 8)).apply(batch)

    together = placed("abc")
    assert torch.equal(together[2], placed("c")[0])
    assert not torch.equal(together[0], together[1]) and not torch.equal(together, placed("abc", seed=1))
    assert together.mean(1).sum((1, 2)).tolist() == pytest.approx([64] * 3, rel=0.02)


def test_the_losses_match_a_case_worked_by_hand():
    logits, labels = torch.tensor([[0.5, 0.3, 0.2]]).log(), torch.tensor([1])
    assert patch_loss(logits, labels, 2).item() == pytest.approx(-math.log(0.2))
    assert patch_loss(logits, labels, None).item() == pytest.approx(-math.log(0.7))


@pytest.mark.parametrize("patch", [Patch(steps=10), Patch(preset="location_only", steps=10, lr=3)])
def test_a_crafted_patch_reaches_its_target(patch):
    images, labels = tinted()
    (pixels,) = patch.replace(size=8, restarts=1).craft(Colour(), images, labels, target=1)
    grey, attacked = evaluate(Colour(), images.pixels, labels, [Pasted(pixels * 0 + 0.5), Pasted(pixels, 1)])
    assert grey.accuracy == 1 and attacked.target == 1 and (attacked.prediction == 1).all()
    assert pixels.min() >= 0 and pixels.max() <= 1


def test_one_step_is_plain_gradient_descent_on_the_images_outside_the_target_class():
    images, labels = tinted()
    # Plain images, so that the place does not matter.
    images.pixels[:] = images.pixels[:, :1, :1]
    (found,) = Patch(size=4, preset="location_only", steps=1, restarts=1).craft(Colour(), images, labels, 2)
    weights, patched = torch.zeros(3, 4, 4, requires_grad=True), images[(labels != 2).nonzero()[:, 0]]
    patched[:, :, :4, :4] = (weights.tanh() + 1) / 2
    nn.functional.cross_entropy(Colour()(patched), torch.full((16,), 2)).backward()
    torch.testing.assert_close(found, ((-0.1 * weights.grad).tanh() + 1) / 2)


def test_restarts_differ_and_resume_exactly():
    def craft(monitor):
        return Patch(size=6, steps=6, lr=0.05, batch_size=4, restarts=2).craft(Colour(), *tinted(), None, 0, monitor)

    monitor, whole = Breaking(after=3), craft(None)
    with pytest.raises(Broken):
        craft(monitor)
    assert torch.equal(craft(monitor), whole) and not torch.equal(whole[0], whole[1])


def test_an_untargeted_patch_takes_no_target():
    with pytest.raises(InputError, match="no target"):
        Patch(targeted=False, target="beach")


def test_a_normalised_budget_differs_by_channel():
    images = torch.full((2, 3, 4, 4), 0.5)
    moved = NormalizedPGD(eps=0.2, step_size=0.1, steps=3).perturb(Colour(), images, torch.tensor([0, 1]))
    torch.testing.assert_close((moved - images).abs().amax((0, 2, 3)), 0.2 * torch.tensor([0.229, 0.224, 0.225]))
