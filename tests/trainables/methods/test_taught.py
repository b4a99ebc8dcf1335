import copy
import math

import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from torch import nn

from harness.data import Data
from harness.engine.batches import Images
from harness.engine.recipe import Recipe
from harness.engine.train import fit
from harness.errors import InputError
from resuming import Breaking, Broken
from trainables.attacks import PGD, NormalizedPGD
from trainables.jobs import Train
from trainables.methods import MTARD, MTFM, TRADES, PatchTraining, PGDTraining, Training, Transfer
from trainables.methods.transfer import depths
from trainables.models import Classifier

SOURCE = Data(name="scenes_b", size=32)
NARROW = Classifier(width=8, weights=None)
NORMALIZED = NormalizedPGD(eps=0.2, step_size=0.3, steps=1)
ROBUST = PGDTraining(attack=PGD(eps=0.1, step_size=0.05, steps=1), batches="joined")


def started(method, model=NARROW, teacher=None, teacher_classes=3, steps=2):
    torch.manual_seed(0)
    names = method.parents(Train(data=SOURCE, model=model))
    teachers = {name: (teacher or model).build(teacher_classes, 32).eval().requires_grad_(False) for name in names}
    student = model.build(3, 32)
    for tensor in (
        tensor for network in (student, *teachers.values()) for tensor in network.body.state_dict().values()
    ):
        if tensor.ndim == 1:  # timm starts each block's last scale at 0, which would stop its gradients.
            tensor += 0.2 * torch.rand(tensor.shape)
    images = Images(np.random.default_rng(0).integers(0, 256, (8, 32, 32, 3), dtype=np.uint8), torch.device("cpu"))
    recipe = Recipe(optimizer="sgd", lr=0.01, batch_size=4, steps=steps, precision="float32")
    training = Training(student, recipe, 0, images, torch.arange(8) % 3, teachers)
    method.start(training)
    return training


def train(method, training, monitor=None):
    fit(training, lambda at: method.loss(training, training.batch(at)), 8, monitor)
    return training.model.state_dict()


@pytest.mark.parametrize(
    ("arch", "frozen", "moving"),
    [
        ("resnet18", 0, ("body.", "attention.")),
        ("resnet18", "all", ("body.fc",)),
        ("resnet18", 9, ("body.layer3", "body.layer4", "body.fc", "attention.")),
        ("resnet50", 25, (*(f"body.layer3.{block}" for block in range(1, 6)), "body.layer4", "body.fc", "attention.")),
    ],
)
def test_frozen_layers_and_their_statistics_do_not_move(arch, frozen, moving):
    method = Transfer(source=SOURCE, frozen=frozen)
    training = started(method, NARROW.replace(arch=arch, attention=True), teacher_classes=5)
    before, source = copy.deepcopy(training.model.state_dict()), training.teachers["source"].state_dict()
    assert all(torch.equal(value, source[name]) for name, value in before.items() if "fc." not in name)
    moved = {name for name, value in train(method, training).items() if not torch.equal(value, before[name])}
    # A single position has nothing to attend to, so queries and keys get no gradient.
    assert moved == {name for name in before if name.startswith(moving) and not ("query" in name or "key" in name)}


@pytest.mark.parametrize("arch", ["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"])
def test_the_deepest_depth_counts_the_main_path_convolutions(arch):
    with torch.device("meta"):
        modules = Classifier(arch=arch).build(2, 32).named_modules()
    assert depths(Classifier(arch=arch))[-1] == sum(type(m) is nn.Conv2d and "downsample" not in n for n, m in modules)


def test_the_attention_block_starts_as_the_identity():
    block, maps = Classifier(attention=True).build(2, 64).attention, torch.rand(2, 512, 3, 3)
    assert torch.equal(block(maps), maps) and sum(p.numel() for p in block.parameters()) == 328_321


def test_mtfm_matches_a_case_worked_by_hand():
    method = MTFM(source=SOURCE, projection=2)
    training = started(method)
    with torch.no_grad():
        for layer in (training.model.classifier, training.extras["student"]):
            layer.weight.zero_(), layer.bias.zero_()
        training.extras["student"].bias[0] = 2  # The student is (2, 0), and all three classes are equally likely.
    training.extras.update({"nat": nn.Identity(), "adv": nn.Identity()})
    # Cosines: 0.6 and 1 with the standard teacher, 0 and 0.8 with the robust one.
    training.cache = {"nat": torch.tensor([[3.0, 4], [1, 0]]), "adv": torch.tensor([[0.0, 1], [4, 3]])}
    batch, ce = training.batch(torch.arange(2)), 0.2 * math.log(3)
    assert method.loss(training, batch)["loss"].item() == pytest.approx(ce + 0.4 * 0.2 + 0.4 * 0.6)
    training.step = 1
    assert method.loss(training, batch)["loss"].item() == pytest.approx(ce + 0.25 * 0.2 + 0.75 * 0.6, rel=1e-5)
    assert method.replace(weight_scale=0.8).loss(training, batch)["loss"].item() == pytest.approx(ce + 0.4, rel=1e-5)


@pytest.mark.parametrize(("detach", "slopes"), [(True, [0.25, 0.75]), (False, [-0.125, 0.875])])
def test_only_undetached_weights_push_away_from_the_nearer_teacher(detach, slopes):
    losses = torch.tensor([0.2, 0.6], requires_grad=True)
    (MTFM(source=SOURCE, detach_weights=detach).weights(losses, 1) * losses).sum().backward()
    assert losses.grad.tolist() == pytest.approx(slopes, abs=1e-4)


@pytest.mark.parametrize("trained", [False, True])
def test_mtfm_runs_its_teachers_once_and_trains_their_heads_only_if_asked(trained):
    method = MTFM(source=SOURCE, projection=16, train_teacher_heads=trained)
    training = started(method, teacher_classes=5)
    before = copy.deepcopy(training.extras)
    torch.testing.assert_close(before["adv"].weight @ before["adv"].weight.T, torch.eye(16))
    training.teachers.clear()
    train(method, training)
    moved = {name for name, head in training.extras.items() if not torch.equal(head.weight, before[name].weight)}
    assert moved == ({"student", "nat", "adv"} if trained else {"student"})


def test_mtards_weight_matches_a_case_worked_by_hand():
    memory = {}
    weights = [MTARD().next_weight(memory, torch.tensor(pair)).item() for pair in ([2.0, 4], [1.5, 1], [1.0, 2])]
    # Ratios of 0.75 and 0.25 pull it towards 0.75, and then equal ratios pull it back towards 0.5.
    assert weights == pytest.approx([0.5, 0.50625, 0.50609375])
    assert MTARD().next_weight({}, torch.zeros(2)).item() == 0.5


@pytest.mark.parametrize("batches", ["joined", "separate", "split"])
def test_mtards_loss_is_the_two_divergences_from_the_right_teachers(batches):
    method = MTARD(robust=ROBUST.replace(batches=batches), start_noise=0.0)
    training = started(method)
    training.memory |= {"first_losses": torch.tensor([1.0, 1.0]), "weight_nat": torch.tensor(0.2)}
    batch = training.batch(torch.tensor([5, 1, 7, 2]))
    training.model.eval()
    attacked = ROBUST.attack.perturb(training.model, batch.images, batch.labels)
    halves = (slice(2), slice(2, 4)) if batches == "split" else (slice(4), slice(4))

    def divergence(teacher, images):
        p, q = (
            softmax(net(images).detach().double().numpy(), 1) for net in (training.teachers[teacher], training.model)
        )
        return rel_entr(p, q).sum(1).mean()

    nat, adv = divergence("nat", batch.images[halves[0]]), divergence("adv", attacked[halves[1]])
    weight = 0.2 + 0.025 * (nat / (nat + adv) - 0.2)
    assert method.loss(training, batch)["loss"].item() == pytest.approx(weight * nat + (1 - weight) * adv, rel=1e-3)


@pytest.mark.parametrize("method", [TRADES(attack=NORMALIZED), MTARD(robust=ROBUST.replace(attack=NORMALIZED))])
def test_methods_with_their_own_ascent_keep_a_normalised_budget(method):
    training, seen = started(method), []
    batch = training.batch(torch.arange(4))
    training.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    method.loss(training, batch)
    assert (seen[-1][-4:] - batch.images).abs().max().item() == pytest.approx(0.2 * 0.229, abs=1e-6)


def test_patch_training_changes_one_small_square_and_moves_its_pool():
    method = PatchTraining(size=8, steps=2)
    training = started(method)
    batch, pool = training.batch(torch.tensor([0, 3, 6])), training.memory["pool"].clone()
    changed = ((method.patched(training, batch.images, batch.labels) - batch.images).abs().amax(1) > 1e-6).sum((1, 2))
    assert changed.min() >= 6 * 6 and changed.max() <= 12 * 12
    distance = (training.memory["pool"] - pool).abs().amax((1, 2, 3))
    assert distance[:2].max() == 0 < distance[2:].max() <= 0.1 + 1e-6  # No image is patched towards its own class.


@pytest.mark.parametrize("method", [MTARD(robust=ROBUST), MTFM(source=SOURCE), PatchTraining(size=8, steps=1)])
def test_a_resumed_training_equals_an_unbroken_one(method):
    monitor, whole = Breaking(after=2), train(method, started(method, steps=4))
    with pytest.raises(Broken):
        train(method, started(method, steps=4), monitor)
    torch.testing.assert_close(train(method, started(method, steps=4), monitor), whole, rtol=0, atol=0)


@pytest.mark.parametrize(("student", "teacher"), [("test_vit", "test_convnext"), ("test_convnext", "test_vit")])
def test_other_architectures_teach_and_learn(student, teacher):
    student, teacher = (Classifier(arch=arch, weights=None) for arch in (student, teacher))
    variants = Transfer(source=SOURCE).variants(student)
    assert [method.label for method in variants] == ["Fullnet", "FixedFeat"]
    for method in (MTFM(source=SOURCE, teacher=teacher), MTARD(teacher=teacher, robust=ROBUST), *variants):
        method.validate_job(Train(data=SOURCE, model=student))
        training = started(method, student, getattr(method, "teacher", None))
        before = training.model.classifier.weight.clone()
        train(method, training)
        assert not torch.equal(before, training.model.classifier.weight)


class Linear(Classifier):
    def build(self, classes, size):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * size * size, classes))


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (NARROW, Transfer(source=SOURCE, frozen=25), "R18 cannot be frozen to depth 25. Its blocks end at 1, 3, 5"),
        (NARROW, Transfer(source=SOURCE, frozen=8), "depth 8"),
        (Classifier(arch="test_vit"), Transfer(source=SOURCE, frozen=9), "ResNets only"),
        (Classifier(arch="vit_tiny_patch16_224"), MTFM(source=SOURCE.replace(size=64)), "the same size"),
        (Linear(), MTFM(source=SOURCE), "features from its classifier layer"),
        (NARROW, PatchTraining(size=33), "does not fit"),
    ],
)
def test_a_method_that_cannot_apply_says_so(model, method, message):
    with pytest.raises(InputError, match=message):
        method.validate_job(Train(data=SOURCE, model=model, method=method))
