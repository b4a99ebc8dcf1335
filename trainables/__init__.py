"""Classification: models, attacks, methods and their evaluation. Nothing here needs Ray."""

from trainables.attacks import FGSM, PGD, Attack, Clean
from trainables.evaluation import AttackResult, evaluate

__all__ = ["FGSM", "PGD", "Attack", "AttackResult", "Clean", "evaluate"]
