import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

from detection import losses
from detection.boxes import Objects, Outputs
from detection.ssd import SSD
from ops.bench.cases.detector_pgd import mmdet_samples, mmdet_twin


@pytest.fixture(scope="module")
def detector():
    return SSD(width=8, weights=None).build(["a", "b", "c"], 64).eval()


@pytest.fixture(scope="module")
def twin(detector):
    return mmdet_twin(detector)


def random_objects(seed, counts=(3, 0, 1, 90)):
    """The last image is so crowded that objects share their best prior, and negatives run out."""
    random = np.random.default_rng(seed)
    corners = [random.uniform(0, 40, (count, 2)) for count in counts]
    boxes = [np.hstack([each, each + random.uniform(2, 24, each.shape)]).astype(np.float32) for each in corners]
    return [Objects(each, random.integers(0, 3, len(each))) for each in boxes]


@pytest.mark.parametrize("seed", range(4))
def test_the_batched_loss_equals_mmdets(detector, twin, seed):
    objects, images = random_objects(seed), torch.rand(4, 3, 64, 64, requires_grad=True)
    samples = mmdet_samples(objects, 64, "cpu")
    theirs = {name: torch.stack(each).flatten() for name, each in twin.loss(detector.inputs(images), samples).items()}
    outputs, targets = detector(images), detector.targets(objects)
    torch.testing.assert_close(losses.class_loss(outputs, targets) / targets.positives, theirs["loss_cls"])
    torch.testing.assert_close(losses.box_loss(outputs, targets) / targets.positives, theirs["loss_bbox"])
    total = sum(each.sum() for each in theirs.values())
    torch.testing.assert_close(
        *(torch.autograd.grad(x, images) for x in (losses.detection_loss(outputs, targets), total))
    )
    torch.testing.assert_close(sum(detector.model(detector.inputs(images), samples, "loss").values()), total)


def test_images_without_objects_or_area_give_no_loss(detector):
    flat = Objects(np.array([[5, 5, 5, 20]], np.float32), np.array([1]))
    targets = detector.targets([*random_objects(0, [0]), flat])
    assert losses.detection_loss(detector(torch.rand(2, 3, 64, 64)), targets) == 0


def test_class_wise_loss_weighs_each_class_equally(detector):
    targets = detector.targets(random_objects(1))
    outputs = Outputs(torch.randn(*targets.labels.shape, 4), torch.randn(targets.offsets.shape))
    for image, found in enumerate(losses.class_wise_loss(outputs, targets)):
        labels = targets.labels[image]
        errors = F.cross_entropy(outputs.logits[image], labels, reduction="none")
        errors += F.smooth_l1_loss(outputs.offsets[image], targets.offsets[image], reduction="none").sum(1)
        means = [errors[labels == label].mean() for label in range(3) if (labels == label).any()]
        assert found == pytest.approx(np.mean(means) if means else 0, rel=1e-5)


def test_consistency_is_the_jensen_shannon_divergence():
    from mmdet.registry import MODELS

    first, second = 3 * torch.randn(2, 2, 9, 4, dtype=torch.float64)
    counted = torch.rand(2, 9) < 0.5
    expected = jensenshannon(first.softmax(2), second.softmax(2), axis=2) ** 2
    assert losses.consistency_loss(first, second) == pytest.approx(expected.mean())
    assert MODELS.build({"type": "ConsistencyLoss"})(first, second, counted) == pytest.approx(
        5 * expected[counted].mean()
    )
    opposite = torch.tensor([[1e4, -1e4]], requires_grad=True)
    largest = losses.consistency_loss(opposite, -opposite)
    assert largest.item() == pytest.approx(math.log(2))
    assert torch.autograd.grad(largest, opposite)[0].isfinite().all()


def test_the_other_terms_by_hand():
    from mmdet.registry import MODELS

    grey = torch.full((2, 3, 4, 4), 0.5)
    assert MODELS.build({"type": "ReconstructionLoss"})(grey + 0.1, grey) == pytest.approx(0.16 * 2.55)
    mean, log_variance = torch.randn(2, 50)
    expected = kl_divergence(Normal(mean, (log_variance / 2).exp()), Normal(0, 1)).mean().item()
    assert losses.latent_loss(mean, log_variance) == pytest.approx(expected, rel=1e-5)
    one, other = torch.eye(4)[[0, 0, 0]], torch.eye(4)[[1, 1]]
    assert losses.triplet_loss(one, other) == 0
    assert losses.triplet_loss(one, one) == pytest.approx(0.6)
    assert losses.triplet_loss(one[:1], other[:1]) == 0


def test_detections_equal_those_of_mmdets_predict():
    from mmdet.structures import DetDataSample

    detector, images = SSD(width=8, weights=None, priors="voc").build(["a", "b"], 32).eval(), torch.rand(2, 3, 32, 32)
    assert len(detector.priors) < 200  # So that the limit per class, which mmdet lacks, plays no part.
    for convolutions in detector.model.bbox_head.cls_convs:
        torch.nn.init.normal_(convolutions[0].bias)  # No ties.
    samples = [DetDataSample(metainfo={"img_shape": (32, 32), "scale_factor": (1, 1)}) for _ in images]
    with torch.no_grad():
        predicted = detector.model(detector.inputs(images), samples, "predict")
    for ours, theirs in zip(detector.detect(images), predicted, strict=True):
        assert len(ours["scores"]) > 3
        torch.testing.assert_close(ours["scores"], theirs.pred_instances.scores)
        torch.testing.assert_close(ours["boxes"], theirs.pred_instances.bboxes)
        assert torch.equal(ours["labels"], theirs.pred_instances.labels)
