import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from harness.engine.recipe import Recipe
from harness.engine.train import Run, fit

CPU = torch.device("cpu")


def problem(count=21):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3))
    return model, torch.rand(count, 3, 4, 4), torch.randint(3, (count,))


class Memory:
    """A monitor that checkpoints before every update."""

    def __init__(self):
        self.saved, self.points = None, []

    def log(self, point):
        self.points.append(point)

    def checkpoint_due(self):
        return True

    def save_checkpoint(self, content):
        self.saved = content

    def load_checkpoint(self):
        return self.saved


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_it_equals_a_plain_loop(optimizer):
    model, images, labels = problem()
    plain, seen = copy.deepcopy(model), []
    recipe = Recipe(optimizer=optimizer, lr=0.01, batch_size=5, epochs=2, weight_decay=0.1, precision="float32")

    def loss(at):
        seen.append(at)
        return cross_entropy(model(images[at]), labels[at])

    fit(Run(model, recipe, CPU, seed=1), loss, len(images))
    assert [len(at) for at in seen] == [5, 5, 5, 6] * 2
    assert sorted(torch.cat(seen[:4]).tolist()) == list(range(21)) != torch.cat(seen[:4]).tolist()
    assert torch.cat(seen[:4]).tolist() != torch.cat(seen[4:]).tolist()
    options = {"momentum": 0.9} if optimizer == "sgd" else {}
    updater = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer]
    updater = updater(plain.parameters(), 0.01, weight_decay=0.1, **options)
    for at in seen:
        updater.zero_grad()
        cross_entropy(plain(images[at]), labels[at]).backward()
        updater.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("break_at", [1, 4, 6])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_resumed_training_equals_an_unbroken_one(optimizer, break_at, device):
    def train(monitor, stop=None):
        model, images, labels = (part.to(device) for part in problem())
        run = Run(
            model, Recipe(optimizer=optimizer, lr=0.01, batch_size=5, epochs=3, schedule="cosine"), images.device, 1
        )
        run.extras["head"] = nn.Linear(3, 3)
        run.memory["drift"] = torch.zeros((), device=device)

        def loss(at):
            if run.step == stop:
                raise InterruptedError
            run.memory["drift"] = run.memory["drift"] + torch.rand(()) / 10
            noisy = images[at] + run.memory["drift"] * torch.randn_like(images[at])
            return cross_entropy(run.extras["head"](model(noisy)), labels[at])

        fit(run, loss, len(images), monitor)
        return model.state_dict(), [point["loss"] for point in monitor.points]

    broken = Memory()
    with pytest.raises(InterruptedError):
        train(broken, stop=break_at)
    broken.points = []
    torch.testing.assert_close(train(broken), train(Memory()), atol=0 if device == "cpu" else 0.05, rtol=0)


def test_frozen_statistics_stay_while_their_scales_train():
    model, images, labels = problem()
    fit(
        Run(model, Recipe(freeze_bn=True, epochs=1), CPU, 0),
        lambda at: cross_entropy(model(images[at]), labels[at]),
        21,
    )
    assert not model[1].running_mean.any()
    assert (model[1].weight != 1).all()


def test_a_loss_that_is_not_finite_stops_the_training():
    model, images, _ = problem()
    with pytest.raises(FloatingPointError, match="nan"):
        fit(Run(model, Recipe(), CPU, 0), lambda at: model(images[at]).sum() * torch.nan, 21)


def test_rates_worked_by_hand():
    stepped = Recipe(lr=1.0, warmup=4, schedule="step")
    assert [stepped.rate(step, 12) for step in (0, 3, 7, 8, 9, 10)] == pytest.approx([0.25, 1, 1, 0.1, 0.1, 0.01])
    assert [Recipe(lr=1.0, schedule="cosine").rate(step, 4) for step in (0, 2)] == pytest.approx([1, 0.5])


@pytest.mark.parametrize("momentum", [0, 0.9])
def test_sgd_equals_the_plain_one_when_a_weight_is_first_used_late(momentum):
    start = [torch.randn(4, 3, 3, 3).contiguous(memory_format=torch.channels_last) for _ in range(2)]
    ours, theirs = ([nn.Parameter(weight.clone()) for weight in start] for _ in range(2))
    recipe = Recipe(optimizer="sgd", lr=0.1, momentum=momentum, weight_decay=0.01)
    plain = torch.optim.SGD(theirs, 0.1, momentum, weight_decay=0.01, foreach=False)
    for weights, optimizer in ((ours, recipe.build(ours)), (theirs, plain)):
        for used in (1, 2, 1, 2):
            optimizer.zero_grad()
            sum(weight.contiguous().sin().sum() for weight in weights[:used]).backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
