"""Class-wise adversarial training (Chen et al., 2021)."""

from torch import Tensor

from detection.attacks import CWA, Network
from detection.boxes import Targets
from detection.methods.replay import Replay


class CWAT(Replay):
    """The attack steps follow the class-wise loss. The weights still follow SSD's own."""

    def passes(self) -> float:
        return 4.0

    def advance(self, network: Network, images: Tensor, targets: Targets, current: Tensor) -> Tensor:
        return CWA(eps=self.eps, step_size=self.step_size).advance(network, images, targets, current, 1)
