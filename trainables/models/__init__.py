"""Classifiers that take images in [0, 1] and return logits."""

from trainables.models.classifier import Classifier
from trainables.models.network import Network

__all__ = ["Classifier", "Network"]
