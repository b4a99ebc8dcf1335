"""Ways to train a detector, a file each. A method is its loss; the loop is the engine's."""

from detection.methods.base import Batch, CleanSSD, DetectorMethod, Training
from detection.methods.cwat import CWAT
from detection.methods.maconv import MAConvSSD
from detection.methods.mtd import MTD
from detection.methods.replay import Replay
from detection.methods.robustdet import RobustDet

__all__ = ["CWAT", "MTD", "Batch", "CleanSSD", "DetectorMethod", "MAConvSSD", "Replay", "RobustDet", "Training"]
