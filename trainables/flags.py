"""Signs, in an evaluation's own outcomes, that a classifier's robustness is overstated."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from harness.results import flags as general
from harness.results.layout import Flag
from trainables.attacks import PGD, Attack, Square
from trainables.evaluation import AttackResult

ONE_CLASS_SHARE = 0.9
HUGE_EPS = 0.5
"""A budget that can turn any image plain grey, so that no honest model keeps its accuracy."""
HUGE_EPS_ACCURACY = 0.1
NOISE_SHARE = 0.02
NOISE_IMAGES = 2
"""An honest model loses a few images to one attack and not another by chance: this share, or this many."""


def find_flags(labels: np.ndarray, clean: AttackResult, results: Mapping[Attack, AttackResult]) -> list[Flag]:
    found = _one_class(labels, np.asarray(clean.prediction))
    for attack, result in results.items():
        # Only images left standing matter: a dead gradient on a broken one hides nothing.
        found += general.dead_gradients(attack.key, np.asarray(result.dead_gradient & result.correct))
        if isinstance(attack, PGD) and not attack.random_start:
            found += general.unreachable_eps(attack.key, attack.eps, attack.step_size, attack.steps)
    noise = max(NOISE_IMAGES, NOISE_SHARE * len(labels))
    correct = {attack: np.asarray(result.correct) for attack, result in results.items() if linf_eps(attack) is not None}
    return [*found, *_black_box_wins(correct, noise), *_does_not_fall(correct, noise)]


def linf_eps(attack: Attack) -> float | None:
    """The attack's l-infinity budget, if it has one."""
    eps = getattr(attack, "eps", None)
    return eps if isinstance(eps, float) else None


def _one_class(labels: np.ndarray, predictions: np.ndarray) -> list[Flag]:
    commonest = np.bincount(predictions).argmax()
    others = predictions[labels != commonest]
    if not len(others) or (others == commonest).mean() < ONE_CLASS_SHARE:
        return []
    why = (
        f"The model gives one class to {(predictions == commonest).mean():.0%} of the clean images, "
        "so what survives an attack is that class's share and not robustness."
    )
    return [Flag(name="one class", explanation=why)]


def _black_box_wins(correct: Mapping[Attack, np.ndarray], noise: float) -> list[Flag]:
    for black in (attack for attack in correct if isinstance(attack, Square)):
        white = [
            ok for attack, ok in correct.items() if not isinstance(attack, Square) and linf_eps(attack) == black.eps
        ]
        if white and (count := int((np.all(white, 0) & ~correct[black]).sum())) > noise:
            why = (
                f"Square, which uses no gradients, broke {count} images that every gradient attack left standing. "
                "The model hides its gradients, and stronger attacks may lower its score further."
            )
            return [Flag(name="black box beats white box", explanation=why)]
    return []


def _does_not_fall(correct: Mapping[Attack, np.ndarray], noise: float) -> list[Flag]:
    reasons, series = [], defaultdict(list)
    for attack, ok in correct.items():
        series[attack.model_copy(update={"eps": 0.0})].append((linf_eps(attack), int(ok.sum())))
        huge = isinstance(attack, PGD) and min(attack.eps, attack.step_size * attack.steps) >= HUGE_EPS
        if huge and ok.sum() > max(noise, HUGE_EPS_ACCURACY * len(ok)):
            reasons.append(
                f"Accuracy is still {ok.mean():.0%} at ε = {linf_eps(attack):g}, enough to grey out any image"
            )
    for points in series.values():
        standing = np.array([count for _, count in sorted(points)])
        if (standing - np.minimum.accumulate(standing)).max() > noise:
            reasons.append("Accuracy rises with ε")
    why = "so the attack is failing, or the model ignores its input."
    return [Flag(name="accuracy does not fall with ε", explanation=f"{reason}, {why}") for reason in reasons[:1]]
