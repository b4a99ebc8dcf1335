"""The detection jobs that a search space is made of."""

from detection.jobs.draw import DrawDetectors
from detection.jobs.evaluate import EvaluateDetector
from detection.jobs.existing import ExistingDetector, StoredDetector
from detection.jobs.train import DetectorJob, TrainDetector

__all__ = ["DetectorJob", "DrawDetectors", "EvaluateDetector", "ExistingDetector", "StoredDetector", "TrainDetector"]
