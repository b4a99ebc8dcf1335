"""Robust object detection on MMDetection's SSD. Only `detection.modules`, and what runs a network, imports mmdet."""

from detection.extra import stand_in_for_compiled_mmcv

stand_in_for_compiled_mmcv()
