import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from detection import evaluation
from detection.attacks import CWA, DAG, ACls, ALoc, DetectorAttack
from detection.boxes import Objects
from detection.evaluation import attacked_batches, evaluate
from detection.methods import MAConvSSD, RobustDet
from detection.ssd import SSD, Parts
from harness.engine.frozen import FrozenCopy
from harness.errors import InputError

BOUNDED = [ACls(steps=2), ALoc(steps=2), CWA(steps=2), ACls(steps=3, step_size=2 / 255, random_start=True)]
ATTACKS = [*BOUNDED, DAG(steps=2)]


def network(scenes, parts=Parts()):  # noqa: B008
    detector = SSD(width=8, weights=None).build(scenes.classes, 64, parts).eval()
    for name, parameter in detector.named_parameters():
        if "branches" in name or "kernels" in name:  # Or every image would have the same kernel.
            parameter.data += 0.02 * torch.randn_like(parameter)
    return detector


def attacked(detector, split, attacks, **options):
    batches = list(attacked_batches(detector, split, attacks, **options))
    return {key: torch.cat([batch.images[key] for batch in batches]) for key in batches[0].images}


@pytest.mark.parametrize("parts", [Parts(), MAConvSSD.parts, RobustDet.parts])
def test_an_images_result_does_not_depend_on_its_batch(scenes, parts):
    detector = network(scenes, parts).double()
    # Noise, because flat colour ties in max-pooling, and then the last bit of rounding picks the gradient.
    split = dataclasses.replace(
        scenes.test, images=np.random.default_rng(0).integers(256, size=(4, 64, 64, 3), dtype="u1")
    )
    alone, together = (attacked(detector, split, ATTACKS, precision="float32", limit=2, batch_size=n) for n in (1, 2))
    for attack in ATTACKS:
        assert not torch.equal(alone[attack.key], alone["clean"])
        torch.testing.assert_close(alone[attack.key], together[attack.key], atol=1e-7, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_attacks_raise_their_loss_within_budget_and_change_nothing_else(scenes, device):
    detector = network(scenes).to(device).train()
    before = copy.deepcopy(detector.state_dict())
    images = attacked(detector, scenes.train, [*ATTACKS, ACls(eps=0)])
    targets = detector.targets([Objects.of(scenes.train, at) for at in range(8)])
    assert detector.training
    torch.testing.assert_close(detector.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(images[ACls(eps=0).key], images["clean"])
    for attack in ATTACKS:
        moved = images[attack.key]
        change = (moved - images["clean"]).abs().amax((1, 2, 3)).cpu()
        assert change[7] == 0 < change[:7].min()
        assert change.max() <= (attack.eps or 1 / 255) + 1e-6
        assert 0 <= moved.min() <= moved.max() <= 1
    for attack in BOUNDED:
        start, end = (attack.loss(detector(images[key]), targets) for key in ("clean", attack.key))
        assert (end > start)[:7].all()


@pytest.mark.parametrize("options", [{}, {"positives_only": True}, {"accumulate": False}, {"eps": 1 / 255}])
def test_dag_follows_its_definition(scenes, options):
    detector = SSD(width=8, weights=None).build(["ship"], 64).double().eval()  # One class, so one wrong label.
    attack, image = DAG(steps=4, **options), torch.rand(1, 3, 64, 64, dtype=torch.float64)
    targets = detector.targets([Objects(scenes.test.boxes[0], 0 * scenes.test.box_labels[0])])
    true, current, total = targets.labels[0], image, 0
    for _ in range(4):
        logits = detector(current := current.detach().requires_grad_()).logits[0]
        active = ((logits.argmax(1) == true) & ((true == 0) | (not attack.positives_only))).nonzero()[:, 0]
        (gradient,) = torch.autograd.grad(
            (logits[active, 1 - true[active]] - logits[active, true[active]]).sum(), current
        )
        total = total + (step := 0.5 / 255 * gradient / gradient.abs().max())
        current = ((current if attack.accumulate else image) + step).clamp(0, 1)
        current = current.clamp(image - attack.eps, image + attack.eps) if attack.eps else current
    expected = current if attack.accumulate else (image + total).clamp(0, 1)
    torch.testing.assert_close(attack.run(detector, image, targets, [torch.Generator()]), expected)


class Blind(nn.Module):
    def forward(self, images):
        return (images * 255).round() / 255


def test_dead_gradients_are_reported(scenes):
    detector = network(scenes)
    assert evaluate(detector, scenes.train, BOUNDED[:1]).dead_gradients == [False] * 7
    detector.normalize = nn.Sequential(Blind(), detector.normalize)
    assert evaluate(detector, scenes.train, BOUNDED[:1]).dead_gradients == [True] * 7


def test_float32_takes_over_where_half_precision_loses_the_gradient(scenes, monkeypatch):
    def frozen(model, precision, passes=0):
        exact = FrozenCopy(model, "float32")
        return exact if precision == "float32" else lambda images: exact(Blind()(images))

    detector = network(scenes)
    expected = attacked(detector, scenes.test, BOUNDED[:1], precision="float32")
    monkeypatch.setattr(evaluation, "FrozenCopy", frozen)
    monkeypatch.setattr(evaluation, "compute_dtype", lambda *_: torch.float16)
    torch.testing.assert_close(attacked(detector, scenes.test, BOUNDED[:1]), expected)


def test_difficult_objects_are_scored_but_not_attacked(scenes):
    split = dataclasses.replace(scenes.test, difficult=[np.ones_like(each) for each in scenes.test.difficult])
    found = evaluate(network(scenes), split, BOUNDED[:1])
    assert found.largest_change[BOUNDED[0].key] == 0
    assert all(len(flags) and all(flags) for flags in found.records["difficult"].to_pylist())


def test_a_users_attack_is_held_to_its_budget(scenes):
    class Shift(DetectorAttack):
        eps: float = 4 / 255
        by: str = "0.5"

        def perturb(self, network, images, targets, generators):
            return images + float(self.by)

    assert evaluate(network(scenes), scenes.test, [Shift()]).largest_change[Shift().key] == pytest.approx(4 / 255, 1e-4)
    with pytest.raises(InputError, match="finite images"):
        evaluate(network(scenes), scenes.test, [Shift(by="nan")])


def test_labels_name_what_differs_from_the_paper():
    assert [attack.label for attack in (ACls(), ALoc(), CWA(), DAG())] == ["A_cls", "A_reg", "CWA", "DAG"]
    assert BOUNDED[-1].label == "A_cls α=2/255 T=3 random start"
