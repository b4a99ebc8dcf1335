import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from detection.methods import MAConvSSD, RobustDet
from detection.modules import ImageDecoder, MAConv
from detection.per_image import convolve_each
from detection.ssd import SSD, Parts


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def on_meta(classes, parts):
    from mmdet.registry import MODELS
    from mmengine import ConfigDict, DefaultScope

    with torch.device("meta"), DefaultScope.overwrite_default_scope("mmdet"):
        return MODELS.build(ConfigDict(SSD().mmdet_config(classes, 300, parts)))


@pytest.mark.parametrize(
    ("classes", "parts", "expected"),
    [
        (1, Parts(), 23_745_908),
        (20, Parts(), 26_285_486),
        (1, Parts(maconv=True), 39_684_684),
        (1, MAConvSSD.parts, 44_390_031),
        (1, RobustDet.parts, 120_305_239),
    ],
)
def test_parameter_counts(classes, parts, expected):
    assert count(on_meta(classes, parts)) == expected


def test_the_decoder_gives_300_px_by_itself():
    with torch.device("meta"):
        decoder = ImageDecoder()
        assert decoder.layers(torch.empty(2, 512, 38, 38)).shape == (2, 3, 300, 300)
    assert count(decoder) == 4_705_347


@pytest.mark.parametrize("backbone", ["vgg16", "resnet50", "resnet18"])
def test_priors_are_those_of_mmdets_ssd300(backbone):
    from mmdet.models.task_modules import SSDAnchorGenerator

    ratios, sides = [[2], [2, 3], [2, 3], [2, 3], [2], [2]], [(side, side) for side in (38, 19, 10, 5, 3, 1)]
    for priors, smallest in (("small", 0.15), ("voc", 0.2)):
        theirs = SSDAnchorGenerator([8, 16, 32, 64, 100, 300], ratios, None, None, (smallest, 0.9), scale_major=False)
        ours = SSD(backbone=backbone, priors=priors, width=8, weights=None).build(["ship"], 300).priors
        assert ours.shape == (8732, 4)
        assert torch.equal(ours, torch.cat(theirs.grid_priors(sides, device="cpu")))


@pytest.mark.parametrize("backbone", ["vgg16", "resnet50"])
@pytest.mark.parametrize("parts", [MAConvSSD.parts, RobustDet.parts])
def test_a_new_defended_network_equals_the_clean_ssd(backbone, parts):
    model = SSD(backbone=backbone, width=8, weights=None)
    clean, defended = model.build(["a", "b"], 72), model.build(["a", "b"], 72, parts)
    for name, parameter in clean.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.1)
    assert not defended.load_state_dict(clean.state_dict(), strict=False).unexpected_keys
    images = torch.rand(2, 3, 72, 72)
    for ours, expected in zip(defended.eval()(images), clean.eval()(images), strict=True):
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)
    layers = [layer for layer in defended.modules() if isinstance(layer, MAConv)]
    assert len(layers) == parts.maconv * {"vgg16": 9, "resnet50": 13}[backbone]
    assert not any(torch.equal(layer.kernels[0], layer.kernels[1]) for layer in layers)


def by_the_formula(layer, images):
    results = []
    for image in images:
        gates = layer.branches(layer.squeeze(image.mean((1, 2))).relu()).sigmoid()
        kernel, into, out, space = gates.split([4, layer.in_channels, layer.out_channels, 9])
        factors = kernel / 2, 2 * into, 2 * out, 2 * space.view(3, 3)
        weight = torch.einsum("j,i,o,uv,jouvi->oiuv", *factors, layer.kernels)
        results.append(F.conv2d(image[None], weight, layer.bias, layer.stride, layer.padding, layer.dilation))
    return torch.cat(results)


@pytest.mark.parametrize(
    ("channels", "side", "options"),
    [
        ((3, 5), (6, 7), {"padding": 1}),
        ((5, 4), (13, 11), {"stride": 2, "padding": 2, "dilation": 2}),
        ((64, 72), (19, 17), {"padding": 1}),
        ((72, 64), (85, 78), {"padding": 1}),
    ],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_maconv_equals_a_loop_over_images(channels, side, options, device):
    layer = MAConv(*channels, 3, **options)
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    images = torch.randn(3, channels[0], *side) + torch.randn(3, channels[0], 1, 1)

    def response(run, module, inputs):
        found = run(module, inputs.requires_grad_())
        weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(1)).to(found)
        return [found, *torch.autograd.grad((found * weights).sum(), [inputs, *module.parameters()])]

    expected = response(by_the_formula, copy.deepcopy(layer).double(), images.double())
    for ours, exact in zip(response(MAConv.forward, layer.to(device), images.to(device)), expected, strict=True):
        assert (ours.cpu() - exact).norm() < (1e-4 if device == "cpu" else 1e-2) * exact.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (2, 3, 0, 1)])
@pytest.mark.parametrize("side", [8, 12])
def test_gradients_are_right_in_every_memory_layout(dtype, order, side):
    images = torch.empty_permuted((3, 16, side, side), order, dtype=dtype).normal_().requires_grad_()
    kernels = torch.randn(3, 24, 3, 3, 16, dtype=dtype, requires_grad=True)
    found = convolve_each(images, kernels, None, (1, 1), (1, 1), (1, 1))
    expected = (kernels.permute(0, 1, 4, 2, 3).flatten(2) @ F.unfold(images, 3, padding=1)).view(found.shape)
    upstream = torch.randn_like(found)
    gradients = (torch.autograd.grad(each, (images, kernels), upstream) for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_every_size_of_map_is_tiled_correctly():
    for height, width in [*torch.randint(16, 40, (6, 2)).tolist(), (1, 1700), (1700, 1)]:
        images, kernels = torch.randn(1, 64, height, width), torch.randn(1, 64, 3, 3, 64) / 24
        expected = F.conv2d(images, kernels[0].permute(0, 3, 1, 2), padding=1)
        torch.testing.assert_close(
            convolve_each(images, kernels, None, (1, 1), (1, 1), (1, 1)), expected, atol=1e-4, rtol=0
        )


def test_mmdet_users_can_put_maconv_in_their_own_configs():
    from mmdet.registry import MODELS

    resnet = MODELS.build({"type": "ResNet", "depth": 18, "base_channels": 8, "conv_cfg": {"type": "MAConv"}})
    neck = MODELS.build(
        {
            "type": "FPN",
            "in_channels": [8, 16, 32, 64],
            "out_channels": 8,
            "num_outs": 4,
            "conv_cfg": {"type": "MAConv"},
        }
    )
    sum(level.sum() for level in neck(resnet(torch.rand(2, 3, 32, 32)))).backward()
    for layer in (resnet.layer2[0].conv1, neck.fpn_convs[0].conv):
        assert isinstance(layer, MAConv)
        assert layer.branches.weight.grad.any()
