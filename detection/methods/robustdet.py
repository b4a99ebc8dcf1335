"""RobustDet (Dong et al., 2022): kernels mixed by a discriminator of adversarial images, and a variational decoder."""

from typing import Self

import torch
from pydantic import NonNegativeFloat

from detection.losses import detection_loss, latent_loss, reconstruction_loss, triplet_loss
from detection.methods.base import Training
from detection.methods.maconv import Reconstructing
from detection.methods.replay import Mixed
from detection.network import Detector
from detection.ssd import IMAGENET, SSD, Parts, Pretrained
from harness.engine.train import Losses
from harness.errors import InputError
from harness.site import Site


class RobustDet(Reconstructing, Pretrained):
    """L = 0.75 (L_det + 3 L_tri) + 0.16 L_rec + (5/255) L_KL. `weights` are those of the discriminator, a ResNet-18.

    The MAConv paper also calls it DynamicConv, and adds L_cr to it in an ablation.
    """

    parts = Parts(decoder=True, dynamic=True)

    consistency: NonNegativeFloat = 0.0

    @property
    def label(self) -> str:
        return self.name or ("RobustDet with L_cr" if self.consistency else "RobustDet")

    def imagenet_arch(self) -> str:
        return "resnet18"

    def smoke(self) -> Self:
        return self.replace(weights=None)

    def passes(self) -> float:
        return super().passes() + 3

    def validate_model(self, model: SSD) -> None:
        if model.width != 64 and self.weights == IMAGENET:
            raise InputError("The discriminator of a narrow SSD has no ImageNet weights. Use RobustDet(weights=None).")

    def start(self, detector: Detector, site: Site) -> None:
        self.load_into(detector.model.discriminator, site)

    def mixed_loss(self, training: Training, mixed: Mixed) -> Losses:
        detector, clean, count = training.model, mixed.clean, len(mixed.images)
        shares = detector.model.discriminator(detector.inputs(mixed.images))
        # The clean images come again under the adversarial ones' kernels, which must serve both.
        again = mixed.images[:clean]
        trace = detector.trace(torch.cat([mixed.images, again]), torch.cat([shares, shares[-clean:].detach()]))
        assert trace.log_variance is not None
        reconstructed = detector.reconstruct(trace.latent)
        l_det = detection_loss(trace.outputs, mixed.targets.join(mixed.targets.take(slice(clean))))
        l_tri = triplet_loss(shares[:clean], shares[clean:])
        l_rec = reconstruction_loss(reconstructed, torch.cat([mixed.originals, again]))
        l_kl = latent_loss(trace.mean, trace.log_variance)
        l_cr = self.l_cr(training, mixed, trace.outputs.logits[:count], reconstructed[:count])
        loss = 0.75 * (l_det + 3 * l_tri) + self.reconstruction * l_rec + 5 / 255 * l_kl + self.consistency * l_cr
        return {"loss": loss, "l_det": l_det, "l_tri": l_tri, "l_rec": l_rec, "l_kl": l_kl, "l_cr": l_cr}
