import copy
import gc
import threading

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from harness.engine import frozen
from harness.engine.fast import graphs, onednn
from harness.engine.fast.cpu import CpuKernels
from harness.engine.frozen import FrozenCopy
from harness.engine.normalize import Normalize


@pytest.fixture(autouse=True)
def in_float32(request, monkeypatch):
    """The same checks on every CPU, whether or not it has bfloat16."""
    torch.manual_seed(0)
    if not request.node.get_closest_marker("cuda"):
        monkeypatch.setattr(frozen, "compute_dtype", lambda *_: torch.float32)


def scrambled(model):
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            for values in (layer.weight, layer.running_var):
                values.data.uniform_(0.5, 1.5)
            for values in (layer.bias, layer.running_mean):
                values.data.normal_(0, 0.2)
    return model


def from_timm(arch, **options):
    return scrambled(nn.Sequential(Normalize(), timm.create_model(arch, num_classes=5, **options)))


def resnet():
    return from_timm("resnet18", channels=(8, 8, 16, 16))


def response(network, images):
    images = images.clone().requires_grad_()
    found = network(images)
    outputs = list(found) if isinstance(found, tuple) else [found]
    return [*outputs, *torch.autograd.grad(sum(output.sin().sum() for output in outputs), images)]


def assert_same(fast, model, images, error=2e-3):
    for ours, theirs in zip(response(fast, images), response(copy.deepcopy(model).eval(), images), strict=True):
        assert ours.dtype == torch.float32
        assert (ours - theirs).norm() <= error * theirs.norm()


class Wired(nn.Module):
    """Three layers, joined by a function."""

    def __init__(self, wiring):
        super().__init__()
        self.normalize, self.conv, self.norm = Normalize(), nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3)
        self.wiring, self.temperature = wiring, 1.0
        scrambled(self)

    def forward(self, x):
        return self.wiring(self, x)


def per_image_kernels(m, x):
    maps = m.norm(m.conv(x))
    kernels = maps.mean((2, 3)).view(-1, 1, 1, 1) * m.conv.weight.repeat(len(x), 1, 1, 1)
    return F.conv2d(maps.view(1, -1, *x.shape[2:]), kernels, groups=len(x)).view(len(x), -1)


WIRINGS = {
    "tuple of maps": lambda m, x: (y := m.norm(m.conv(m.normalize(x))), y.mean((2, 3))),
    "convolution read twice": lambda m, x: m.norm(y := m.conv(x)) + y,
    "convolution returned too": lambda m, x: (y := m.conv(x), m.norm(y)),
    "changed in place": lambda m, x: m.norm(m.conv(x).relu_()),
    "norm used twice": lambda m, x: m.norm(m.norm(m.conv(x))),
    "pair used twice": lambda m, x: m.norm(m.conv(m.norm(m.conv(x)).relu())),
    "normalised image read twice": lambda m, x: m.conv(y := m.normalize(x)) * y,
    "branches on values": lambda m, x: m.norm(m.conv(x)) * (2 if x.mean() > 0.3 else 3),
    "flattens with view": lambda m, x: m.norm(m.conv(x)).view(len(x), -1),
    "per-image kernels": per_image_kernels,
}


@pytest.mark.parametrize("name", WIRINGS)
def test_any_wiring_is_folded_rightly(name):
    model, images = Wired(WIRINGS[name]), torch.rand(3, 3, 9, 8)
    fast = FrozenCopy(model)
    assert fast.describe(images) == "folded, float32"
    assert_same(fast, model, images)
    assert_same(fast, model, images / 4)


@pytest.mark.parametrize(
    "build",
    [
        resnet,
        lambda: from_timm("vit_tiny_patch16_224", img_size=48, depth=1),
        lambda: from_timm("convnext_atto", depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), ls_init_value=1.0),
        lambda: from_timm("test_efficientnet"),
    ],
)
def test_real_architectures(build):
    model, images = build(), torch.rand(3, 3, 48, 48)
    fast = FrozenCopy(model)
    assert fast.describe(images) == "folded, float32"
    assert_same(fast, model, images)


def test_a_resnet_copy_runs_no_batch_norm(monkeypatch):
    fast, images = FrozenCopy(resnet()), torch.rand(2, 3, 40, 40)
    expected = fast(images)
    monkeypatch.setattr(F, "batch_norm", None)
    assert torch.equal(fast(images), expected)


def test_models_that_cannot_be_rewritten_run_as_written():
    hidden_read = Wired(lambda m, x: m.norm(y := m.conv(x)) + y.detach())
    uncopyable = Wired(WIRINGS["tuple of maps"])
    uncopyable.lock = threading.Lock()
    closure = Wired(None)
    closure.wiring = lambda _, x: closure.norm(closure.conv(x))
    images = torch.rand(3, 3, 8, 8)
    for model in (hidden_read, uncopyable, closure):
        fast, means = FrozenCopy(model), model.norm.running_mean.clone()
        assert fast.describe(images).startswith("as written: ")
        found = response(fast, images)
        assert model.norm.training and torch.equal(model.norm.running_mean, means)
        assert all(map(torch.equal, found, response(model.eval(), images)))


@pytest.mark.parametrize("precision", ["fast", "float32"])
def test_the_model_and_the_random_stream_are_untouched(precision):
    model, images = resnet(), torch.rand(2, 3, 40, 40, requires_grad=True)
    model[1].layer1.eval().requires_grad_(False)

    def state():
        flags = [m.training for m in model.modules()] + [p.requires_grad for p in model.parameters()]
        return flags, [t.tolist() for t in model.state_dict().values()], torch.get_rng_state().tolist()

    before = state()
    FrozenCopy(model, precision)(images).sum().backward()
    assert state() == before and images.grad.any()
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("with_onednn", [True, False])
def test_refresh_follows_training(monkeypatch, with_onednn):
    if not with_onednn:
        monkeypatch.setattr(onednn, "is_available", lambda: False)
    model, images = resnet(), torch.rand(4, 3, 41, 40)
    fast, optimizer = FrozenCopy(model), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(2):
        assert_same(fast, model, images)
        model(images).square().mean().backward()
        optimizer.step()
        fast.refresh()
    assert_same(fast, model, images)
    assert fast.describe(images) == "folded, float32"


def test_refresh_sees_replaced_tensors_and_settings():
    model, images = Wired(lambda m, x: m.norm(m.conv(x)) / m.temperature), torch.rand(2, 3, 8, 8)
    fast = FrozenCopy(model)
    fast(images)
    for owner, name, value in [(model, "temperature", 3.0), (model.conv, "bias", nn.Parameter(torch.ones(3)))]:
        setattr(owner, name, value)
        fast.refresh()
        assert_same(fast, model, images)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_stays_close(monkeypatch, dtype):
    monkeypatch.setattr(frozen, "compute_dtype", lambda *_: dtype)
    model, images = resnet(), torch.rand(2, 3, 40, 40)
    fast = FrozenCopy(model)
    assert fast.describe(images) == f"folded, {str(dtype).removeprefix('torch.')}"
    assert_same(fast, model, images, error=0.3)


def assert_interleaved_passes_are_right(fast, model, device, error):
    first, second, other_size = (torch.rand(n, 3, 40, 40, device=device, requires_grad=True) for n in (4, 4, 2))
    gradients = []
    for network in (fast, model.eval()):
        outputs = [network(images) for images in (first, second, other_size)]
        mixed = outputs[0].sin().sum() + 2 * outputs[1].sin().sum() + outputs[2].sin().sum()
        gradients.append(torch.autograd.grad(mixed, (first, second, other_size)))
    for ours, theirs in zip(*gradients, strict=True):
        assert (ours - theirs).norm() <= error * theirs.norm()


def test_graph_replay_bookkeeping(monkeypatch):
    """A stand-in for capture, with its defining property: every replay overwrites the same tensors."""
    replays = []

    def record(work, pools):
        def replay():
            replays.append(work)
            for kept, new in zip(results, work(), strict=True):
                kept.copy_(new)

        return (results := [result.clone() for result in work()]), replay

    monkeypatch.setattr(graphs, "_warm_up", lambda work: work())
    monkeypatch.setattr(graphs, "_record", record)
    model = resnet()
    assert_interleaved_passes_are_right(graphs.Graphed(FrozenCopy(model)), model, "cpu", 2e-3)
    assert len(replays) == 3 + 2 + 3


@pytest.mark.cuda
@pytest.mark.parametrize("passes", [0, 1e12])
def test_cuda_graphs_follow_the_model(passes):
    model = resnet().cuda()
    fast = FrozenCopy(model, passes=passes)
    for _ in range(2):
        assert_interleaved_passes_are_right(fast, model, "cuda", 0.3)
        scrambled(model)
        fast.refresh()
    (path,) = fast._paths.values()
    assert all(path.network._recordings.values())


@pytest.mark.cuda
def test_a_model_that_waits_for_the_gpu_runs_without_graphs():
    model, images = Wired(WIRINGS["branches on values"]).cuda(), torch.rand(4, 3, 8, 8, device="cuda")
    fast = FrozenCopy(model)
    assert_same(fast, model, images, 0.1)
    assert_same(fast, model, images / 4, 0.1)


def test_old_weights_are_freed_without_garbage_collection():
    def kernels():
        return sum(type(found) is CpuKernels for found in gc.get_objects())

    fast, images = FrozenCopy(resnet()), torch.rand(2, 3, 40, 40)
    response(fast, images)
    gc.collect()
    gc.disable()
    try:
        with_one_copy = kernels()
        fast.refresh()
        response(fast, images)
        assert kernels() == with_one_copy
        del fast
        assert kernels() == with_one_copy - sum(isinstance(layer, nn.Conv2d) for layer in resnet().modules())
    finally:
        gc.enable()
