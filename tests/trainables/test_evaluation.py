import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from harness.config import Pixels
from harness.errors import InputError
from tests.support.small_models import EPS, trained
from trainables import APGD, FGSM, PGD, Attack, AutoAttack, Clean, Noise, Square, evaluate, evaluation
from trainables.attacks.victim import Outcome


class Unruly(Attack):
    """A user's attack that breaks every rule it can."""

    eps: Pixels

    def perturb(self, network, images, labels, generator=None):
        moved = images.clone().requires_grad_()
        F.cross_entropy(network(moved), labels).backward()
        return images.add_(5 * moved.grad.sign() + torch.randn_like(images))


ATTACKS = [
    PGD(eps=EPS, step_size=EPS / 8, steps=3),
    PGD(eps=EPS, step_size=EPS / 8, steps=9),
    PGD(eps=EPS / 2, step_size=EPS / 8, steps=6, score="last"),
    PGD(eps=EPS, step_size=EPS / 8, steps=4, random_start=True, restarts=2),
    FGSM(eps=EPS),
    APGD(eps=EPS, steps=5),
    APGD(eps=EPS, steps=3, loss="targeted_dlr"),
    Square(eps=EPS, queries=10),
    Noise(eps=EPS),
    Unruly(eps=EPS),
    AutoAttack(eps=EPS).smoke(),
]


@pytest.fixture
def case():
    model, images, labels = trained()
    return copy.deepcopy(model), images[:50].clone(), labels[:50]


def predictions(results):
    return [result.prediction.tolist() for result in results]


def test_no_budget_gives_the_clean_predictions(case):
    model, images, _ = case
    results = evaluate(*case, [Clean(), *(attack.replace(eps=0) for attack in ATTACKS)])
    assert predictions(results) == [model(images).argmax(1).tolist()] * len(results)


@pytest.mark.parametrize("attack", ATTACKS[:-1], ids=lambda attack: attack.label)
def test_the_model_only_judges_images_within_the_budget(case, attack):
    model, images, labels = case
    images, seen = (images * 6 - 2.5).clamp(0, 1), []
    model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach().clone()))
    evaluate(model, images, labels, [attack], precision="float32")
    seen = torch.cat(seen)
    distances = torch.cdist(seen.flatten(1), images.flatten(1), p=float("inf")).amin(1)
    assert attack.eps / 4 < distances.max() <= attack.eps + 1e-6 and seen.min() >= 0 and seen.max() <= 1


def test_a_result_does_not_depend_on_the_other_attacks(case):
    alone = [evaluate(*case, [attack])[0] for attack in ATTACKS]
    assert predictions(evaluate(*case, ATTACKS + ATTACKS[:2])) == predictions(alone + alone[:2])


def test_random_draws_follow_the_seed_and_the_id(monkeypatch, case):
    model, images, labels = case
    attacks, ids = [Noise(eps=0.5), Square(eps=2 * EPS, queries=8)], [f"image {n}" for n in range(50)]
    expected = evaluate(*case, attacks, ids=ids)
    assert predictions(evaluate(*case, attacks, ids=ids, seed=1)) != predictions(expected)
    monkeypatch.setattr(evaluation, "_POOL_IMAGES", 21)
    backwards = evaluate(model, images.flip(0), labels.flip(0), attacks, ids=ids[::-1], batch_size=7)
    assert [found[::-1] for found in predictions(backwards)] == predictions(expected)


def test_nothing_of_the_callers_changes(case):
    model, images, _ = case
    model.train()[2].eval()
    model[1].weight.requires_grad_(False)

    def state():
        flags = [m.training for m in model.modules()] + [(p.requires_grad, p.grad) for p in model.parameters()]
        return flags, [t.tolist() for t in (*model.state_dict().values(), images, torch.get_rng_state())]

    before = state()
    evaluate(*case, ATTACKS)
    assert state() == before


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_the_callers_mode_changes_no_result(case, mode):
    model, images, labels = case
    expected = evaluate(*case, ATTACKS[:2])
    with mode():
        assert predictions(evaluate(model, images.clone(), labels.clone(), ATTACKS[:2])) == predictions(expected)


def test_a_uint8_memory_map_equals_its_floats(case, tmp_path):
    model, images, labels = case
    pixels = (images * 255).round().byte()
    np.save(tmp_path / "images.npy", pixels.permute(0, 2, 3, 1).numpy())
    mapped = evaluate(model, np.load(tmp_path / "images.npy", mmap_mode="r"), labels.tolist(), ATTACKS[:4])
    assert predictions(mapped) == predictions(evaluate(model, pixels / 255, labels, ATTACKS[:4]))


def test_only_the_model_itself_can_declare_an_image_broken(monkeypatch, case):
    expected = evaluate(*case, ATTACKS[:2], precision="float32")

    def false_alarms(model, **_):
        def network(images):  # The gradient of the cross-entropy keeps its direction, but a fifth class always wins.
            logits = model(images)
            return torch.cat([logits, logits.amax(1, keepdim=True) + 0.001], 1)

        return network

    monkeypatch.setattr(evaluation, "FrozenCopy", false_alarms)
    for result, plain in zip(evaluate(*case, ATTACKS[:2]), expected, strict=True):
        assert result.prediction.max() < 4 and result.accuracy >= plain.accuracy - 0.04


def test_gradients_lost_by_the_fast_copy_are_redone_in_float32(monkeypatch, case):
    expected = evaluate(*case, ATTACKS[:2], precision="float32")
    monkeypatch.setattr(evaluation, "FrozenCopy", lambda model, **_: lambda x: model(x.detach() + 0 * x))
    results = evaluate(*case, ATTACKS[:2])
    assert predictions(results) == predictions(expected) and not results[1].dead_gradient.any()


def test_any_object_with_run_plugs_in_and_sees_the_ids(case):
    class Paste:
        target = 2

        def run(self, victim, batch):
            return Outcome.of(torch.tensor([int(name) % 4 for name in batch.ids]))

    (result,) = evaluate(*case, [Paste()], ids=np.arange(50))
    assert (result.accuracy, result.target) == (1, 2)


def test_a_subclass_of_pgd_keeps_its_own_steps(case):
    class Idle(PGD):
        def perturb(self, network, images, labels, generator=None):
            return images

    idle, clean = evaluate(*case, [Idle(eps=0.5, step_size=0.1, steps=5), Clean()])
    assert idle.accuracy == clean.accuracy > 0.8
    with pytest.raises(InputError, match="only to PGD's own steps"):
        Idle(eps=0.5, step_size=0.1, steps=5, score="last")


def test_running_out_of_memory_repeats_the_same_passes_then_names_the_setting(case):
    expected, failures = evaluate(*case, ATTACKS[:4]), [1]

    def run_out(module, inputs):
        if inputs[0].requires_grad and failures[0]:
            failures[0] -= 1
            raise torch.OutOfMemoryError("CUDA out of memory")

    case[0].register_forward_pre_hook(run_out)
    assert predictions(evaluate(*case, ATTACKS[:4])) == predictions(expected) and failures == [0]
    failures[0] = 2
    with pytest.raises(torch.OutOfMemoryError, match="smaller batch_size"):
        evaluate(*case, ATTACKS[:4])


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda x, y: {"images": x * 255}, "Divide by 255"),
        (lambda x, y: {"images": x * float("nan")}, r"in \[0, 1\]"),
        (lambda x, y: {"images": x.permute(0, 2, 3, 1)}, "permute"),
        (lambda x, y: {"images": (x * 255).byte()}, "permute"),
        (lambda x, y: {"images": x[0]}, r"found shape \(3, 12, 12\)"),
        (lambda x, y: {"images": x[:0], "labels": y[:0]}, "one or more"),
        (lambda x, y: {"labels": y[1:]}, "50 integer labels"),
        (lambda x, y: {"labels": y.float()}, "integer labels"),
        (lambda x, y: {"labels": y + 1}, "below 4"),
        (lambda x, y: {"labels": y - 1}, "from 0"),
        (lambda x, y: {"ids": ["a"]}, "50 ids"),
        (lambda x, y: {"attacks": Clean()}, "a list of attacks"),
        (lambda x, y: {"attacks": [Attack()]}, "must define perturb"),
        (lambda x, y: {"precision": "float16"}, "float32"),
        (lambda x, y: {"batch_size": 0}, "batch_size"),
        (lambda x, y: {"model": torch.nn.Identity()}, "Expected logits"),
    ],
)
def test_bad_input_says_what_to_do(case, change, message):
    model, images, labels = case
    with pytest.raises(InputError, match=message):
        evaluate(**{"model": model, "images": images, "labels": labels, "attacks": [Clean()]} | change(images, labels))


def test_importing_it_loads_nothing_heavy():
    code = "import sys; from trainables import PGD, evaluate; print({'ray', 'mlflow', 'timm'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_an_exported_model_is_attacked_like_its_source(case):
    model, images, labels = case
    exported = torch.export.export(model, (images,), dynamic_shapes=({0: torch.export.Dim("images")},)).module()
    found = evaluate(exported, images, labels, ATTACKS[:2])
    assert predictions(found) == predictions(evaluate(*case, ATTACKS[:2], precision="float32"))
