"""Attacks on classifiers."""

from trainables.attacks.apgd import APGD
from trainables.attacks.autoattack import AutoAttack
from trainables.attacks.base import Attack, Clean
from trainables.attacks.noise import Noise
from trainables.attacks.normalized import NormalizedPGD
from trainables.attacks.patch import Pasted, Patch
from trainables.attacks.patch_placement import Placement
from trainables.attacks.pgd import FGSM, PGD
from trainables.attacks.square import Square

__all__ = [
    "APGD",
    "FGSM",
    "PGD",
    "Attack",
    "AutoAttack",
    "Clean",
    "Noise",
    "NormalizedPGD",
    "Pasted",
    "Patch",
    "Placement",
    "Square",
]
