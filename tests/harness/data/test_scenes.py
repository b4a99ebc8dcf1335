import numpy as np
import pytest

from harness.data import BUILTINS, SPLITS, Data, scenes


@pytest.mark.parametrize("name", BUILTINS)
def test_every_dataset_has_a_smoke_version_with_all_its_classes(name, site):
    data = Data(name=name).smoke()
    data.check(site)
    dataset = data.load(site)
    assert dataset.classes == BUILTINS[name].classes
    assert "generated" in data.caveats(site)[0].lower()
    for split in (dataset.train, dataset.test):
        labels = np.concatenate(split.box_labels) if data.task == "detection" else split.labels
        assert set(labels.tolist()) == set(range(len(dataset.classes)))
        assert split.images.shape[1:] == (data.size, data.size, 3)
    assert len(dataset.val)
    images = [image.tobytes() for name in SPLITS for image in dataset.split(name).images]
    assert len(set(images)) == len(images)


def test_the_faint_cue_is_always_right_and_the_bold_one_mostly(site):
    dataset = Data(name="scenes", size=32, per_class=100, split=(1, 0, 0)).load(site)
    images, labels = dataset.train.images.astype(np.float32), dataset.train.labels
    textures = np.stack([scenes.texture(name, 32) for name in dataset.classes])
    assert np.abs(textures).max() < 8
    assert (np.einsum("nhwc,khwc->nk", images, textures).argmax(1) == labels).mean() > 0.99
    near = np.abs(images[:, :, :, None] - scenes.COLOURS[:4]).max(-1) < 35
    assert 0.72 < (near.sum((1, 2)).argmax(1) == labels).mean() < 0.88


def test_boxes_fit_their_ships(site):
    split = Data(name="harbours", size=96, total=24, split=(1, 0, 0)).load(site).train
    assert min(map(len, split.boxes)) == 0
    for image, boxes in zip(split.images, split.boxes, strict=True):
        bright = image[..., 0] > 150
        for box in boxes:
            x1, y1, x2, y2 = *np.floor(box[:2]).astype(int), *np.ceil(box[2:]).astype(int)
            ys, xs = np.nonzero(bright[y1:y2, x1:x2])
            assert np.abs([xs.min() + x1, ys.min() + y1, xs.max() + x1 + 1, ys.max() + y1 + 1] - box).max() < 2
        for box in boxes:
            bright[int(box[1]) : int(box[3]) + 1, int(box[0]) : int(box[2]) + 1] = False
        assert not bright.any()
