"""Classification: models, attacks, methods and their evaluation. Nothing here needs Ray."""

from trainables.attacks import APGD, FGSM, PGD, Attack, AutoAttack, Clean, Noise, Square
from trainables.evaluation import AttackResult, evaluate

__all__ = ["APGD", "FGSM", "PGD", "Attack", "AttackResult", "AutoAttack", "Clean", "Noise", "Square", "evaluate"]
