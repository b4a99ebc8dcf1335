"""The losses of the detectors and their attacks. Those of attacks are per image, so batching changes nothing."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from detection.boxes import Outputs, Targets

NEGATIVES_PER_POSITIVE = 3


def _cross_entropy(logits: Tensor, targets: Targets) -> Tensor:
    return logits.logsumexp(2) - logits.gather(2, targets.labels[..., None])[..., 0]


def _smooth_l1(outputs: Outputs, targets: Targets) -> Tensor:
    errors = F.smooth_l1_loss(outputs.offsets, targets.offsets.to(outputs.offsets.dtype), reduction="none").sum(2)
    return errors * targets.positive


def _mined(errors: Tensor, targets: Targets) -> Tensor:
    most = min(NEGATIVES_PER_POSITIVE * int(targets.counts.max()), errors.shape[1])
    hardest = errors.detach().masked_fill(targets.positive, -1).topk(most).indices
    quota = NEGATIVES_PER_POSITIVE * targets.positive.sum(1, keepdim=True)
    within = torch.arange(most, device=errors.device) < quota
    return torch.zeros_like(targets.positive).scatter_(1, hardest, within) | targets.positive


def counted_priors(logits: Tensor, targets: Targets) -> Tensor:
    """N x P bool: the positives, and each image's hardest negatives, three per positive."""
    return _mined(_cross_entropy(logits.detach(), targets), targets)


def class_loss(outputs: Outputs, targets: Targets) -> Tensor:
    """Per image: cross-entropy summed over the positives and the hardest negatives."""
    errors = _cross_entropy(outputs.logits, targets)
    return (errors * _mined(errors, targets)).sum(1)


def box_loss(outputs: Outputs, targets: Targets) -> Tensor:
    """Per image: smooth L1 summed over the positives."""
    return _smooth_l1(outputs, targets).sum(1)


def image_loss(outputs: Outputs, targets: Targets) -> Tensor:
    """Per image: the sum of those two."""
    return class_loss(outputs, targets) + box_loss(outputs, targets)


def detection_loss(outputs: Outputs, targets: Targets) -> Tensor:
    """L_det = L_cls + L_loc of a batch, divided by its number of positives."""
    return image_loss(outputs, targets).sum() / targets.positives


def class_wise_loss(outputs: Outputs, targets: Targets) -> Tensor:
    """Per image: the mean over the classes present of their positives' mean cross-entropy plus smooth L1."""
    errors = _cross_entropy(outputs.logits, targets) + _smooth_l1(outputs, targets)
    members = F.one_hot(targets.labels, outputs.logits.shape[2])[..., :-1].sum(1)
    sizes = F.pad(members, (0, 1), value=1).gather(1, targets.labels)
    return (errors * targets.positive / sizes).sum(1) / (members > 0).sum(1).clamp(min=1)


def reconstruction_loss(reconstructed: Tensor, clean: Tensor) -> Tensor:
    """L_rec: 255 times the mean squared error of images in [0, 1]."""
    return 255 * F.mse_loss(reconstructed.to(clean.dtype), clean)


def consistency_loss(first: Tensor, second: Tensor, counted: Tensor | None = None, temperature: float = 1) -> Tensor:
    """L_cr: the Jensen-Shannon divergence of two sets of logits (..., classes), in nats, averaged where `counted`."""
    dtype = torch.promote_types(first.dtype, torch.float32)
    log_p, log_q = (F.log_softmax(logits.to(dtype) / temperature, -1) for logits in (first, second))
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    divergence = (log_p.exp() * (log_p - log_mean) + log_q.exp() * (log_q - log_mean)).sum(-1) / 2
    return divergence.mean() if counted is None else (divergence * counted).sum() / counted.sum().clamp(min=1)


def latent_loss(mean: Tensor, log_variance: Tensor) -> Tensor:
    """L_KL: the mean divergence of each latent value's Gaussian from the standard one."""
    mean, log_variance = mean.float(), log_variance.float()
    return (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2


def triplet_loss(clean: Tensor, adversarial: Tensor, margin: float = 0.6) -> Tensor:
    """L_tri on the discriminator's outputs: each pair of one kind against a random image of the other kind."""
    terms = []
    for same, other in ((clean, adversarial), (adversarial, clean)):
        anchors, partners = same[torch.triu_indices(len(same), len(same), 1, device=same.device)]
        strangers = other[torch.randint(len(other), (len(anchors),), device=other.device)]
        terms.append(F.relu((anchors - partners).square().sum(1) - (anchors - strangers).square().sum(1) + margin))
    joined = torch.cat(terms)
    return joined.sum() / max(1, len(joined))
