"""The classification jobs that a search space is made of."""

from trainables.jobs.evaluate import Evaluate
from trainables.jobs.train import ModelJob, Train

__all__ = ["Evaluate", "ModelJob", "Train"]
