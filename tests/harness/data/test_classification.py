import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from harness.data import SPLITS, Data, Sample, files, forget, images
from harness.errors import InputError
from harness.site import Site, cache_dir


def sizes(dataset):
    return [len(dataset.split(name)) for name in SPLITS]


def test_images_and_labels_are_those_of_torchvision(make, site, tmp_path):
    from torchvision import datasets, transforms

    root = make.classes(tmp_path / "own", {"b": 10, "A": 10, "c": 20}, "jpg")
    dataset = Data(name="own", path=root, size=8).load(site)
    peer = datasets.ImageFolder(root, transforms.Resize((8, 8)))
    assert list(dataset.classes) == peer.classes
    assert sizes(dataset) == [28, 8, 4]
    assert isinstance(dataset.train.images, np.memmap)
    ours = {
        name: (split.images[index], split.labels[index])
        for split in map(dataset.split, SPLITS)
        for index, name in enumerate(split.ids)
    }
    for (path, _), (image, label) in zip(peer.samples, peer, strict=True):
        pixels, ours_label = ours[os.path.relpath(path, root)]
        assert ours_label == label
        assert np.array_equal(pixels, image)


def test_fingerprint_follows_content_and_not_place(make, site, tmp_path):
    root = make.classes(tmp_path / "own", {"a": 10, "b": 10})
    data = Data(name="own", path=root, per_class=5)
    before = data.fingerprint(site)
    moved = shutil.copytree(root, tmp_path / "else" / "wrapper" / "inner")
    make.text(moved / "a" / ".DS_Store", "litter")
    assert data.replace(path=tmp_path / "else").fingerprint(site) == before

    used = sorted(data.plan(site).digests)
    unused = next(file for file in root.glob("*/*") if str(file.relative_to(root)) not in used)
    make.image(unused, seed=1)
    forget()
    assert data.fingerprint(site) == before
    make.image(root / used[0], seed=2)
    forget()
    assert data.fingerprint(site) != before


def test_unchanged_files_are_not_read_again_but_a_disguised_change_is(make, site, tmp_path, monkeypatch):
    root = make.classes(tmp_path / "own", {"a": 3, "b": 3}, "bmp")
    monkeypatch.setattr(files, "_SETTLED_NS", 0)
    data = Data(name="own", path=root)
    before = data.fingerprint(site)
    read, inspect = [], images.inspect
    monkeypatch.setattr(images, "inspect", lambda path, reading: read.append(path) or inspect(path, reading))
    file = root / "a/own_0.bmp"
    other = make.image(tmp_path / "other.bmp", seed=1)
    os.utime(other, ns=(file.stat().st_atime_ns, file.stat().st_mtime_ns))
    other.replace(file)
    forget()
    assert data.fingerprint(site) != before
    assert read == [file]


def test_an_image_that_changes_after_hashing_is_never_cached(make, site, tmp_path):
    root = make.classes(tmp_path / "own", {"a": 3, "b": 3})
    data = Data(name="own", path=root)
    data.fingerprint(site)
    make.image(root / "a/own_0.png", seed=1)
    with pytest.raises(InputError, match=r"own_0\.png changed"):
        data.load(site)


def test_the_cache_is_built_once_and_mended(make, site, tmp_path, monkeypatch):
    data = Data(name="own", path=make.classes(tmp_path / "own", {"a": 5, "b": 5}), size=8)
    reads, read = [], images.read
    monkeypatch.setattr(images, "read", lambda *arguments: reads.append(1) or read(*arguments))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: data.load(site), range(4)))
    assert len(reads) == 10
    (file,) = cache_dir("decoded").glob("*/train")
    whole = file.read_bytes()
    file.unlink()
    file.write_bytes(whole[:-1])
    data.load(site)
    assert file.read_bytes() == whole


def test_copies_with_other_bytes_stay_together(make, site, tmp_path):
    root = make.classes(tmp_path / "own", {"a": 10, "b": 10})
    for index in range(10):
        note = PngImagePlugin.PngInfo()
        note.add_text("copy", "yes")
        Image.open(root / f"a/own_{index}.png").save(root / f"a/copy_{index}.png", pnginfo=note)
    dataset = Data(name="own", path=root, size=8).load(site)
    assert sizes(dataset) == [21, 6, 3]
    assert sum(len(set(dataset.split(name).digests)) for name in SPLITS) == 20


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"Train": 10, "Validation": 3, "TEST": 2}, [20, 6, 4]),
        ({"train": 10, "test": 2}, [18, 2, 4]),
        ({"train": 10, "valid": 3}, [18, 2, 6]),
        ({"seg_train": 10, "seg_test": 2}, [18, 2, 4]),
        ({"train": 10}, [14, 4, 2]),
    ],
)
def test_own_splits(make, site, tmp_path, folders, expected):
    for folder, count in folders.items():
        make.classes(tmp_path / "own" / folder, {"a": count, "b": count})
    data = Data(name="own", path=tmp_path / "own", size=8)
    assert data.classes(site) == ("a", "b")
    assert sizes(data.load(site)) == expected
    assert sizes(data.replace(split=(0, 0, 1)).load(site)) == [0, 0, sum(expected)]
    assert all(sizes(data.smoke().load(site)))


def test_a_class_may_be_called_train(make, site, tmp_path):
    root = make.classes(tmp_path / "own", {"train": 3, "car": 3})
    assert Data(name="own", path=root).classes(site) == ("car", "train")


def test_a_test_image_is_never_trained_on(make, site, tmp_path, check, capsys):
    for split in SPLITS:
        make.classes(tmp_path / "own" / split, {"a": 3, "b": 3})
    shutil.copy(tmp_path / "own/test/a/test_0.png", tmp_path / "own/train/a/leak.png")
    data = Data(name="own", path=tmp_path / "own", size=8)
    data.check(site)
    assert "train/a/leak.png" in capsys.readouterr().err
    assert sizes(data.load(site)) == [6, 6, 6]
    report = check("imagefolder", tmp_path / "own")
    assert (report["images"], report["splits"]["train"], report["used"]["train"]) == (19, 7, 6)


def test_aiderv2_as_its_copies_spell_it(make, site, tmp_path):
    names = {"Earthquakes": 4, "Wildfire": 4, "flood": 4, "Normal": 4}
    for split in ("Train", "Validation", "Test"):
        make.classes(tmp_path / "aiderv2/extra" / split, names)
    make.text(tmp_path / "aiderv2/__MACOSX/Train/Normal/._x.png", "litter")
    data = Data(name="aiderv2", size=8, per_class=10, split=(0.8, 0.1, 0.1))
    dataset = data.load(site)
    assert dataset.classes == ("Earthquake", "Fire", "Flood", "Normal")
    assert Counter(dataset.train.labels.tolist()) == {0: 8, 1: 8, 2: 8, 3: 8}
    assert sorted(dataset.train.labels[:4]) == [0, 1, 2, 3]
    assert data.caveats(site) == ("This copy of aiderv2 is a sample: 48 of its 16,723 images.",)


def test_a_subclass_lists_its_own_samples(make, site, tmp_path):
    class Tagged(Data):
        def samples(self, site):
            for file in self.folder(site).iterdir():
                yield Sample(file.name, file, label=file.name[0])

    class Some(Data):
        def samples(self, site):
            return [sample for sample in super().samples(site) if sample.label != "River"]

    for name in (f"{label}{index}.png" for label in "xy" for index in range(10)):
        make.image(tmp_path / "tagged" / name)
    assert sizes(Tagged(name="tagged", size=8).load(site)) == [14, 4, 2]
    make.classes(tmp_path / "eurosat/2750", {"Forest": 3, "River": 3, "Pasture": 3})
    assert Some(name="eurosat").classes(site) == ("Forest", "Pasture")


def test_bad_datasets_name_the_cause(make, site, tmp_path):
    def refused(data, message):
        forget()
        with pytest.raises(InputError, match=message):
            data.check(site)

    assert not Data(name="eurosat").available(site)
    refused(Data(name="eurosat"), "eurosat is missing.*--download")
    refused(Data(name="aid"), "captain-whu")
    root = make.classes(tmp_path / "eurosat/2750", {"Forest": 5}, "jpg")
    refused(Data(name="eurosat"), "Only one class")
    make.classes(root, {"River": 5}, "jpg")
    refused(Data(name="eurosat", per_class=2), "split is empty")
    file = root / "River/2750_0.jpg"
    file.write_bytes(file.read_bytes()[:-100])
    refused(Data(name="eurosat"), r"2750_0\.jpg.*truncated")
    file.write_bytes(b"")
    refused(Data(name="eurosat"), r"2750_0\.jpg.*not an image")
    make.classes(root, {"Rivre": 1})
    refused(Data(name="eurosat"), "Did you mean 'River'")
    (root / "loop").symlink_to(root)
    refused(Data(name="eurosat"), "links back")
    refused(Data(name="own", path=make.classes(tmp_path / "yolo/images", {"train": 3, "val": 3})), "give the format")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "eurosta"}, "Did you mean 'eurosat'"),
        ({"name": "ucm", "split": (0.5, 0.2, 0.1)}, "add up to 1"),
        ({"name": "ucm", "per_class": 0}, "per_class"),
        ({"name": "own", "path": "x", "generated": True}, "class_names"),
        ({"name": "scenes", "per_class": 10**7}, "limit"),
        ({"name": "voc2007", "also_train": ("dior",)}, "same classes"),
    ],
)
def test_bad_settings(fields, message):
    with pytest.raises(InputError, match=message):
        Data(**fields)


def test_a_path_survives_a_change_of_folder(make, tmp_path, monkeypatch):
    make.classes(tmp_path / "own", {"a": 3, "b": 3})
    monkeypatch.chdir(tmp_path)
    data = Data(name="mine", path="own")
    monkeypatch.chdir("/")
    assert data.classes(Site()) == ("a", "b")


def test_the_command_exits_2_and_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "harness.data", "check", "ucm", str(tmp_path / "none")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "")
    assert "ucm is missing" in done.stderr
    assert "Traceback" not in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert imported.isdisjoint({"torch", "ray", "mlflow"})


def test_a_folder_too_high_is_warned_of(make, tmp_path, check):
    make.classes(tmp_path / "own/images", {"a": 2, "b": 2})
    make.image(tmp_path / "own/figures/plot.png")
    assert "give the folder just above them (1): images" in check("imagefolder", tmp_path / "own")["warnings"][0]
