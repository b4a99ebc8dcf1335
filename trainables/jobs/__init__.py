"""The classification jobs that a search space is made of."""

from trainables.jobs.best import Best
from trainables.jobs.evaluate import Evaluate
from trainables.jobs.existing import Existing, Stored
from trainables.jobs.patch import CraftPatch, PatchAttack
from trainables.jobs.patch_figures import PatchFigures
from trainables.jobs.search import Search
from trainables.jobs.train import ModelJob, Train

__all__ = [
    "Best",
    "CraftPatch",
    "Evaluate",
    "Existing",
    "ModelJob",
    "PatchAttack",
    "PatchFigures",
    "Search",
    "Stored",
    "Train",
]
