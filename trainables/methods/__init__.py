"""Ways to train a classifier, a file each."""

from trainables.methods.base import Batch, Method, Training
from trainables.methods.fast import FastTraining
from trainables.methods.pgd import PGDTraining
from trainables.methods.standard import Standard
from trainables.methods.trades import TRADES

__all__ = ["TRADES", "Batch", "FastTraining", "Method", "PGDTraining", "Standard", "Training"]
