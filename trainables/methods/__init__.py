"""Ways to train a classifier, a file each."""

from trainables.methods.base import Batch, Method, Training
from trainables.methods.pgd import PGDTraining
from trainables.methods.standard import Standard

__all__ = ["Batch", "Method", "PGDTraining", "Standard", "Training"]
