import dataclasses

import numpy as np
import pytest
import torch

from detection.augment import Augmenter


@pytest.mark.parametrize("kind", ["ssd", "mild"])
def test_boxes_stay_on_their_objects(scenes, kind):
    pixels = np.zeros((1, 64, 64, 3), np.uint8)
    pixels[0, 6:30, 20:60] = 255
    one = {
        "boxes": [np.array([[20, 6, 60, 30]], np.float32)],
        "box_labels": [np.array([1])],
        "difficult": [np.array([False])],
    }
    np.random.seed(0)
    images, objects = Augmenter(dataclasses.replace(scenes.test, images=pixels, **one), kind, torch.device("cpu"))(
        [0] * 40
    )
    assert len({each.boxes.tobytes() for each in objects}) > 10
    assert 0 <= images.min() <= images.max() <= 1
    for image, ((box,), labels) in zip(images.mean(1), objects, strict=True):
        rows, columns = (image > 0.9 * image.max()).nonzero(as_tuple=True)
        assert labels.tolist() == [1]
        np.testing.assert_allclose([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], box, atol=2)


def test_without_augmentation_images_come_as_they_are(scenes):
    images, objects = Augmenter(scenes.train, "none", torch.device("cpu"))([2, 7])
    assert np.array_equal((255 * images).round().permute(0, 2, 3, 1), scenes.train.images[[2, 7]])
    assert np.array_equal(objects[0].boxes, scenes.train.boxes[2])
    assert objects[1].boxes.shape == (0, 4)
