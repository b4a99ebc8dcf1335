import pytest
import torch

from harness.engine.ascent import ascend, is_dead
from harness.engine.device import true_float32

GREY = torch.full((3, 3, 2, 2), 0.5)


def brightness(images):
    return images.sum((1, 2, 3))


def test_budgets_per_channel_and_per_image():
    values = (0.1, 0.2, 0.7)
    expected = torch.tensor([0.6, 0.7, 1.0])
    assert torch.allclose(ascend(brightness, GREY, eps=values, step_size=0.3, steps=3)[0, :, 0, 0], expected)
    per_image = ascend(brightness, GREY, eps=1.0, step_size=torch.tensor(values), steps=1)
    assert torch.allclose(per_image[:, 0, 0, 0], expected)


def test_step_counts_per_image():
    steps = torch.tensor([0, 1, 3])
    moved = ascend(brightness, GREY, eps=0.25, step_size=0.1, steps=steps)
    assert torch.allclose(moved[:, 0, 0, 0], torch.tensor([0.5, 0.6, 0.75]))
    assert torch.equal(ascend(brightness, GREY, eps=0.25, step_size=0.1, steps=steps, random_start=True)[0], GREY[0])


def test_a_random_start_fills_the_ball_and_follows_its_generator():
    def start(seed):
        generator = torch.Generator().manual_seed(seed)
        return ascend(brightness, GREY, eps=0.1, step_size=0, steps=0, random_start=True, generator=generator) - GREY

    assert torch.equal(start(0), start(0)) and not torch.equal(start(0), start(1))
    assert -0.1001 < start(0).min() < -0.07 and 0.07 < start(0).max() < 0.1001


def test_useless_gradients_are_found_and_move_nothing():
    weights = torch.tensor([0, float("nan"), 1]).view(3, 1, 1, 1)
    assert is_dead(weights).tolist() == [True, True, False]
    with torch.no_grad():
        moved = ascend(lambda x: brightness(x * weights), GREY, eps=0.25, step_size=0.25, steps=1)
    assert moved[:, 0, 0, 0].tolist() == [0.5, 0.5, 0.75]


def test_true_float32_turns_tf32_off_and_back_on(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    with pytest.raises(KeyError), torch.autocast("cpu"), true_float32(torch.device("cpu")):
        assert not torch.backends.cudnn.allow_tf32 and not torch.is_autocast_enabled("cpu")
        raise KeyError
    assert torch.backends.cudnn.allow_tf32
