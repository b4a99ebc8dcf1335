import pytest
import torch

from trainables.gradcam import grad_cam
from trainables.models import Classifier


def tokens_as_maps(tokens):
    return tokens[:, 1:].reshape(len(tokens), 4, 4, -1).permute(0, 3, 1, 2)


@pytest.mark.parametrize("arch", ["resnet18", "test_vit"])
def test_it_equals_the_grad_cam_package(arch):
    theirs = pytest.importorskip("pytorch_grad_cam")
    torch.manual_seed(0)
    is_resnet = arch == "resnet18"
    network = Classifier(arch=arch, weights=None, width=8 if is_resnet else None).build(5, 64).eval()
    images = torch.rand(3, 3, 64, 64)
    maps, predictions = grad_cam(network, images)
    assert all(parameter.grad is None for parameter in network.parameters())
    layer, reshape = (network.body.layer4, None) if is_resnet else (network.body.blocks[-1].norm1, tokens_as_maps)
    with theirs.GradCAM(network, [layer], reshape_transform=reshape) as cam:
        expected = torch.from_numpy(cam(images, targets=None))
    assert expected.max() > 0.99 and torch.equal(predictions, network(images).argmax(1))
    torch.testing.assert_close(maps, expected, atol=1e-3, rtol=0)


def test_a_single_position_gives_a_blank_map():
    torch.manual_seed(0)
    maps, _ = grad_cam(Classifier(weights=None, width=8).build(5, 32), torch.rand(3, 3, 32, 32))
    assert not maps.any()
