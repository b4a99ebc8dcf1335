"""Detectors trained elsewhere: an mmdet SSD config with its weights."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from detection.extra import mmengine_config, require
from detection.network import Detector
from harness import weights as pretrained
from harness.classes import class_places
from harness.data import Split
from harness.errors import InputError


def ssd_config(path: str | Path) -> dict[str, Any]:
    """An mmdet config file, once it is known to hold an SSD."""
    require()
    try:
        config = mmengine_config().fromfile(Path(path).expanduser()).to_dict()
    except Exception as error:  # A config is the user's own Python.
        raise InputError(f"Could not read {path} as an mmdet config: {type(error).__name__}: {error}") from None
    model = config.get("model") if isinstance(config.get("model"), dict) else {}
    if not isinstance(head := model.get("bbox_head"), dict) or "SSD" not in str(head.get("type")):
        raise InputError(f"Expected a `model` whose `bbox_head` is an SSDHead in {path}. Only SSD can be audited.")
    return config


def read_config(path: str | Path, classes: Sequence[str] | None = None, size: int | None = None) -> dict[str, Any]:
    """The arguments of a Detector, from an mmdet config file. `classes` and `size` replace what the file says."""
    model = (config := ssd_config(path))["model"]
    head, preprocessor = model["bbox_head"], model.get("data_preprocessor")
    if not isinstance(preprocessor, dict):
        raise InputError(f"{path} does not say how images are normalised. Give its model a `data_preprocessor`.")
    rules = model.get("test_cfg") or {}
    if not {"score_thr", "max_per_img"} <= rules.keys() or "iou_threshold" not in rules.get("nms", {}):
        raise InputError(f"The model in {path} needs a `test_cfg` with score_thr, nms.iou_threshold and max_per_img.")
    dataset = _test_dataset(config)
    classes = classes or _classes(dataset)
    if len(classes) != (count := head.get("num_classes", 80)):
        raise InputError(
            f"The head in {path} has {count} classes, but {len(classes)} are named. List them in the head's order: in "
            "the test dataset's `metainfo=dict(classes=...)`, or as `classes` (on the command line, --classes a,b,c)."
        )
    mean, std = preprocessor.get("mean") or [0], preprocessor.get("std") or [1]
    return {
        "config": model,
        "classes": list(classes),
        "size": size or _size(dataset, path),
        "mean": [value / 255 for value in mean],
        "std": [value / 255 for value in std],
        "bgr": not (preprocessor.get("bgr_to_rgb") or preprocessor.get("rgb_to_bgr")),  # mmdet reads files as BGR.
    }


def _test_dataset(config: Mapping[str, Any]) -> Mapping[str, Any]:
    dataset = config.get("test_dataloader") or config.get("val_dataloader") or {}
    while inner := dataset.get("dataset") or next(iter(dataset.get("datasets", ())), None):
        dataset = inner
    return dataset


def _classes(dataset: Mapping[str, Any]) -> Sequence[str]:
    """Those that the dataset states, or else those of its kind."""
    import mmdet.datasets

    kind = getattr(mmdet.datasets, str(dataset.get("type")).rpartition(".")[2], None)
    names = {**getattr(kind, "METAINFO", {}), **(dataset.get("metainfo") or {})}.get("classes") or ()
    return (names,) if isinstance(names, str) else names


def _size(dataset: Mapping[str, Any], path: str | Path) -> int:
    for step in dataset.get("pipeline", ()):
        if str(step.get("type")).endswith("Resize") and step.get("scale") and not step.get("keep_ratio"):
            sides = set(np.ravel(step["scale"]).tolist())
            if len(sides) == 1:
                return int(sides.pop())
    raise InputError(
        f"Images are resized to a square here, but the test pipeline of {path} has no such Resize. "
        "State the side to use (on the command line, --size)."
    )


def load_detector(
    config: str | Path, weights: str | Path, classes: Sequence[str] | None = None, size: int | None = None
) -> Detector:
    """The SSD of an mmdet config file with the weights of a file, frozen and in eval mode. Nothing is guessed."""
    settings = read_config(config, classes, size)
    try:
        detector = Detector(**settings)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"mmdet cannot build and run the model of {config}: {type(error).__name__}: {error}") from None
    pretrained.load_into(detector.model, pretrained.read(Path(weights)), str(weights))
    return detector.eval().requires_grad_(False)


def relabelled(split: Split, classes: Sequence[str], detector: Detector) -> Split:
    """The split of a dataset with these classes, labelled in the detector's order."""
    places = np.array(class_places(classes, detector.classes), np.int64)
    return dataclasses.replace(split, box_labels=[places[labels] for labels in split.box_labels])
