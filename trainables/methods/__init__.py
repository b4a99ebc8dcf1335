"""Ways to train a classifier, a file each."""

from trainables.methods.base import Batch, Method, Training
from trainables.methods.fast import FastTraining
from trainables.methods.mtard import MTARD
from trainables.methods.mtfm import MTFM
from trainables.methods.patch import PatchTraining
from trainables.methods.pgd import PGDTraining
from trainables.methods.standard import Standard
from trainables.methods.teachers import PAPER_PGD
from trainables.methods.trades import TRADES
from trainables.methods.transfer import Transfer

__all__ = [
    "MTARD",
    "MTFM",
    "PAPER_PGD",
    "TRADES",
    "Batch",
    "FastTraining",
    "Method",
    "PGDTraining",
    "PatchTraining",
    "Standard",
    "Training",
    "Transfer",
]
