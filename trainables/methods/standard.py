"""STD: cross-entropy on clean images."""

from torch import Tensor
from torch.nn.functional import cross_entropy

from trainables.methods.base import Batch, Method, Training


class Standard(Method):
    name = "STD"

    def loss(self, training: Training, batch: Batch) -> Tensor:
        return cross_entropy(training.model(batch.images), batch.labels)
