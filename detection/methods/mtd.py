"""Multi-task domain training (Zhang and Wang, 2019)."""

import torch
from torch import Tensor

from detection.attacks import ACls, ALoc, Network
from detection.boxes import Targets
from detection.losses import image_loss
from detection.methods.replay import Replay


class MTD(Replay):
    """Each image takes a step of A_cls or of A_loc, whichever raises its whole loss more."""

    def passes(self) -> float:
        return 6.0

    def advance(self, network: Network, images: Tensor, targets: Targets, current: Tensor) -> Tensor:
        attacks = (kind(eps=self.eps, step_size=self.step_size) for kind in (ACls, ALoc))
        by_class, by_box = (attack.advance(network, images, targets, current, 1) for attack in attacks)
        with torch.no_grad():
            worse = image_loss(network(by_class), targets) >= image_loss(network(by_box), targets)
        return torch.where(worse.view(-1, 1, 1, 1), by_class, by_box)
