"""mmdet's SSD head, with a batched loss and a `predict` that runs."""

from typing import Any

import torch
from mmdet.models.dense_heads import SSDHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from detection.boxes import Outputs, assign
from detection.losses import box_loss, class_loss
from detection.modules.backbones import xavier


@MODELS.register_module()
class BatchedSSDHead(SSDHead):
    """Its loss is that of mmdet's SSD configs (IoU 0.5, three negatives per positive), so it needs no `train_cfg`."""

    loss_cls = None  # mmdet 3.3.0 reads this in `predict`, but its SSD head never sets it.

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        xavier(self)

    def loss_by_feat(
        self, cls_scores: list[Tensor], bbox_preds: list[Tensor], batch_gt_instances: list[Any], *_: Any, **__: Any
    ) -> dict[str, Tensor]:
        sides = [level.shape[2:] for level in cls_scores]
        priors = torch.cat(self.prior_generator.grid_priors(sides, device=cls_scores[0].device))
        boxes = [get_box_tensor(objects.bboxes) for objects in batch_gt_instances]
        labels = [objects.labels for objects in batch_gt_instances]
        targets = assign(priors, boxes, labels, self.num_classes, self.bbox_coder)
        outputs = Outputs.of(cls_scores, bbox_preds)
        return {
            "loss_cls": class_loss(outputs, targets).sum() / targets.positives,
            "loss_bbox": box_loss(outputs, targets).sum() / targets.positives,
        }
