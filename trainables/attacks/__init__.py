"""Attacks on classifiers."""

from trainables.attacks.base import Attack, Clean
from trainables.attacks.pgd import FGSM, PGD

__all__ = ["FGSM", "PGD", "Attack", "Clean"]
