import pytest
import torch

from detection.attacks import ACls, ALoc
from detection.augment import Augmenter
from detection.losses import image_loss
from detection.methods import CWAT, MTD, MAConvSSD, RobustDet, Training
from detection.ssd import SSD
from harness.engine.recipe import Recipe
from harness.engine.train import fit


def training_of(scenes, method, steps=3, backbone="vgg16"):
    torch.manual_seed(0)
    detector = SSD(backbone=backbone, width=8, weights=None).build(scenes.classes, 64, method.parts)
    recipe = Recipe(optimizer="sgd", lr=1e-3, batch_size=4, steps=steps, clip_norm=35)
    return Training(detector, recipe, 0, Augmenter(scenes.train, "ssd", torch.device("cpu")))


def train(training, method, monitor=None):
    fit(training, lambda at: method.loss(training, at), training.images, monitor)
    return training.model.state_dict()


class Checkpoints:
    def __init__(self, resume=None):
        self.saved, self.resume = [], resume
        self.save_checkpoint, self.log = self.saved.append, len

    def checkpoint_due(self):
        return self.resume is None

    def load_checkpoint(self):
        return self.resume


@pytest.mark.parametrize("method", [CWAT(), MAConvSSD(), RobustDet(consistency=5, weights=None)], ids=lambda m: m.label)
def test_every_weight_trains_and_a_resumed_replay_matches_an_unbroken_one(scenes, method):
    first, training = Checkpoints(), training_of(scenes, method)
    unbroken = train(training, method, first)
    assert all(parameter.grad is not None for parameter in training.model.parameters())
    resumed = train(training_of(scenes, method), method, Checkpoints(first.saved[2]))
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_replay_attacks_the_same_images_further_and_then_draws_anew(scenes):
    seen = []

    class Watched(MTD):
        def mixed_loss(self, training, mixed):
            seen.append(mixed)
            return super().mixed_loss(training, mixed)

    method = Watched(eps=2 / 255, step_size=1 / 255, replays=3)
    train(training_of(scenes, method, steps=4), method)
    changes = [255 * (mixed.images - mixed.originals).abs() for mixed in seen]
    assert [round(float(change[2:].max())) for change in changes] == [1, 2, 2, 1]
    assert not any(change[:2].any() for change in changes)
    assert [torch.equal(mixed.originals[2:], seen[0].originals[2:]) for mixed in seen] == [True, True, True, False]
    assert not torch.equal(seen[0].images[:2], seen[1].images[:2])


def test_mtd_keeps_the_worse_step_for_each_image(scenes):
    training = training_of(scenes, MTD())
    batch, network = training.batch(torch.arange(7)), training.frozen
    steps = [attack.advance(network, batch.images, batch.targets, None, 1) for attack in (ACls(), ALoc())]
    candidates = torch.stack([image_loss(network(images), batch.targets) for images in steps])
    chosen = MTD().advance(network, batch.images, batch.targets, batch.images)
    torch.testing.assert_close(image_loss(network(chosen), batch.targets), candidates.amax(0))


def test_reconstructions_leave_batchnorm_statistics_alone(scenes):
    means = []
    for method in (MAConvSSD(), MAConvSSD(consistency=0)):
        means.append(train(training_of(scenes, method, 1, "resnet18"), method)["model.backbone.bn1.running_mean"])
    assert means[0].any()
    assert torch.equal(*means)


def test_freezing_batchnorm_leaves_the_new_decoder_normalised(scenes):
    training = training_of(scenes, MAConvSSD(), backbone="resnet18")
    training.recipe = training.recipe.replace(freeze_bn=True)
    training.train_mode()
    layers = training.model.model.named_modules()
    live = {name.split(".")[0] for name, layer in layers if isinstance(layer, torch.nn.BatchNorm2d) and layer.training}
    assert live == {"decoder"}
