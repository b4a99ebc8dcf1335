"""A_cls on SSD300, against PGD through mmdet's own detector and loss."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from detection.attacks import ACls
from detection.boxes import Objects
from detection.extra import require
from detection.losses import class_loss
from detection.network import Detector
from detection.ssd import SSD
from harness.data import Data
from harness.engine.batches import Images
from harness.engine.device import attack_batch_size
from harness.engine.frozen import FrozenCopy
from harness.site import Site
from ops.bench.case import Bench, Measurement

GOALS = {"cpu": 2, "cuda": 12}
_LONG_JOB = 1e8
"""Passes. The steady state is that of a job long enough to compile."""


def run(bench: Bench) -> Iterator[Measurement]:
    require()
    for classes in bench.pick(tiny=(1,), cpu=(1, 20), gpu=(1, 20)):
        yield _with_classes(bench, classes)


def mmdet_twin(detector: Detector) -> Any:
    """mmdet's own SSD300, from its own config, with the weights, priors and classes of one of ours on VGG16."""
    import mmdet
    from mmdet.registry import MODELS
    from mmengine import Config, DefaultScope

    config = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs/_base_/models/ssd300.py").model
    ours: Any = detector.settings["config"]
    config.neck, config.bbox_head = ours["neck"], {**ours["bbox_head"], "type": "SSDHead"}
    config.backbone = config.backbone if ours["backbone"]["width"] == 64 else ours["backbone"]  # mmdet's has one width.
    with DefaultScope.overwrite_default_scope("mmdet"):
        twin = MODELS.build(config)
    twin.load_state_dict(detector.model.state_dict())
    return twin.to(detector.priors.device).eval()


def mmdet_samples(objects: list[Objects], size: int, device: torch.device) -> list[Any]:
    """Each image's objects, as mmdet's `loss` takes them."""
    from mmdet.structures import DetDataSample
    from mmengine.structures import InstanceData

    return [
        DetDataSample(
            metainfo={"img_shape": (size, size), "pad_shape": (size, size)},
            gt_instances=InstanceData(bboxes=torch.tensor(boxes), labels=torch.tensor(labels)),
        ).to(device)
        for boxes, labels in objects
    ]


def _with_classes(bench: Bench, classes: int) -> Measurement:
    size, count = bench.pick(tiny=(64, 2), cpu=(300, 4), gpu=(300, 64))
    attack = ACls(steps=bench.pick(tiny=2, cpu=4, gpu=20), step_size=2 / 255)
    data = Data(name="harbours" if classes == 1 else "dior", generated=True, size=size, total=80, split=(0, 0, 1))
    dataset = data.load(Site())
    detector = SSD(weights=None, width=8 if bench.tiny else 64).build(dataset.classes, size).to(bench.device).eval()
    chosen = [at for at, boxes in enumerate(dataset.test.boxes) if len(boxes)][:count]
    images = Images(dataset.test.images, bench.device)[torch.tensor(chosen)].contiguous()
    objects = [Objects.of(dataset.test, at) for at in chosen]
    twin, samples = mmdet_twin(detector), mmdet_samples(objects, size, bench.device)
    frozen = FrozenCopy(detector, passes=0 if bench.tiny else _LONG_JOB)

    def peer(part: slice, steps: int) -> Tensor:
        clean = moved = images[part]
        for _ in range(steps):
            moved = moved.detach().requires_grad_()
            loss = torch.cat(twin.loss(detector.normalize(moved), samples[part])["loss_cls"]).sum()
            moved = moved.detach() + attack.step * torch.autograd.grad(loss, moved)[0].sign()
            moved = (clean + (moved - clean).clamp(-attack.eps, attack.eps)).clamp(0, 1)
        return moved

    def ours(part: slice, steps: int) -> Tensor:
        return attack.advance(frozen, images[part], detector.targets(objects[part]), None, steps)

    def timed(work: Any, batch_size: int, steps: int) -> tuple[float, Tensor]:
        parts = [slice(first, first + batch_size) for first in range(0, count, batch_size)]
        return bench.timed(lambda: torch.cat(list(map(partial(work, steps=steps), parts))))

    sizes = bench.pick(tiny=(1, 2), cpu=(2, 4), gpu=(16, 32))
    batch_size = min(sizes, key=lambda each: min(timed(peer, each, 1)[0] for _ in range(1 + bench.on_gpu)))
    peer_seconds, theirs = timed(peer, batch_size, attack.steps)
    our_batch = attack_batch_size(bench.device, size, size)
    warm_up, _ = timed(ours, our_batch, 1)
    seconds, attacked = timed(ours, our_batch, attack.steps)

    with torch.no_grad():
        targets = detector.targets(objects)
        clean, loss, peer_loss = (float(class_loss(detector(x), targets).mean()) for x in (images, attacked, theirs))
    return Measurement(
        size=f"SSD{size}, C={classes}",
        peer="mmdet",
        peer_seconds=peer_seconds,
        seconds=seconds,
        compile_seconds=warm_up,
        as_good=bool((attacked - images).abs().max() <= attack.eps + 1e-6)
        and loss - clean >= 0.98 * (peer_loss - clean),
        check=f"the class loss rose from {clean:.1f} to {loss:.1f}, the peer's to {peer_loss:.1f}",
        note=f"{count} images, {attack.steps} steps, untrained weights, the peer at batch {batch_size}.",
    )
