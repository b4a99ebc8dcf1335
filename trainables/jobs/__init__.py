"""The classification jobs that a search space is made of."""

from trainables.jobs.evaluate import Evaluate
from trainables.jobs.existing import Existing, Stored
from trainables.jobs.search import Search
from trainables.jobs.train import ModelJob, Train

__all__ = ["Evaluate", "Existing", "ModelJob", "Search", "Stored", "Train"]
