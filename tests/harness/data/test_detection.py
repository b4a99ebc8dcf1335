import json
import random
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from harness.data import SPLITS, Box, Data, Sample, files, forget, text
from harness.errors import InputError

NAMES = ["tank", "no", "ship"]


def ids(dataset):
    return [sorted(dataset.split(name).ids) for name in SPLITS]


def only_boxes(data, site):
    return data.replace(size=80, split=(1, 0, 0)).load(site).train.boxes[0].tolist()


@pytest.fixture
def forms(make, tmp_path):
    """Twelve images, one with no objects, in each format."""

    def write(own_splits=True):
        rng = random.Random(0)
        categories = [{"id": index + 5, "name": name} for index, name in enumerate([*NAMES, "unused"])]
        coco = {}
        for index in range(12):
            split = SPLITS[max(0, index // 3 - 1)] if own_splits else "all"
            name, (width, height) = f"img.{index}", (rng.randint(30, 90), rng.randint(30, 90))
            objects = [
                (rng.randrange(3), *(rng.randint(0, 14) for _ in "xy"), *(rng.randint(2, 15) for _ in "wh"))
                for _ in range(0 if index == 4 else rng.randint(1, 3))
            ]
            for folder in ("voc/JPEGImages", f"coco/{split}2017", f"yolo/images/{split}"):
                make.image(tmp_path / folder / f"{name}.png", (width, height), seed=index)
            boxes = [(NAMES[c], x + 1, y + 1, x + w, y + h) for c, x, y, w, h in objects]
            make.xml(tmp_path / f"voc/Annotations/{name}.xml", boxes, (width, height))
            if own_splits:
                file = tmp_path / f"voc/ImageSets/Main/{split}.txt"
                make.text(file, (file.read_text() if file.exists() else "") + f"{name}\n")
            rows = [(c, (x + w / 2) / width, (y + h / 2) / height, w / width, h / height) for c, x, y, w, h in objects]
            if rows:
                lines = "".join("{} {:.6f} {:.6f} {:.6f} {:.6f}\n".format(*row) for row in reversed(rows))
                make.text(tmp_path / f"yolo/labels/{split}/{name}.txt", lines)
            part = coco.setdefault(split, {"images": [], "annotations": [], "categories": categories})
            part["images"].append({"id": index, "file_name": f"{name}.png", "width": width, "height": height})
            part["annotations"] += [{"image_id": index, "category_id": c + 5, "bbox": box} for c, *box in objects]
        for split, part in coco.items():
            make.text(tmp_path / f"coco/annotations/instances_{split}2017.json", json.dumps(part))
        places = "".join(f"{name}: /elsewhere/images/{name if own_splits else 'all'}\n" for name in SPLITS)
        make.text(tmp_path / "yolo/data.yaml", f"{places}names: [{', '.join(NAMES)}]\n")
        return {form: Data(name=form, format=form, size=32) for form in ("voc", "coco", "yolo")}

    return write


@pytest.mark.parametrize("own_splits", [True, False])
def test_three_formats_give_one_dataset(forms, site, own_splits, monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_NS", 0)
    data = forms(own_splits)
    prints = {one.fingerprint(site) for one in data.values()}
    forget()  # Now from what was remembered of each file.
    assert len(prints | {one.fingerprint(site) for one in data.values()}) == 1
    dataset = data["yolo"].load(site)
    assert dataset.classes == ("no", "ship", "tank")
    assert list(map(len, ids(dataset))) == ([6, 3, 3] if own_splits else [9, 2, 1])
    assert sum(not len(boxes) for name in SPLITS for boxes in dataset.split(name).boxes) == 1


def test_coco_boxes_are_those_that_pycocotools_reads(forms, site, tmp_path):
    peer = pytest.importorskip("pycocotools.coco")
    dataset = forms()["coco"].load(site)
    content = json.loads((tmp_path / "coco/annotations/instances_test2017.json").read_text())
    coco = peer.COCO()
    coco.dataset = content | {"annotations": [one | {"id": n} for n, one in enumerate(content["annotations"])]}
    coco.createIndex()
    for key, image in coco.imgs.items():
        index = dataset.test.ids.index(image["file_name"].removesuffix(".png"))
        theirs = sorted((coco.cats[one["category_id"]]["name"], *one["bbox"]) for one in coco.imgToAnns[key])
        boxes = dataset.test.boxes[index] / 32 * ([image["width"], image["height"]] * 2)
        assert [dataset.classes[label] for label in dataset.test.box_labels[index]] == [one[0] for one in theirs]
        assert np.allclose(np.c_[boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], [one[1:] for one in theirs], atol=1e-4)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", " \t\n\n"])
def test_files_saved_another_way_give_the_same_dataset(forms, site, tmp_path, encoding, ending):
    data = forms()
    before = data["voc"].fingerprint(site)
    for file in list(tmp_path.rglob("*.*")):
        if file.suffix != ".png":
            content = file.read_text().replace("\n", ending.replace("\t", "") if file.suffix == ".yaml" else ending)
            file.write_bytes(content.encode(encoding))
        file.rename(file.with_suffix(file.suffix.upper()))
    forget()
    assert {one.fingerprint(site) for one in data.values()} == {before}


@pytest.mark.parametrize(
    ("form", "name", "old", "new", "message"),
    [
        ("voc", "Annotations/img.0.xml", "</annotation>", "", "XML"),
        ("voc", "Annotations/img.0.xml", "<xmin>", "<xmin>1,", "expected a number"),
        ("voc", "Annotations/img.0.xml", "<bndbox>", "<difficult>2</difficult><bndbox>", "0 or 1"),
        ("voc", "Annotations/img.0.xml", "<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', "DOCTYPE"),
        ("voc", "Annotations/img.0.xml", "<size>", "<a>" * 40, "nested past"),
        ("voc", "Annotations/img.0.xml", "<size>", "<size><object/>", "lie elsewhere"),
        ("voc", "Annotations/img.0.xml", "<name>", "<name>x", "Unknown class"),
        ("voc", "ImageSets/Main/val.txt", "img.6", "gone", "'gone', which is missing"),
        ("coco", "annotations/instances_val2017.json", "}]}", "", "broken JSON"),
        ("coco", "annotations/instances_val2017.json", "img.6", "gone", "which is missing"),
        ("coco", "annotations/instances_val2017.json", '"category_id": ', '"category_id": 9', "unknown class"),
        ("coco", "annotations/instances_val2017.json", '"image_id": ', '"image_id": 9', "image_id"),
        ("coco", "annotations/instances_val2017.json", '"bbox": [', '"bbox": [1, ', "bbox"),
        ("coco", "annotations/instances_val2017.json", '"bbox": ', '"bbox": ' + "[" * 200_000, "nested past"),
        ("yolo", "labels/train/img.0.txt", "\n", " 0.9\n", "expected a class number"),
        ("yolo", "labels/train/img.0.txt", " 0.", " 10.", "Are these pixels"),
        ("yolo", "labels/train/img.0.txt", "", "3 .5 .5 .1 .1\n", "unknown class 3"),
        ("yolo", "labels/train/img.0.txt", "", "0 nan .5 .1 .1\n", "expected a number"),
        ("yolo", "data.yaml", "]", "", "YAML"),
        ("yolo", "data.yaml", "names", "nc: 2\nnames", "nc differs"),
        ("yolo", "data.yaml", "names", "kpt_shape: [2, 2]\nnames", "keypoints"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_file_is_named(forms, site, tmp_path, form, name, old, new, message):
    data = forms()[form].replace(class_names=tuple(NAMES))
    file = tmp_path / form / name
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message) as error:
        data.check(site)
    assert str(file) in str(error.value)


@pytest.mark.parametrize(
    ("form", "name"),
    [("voc", "JPEGImages/img.0.png"), ("voc", "Annotations/img.0.xml"), ("yolo", "images/train/img.0.png")],
)
def test_a_missing_file_is_named(forms, site, tmp_path, form, name):
    data = forms()[form]
    (tmp_path / form / name).unlink()
    with pytest.raises(InputError, match=r"img\.0"):
        data.check(site)


def test_annotation_size_is_limited(make, site, tmp_path):
    root = make.voc(tmp_path / "ssdd", {"train": ["a"]})
    with (root / "Annotations/a.xml").open("ab") as file:
        file.truncate(text.MAX_ANNOTATION_BYTES + 1)
    with pytest.raises(InputError, match=r"a\.xml is larger than the limit"):
        Data(name="ssdd").check(site)


def test_json_objects_are_limited(tmp_path):
    (tmp_path / "a.json").write_text("[" + "{}," * text.MAX_JSON_OBJECTS + "{}]")
    with pytest.raises(InputError, match="limit of 2,000,000 objects"):
        text.read_json(tmp_path / "a.json")


def test_coco_entries_are_checked_one_at_a_time(make, site, tmp_path):
    make.text(tmp_path / "own/a.json", json.dumps({"categories": [], "images": [0] * 100_000}))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"images\[0\]"):
            Data(name="own", format="coco").listing(site)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("line", ["", "# Exported today", "sep=,", "```txt", '"tank"', "tank;1", "0\ttank"])
def test_a_class_list_holds_only_names(forms, make, site, tmp_path, check, line):
    data = forms()
    (tmp_path / "yolo/data.yaml").unlink()
    assert "so they are numbers" in str(check("yolo", tmp_path / "yolo")["warnings"])
    make.text(tmp_path / "yolo/classes.txt", "\n".join([line, *NAMES]))
    with pytest.raises(InputError, match=r"classes\.txt, line 1: expected one class name"):
        data["yolo"].listing(site)
    make.text(tmp_path / "yolo/classes.txt", "\n".join(NAMES))
    assert data["yolo"].fingerprint(site) == data["voc"].fingerprint(site)


@pytest.mark.parametrize("key", ["valid", "validation", "Val"])
def test_yaml_splits_are_spelt_as_folders_may_be(forms, site, tmp_path, key):
    data, file = forms(), tmp_path / "yolo/data.yaml"
    file.write_text(file.read_text().replace("val:", f"nc: 3\n{key}:"))
    assert data["yolo"].fingerprint(site) == data["voc"].fingerprint(site)


def test_voc_geometry_flags_and_odd_boxes(make, site, tmp_path, check):
    root = make.voc(tmp_path / "own", {"train": ["a"]})
    make.image(root / "SegmentationClass/a.png")
    part = "<difficult>1</difficult><part><name>mast</name><bndbox><xmin>1</xmin></bndbox></part>"
    objects = [("ship", 11, 6, 30, 15), ("Ship", 31, 0, 45, 20), ("ship", 5, 5, 5, 9), ("ship", 50, 1, 60, 9)]
    make.xml(root / "Annotations/a.xml", objects, extra=part)
    data = Data(name="own", format="voc", class_names=("ship",))
    assert only_boxes(data, site) == [[20, 20, 60, 60], [60, 0, 80, 80]]
    assert data.load(site).train.difficult[0].tolist() == [True, True]
    report = check("voc", root, "--classes", "ship", "--sheet", tmp_path / "sheet.png")
    assert report["classes"] == {"ship": 4}
    assert "no area inside their image are left out (2)" in report["warnings"][0]
    assert "past the edge of their image are cut to it (1)" in report["warnings"][1]
    sheet = Image.open(tmp_path / "sheet.png")
    assert sheet.getpixel((2 + 64, 2 + 128)) == sheet.getpixel((2 + 191, 2 + 128)) == (192, 192, 192)


def test_boxes_of_a_turned_image_are_refused(make, site, tmp_path):
    root = make.voc(tmp_path / "ssdd", {"train": ["a"]})
    make.image(root / "JPEGImages/a.jpg", (20, 40))
    with pytest.raises(InputError, match="boxes may be turned"):
        Data(name="ssdd").check(site)


def test_an_image_in_two_lists_is_only_tested(make, site, tmp_path, check):
    root = make.voc(tmp_path / "ssdd", {"train": "abc", "trainval": "abcde", "val": "d", "test": "cf"})
    assert ids(Data(name="ssdd", size=8).load(site)) == [["a", "b", "e"], ["d"], ["c", "f"]]
    assert "listed in several" in check("ssdd", root)["warnings"][0]


def test_ssdd_without_lists_tests_on_ids_that_end_in_1_or_9(make, site, tmp_path):
    root = make.voc(tmp_path / "ssdd", {"train": [f"{index:06}" for index in range(12)]})
    shutil.rmtree(root / "ImageSets")
    train, val, test = ids(Data(name="ssdd", size=8).load(site))
    assert (len(train), len(val), test) == (8, 1, ["000001", "000009", "000011"])


def test_voc2007_trains_on_2012_too(make, site, tmp_path):
    kit = tmp_path / "voc2007/VOCdevkit"
    make.voc(kit / "VOC2007", {"train": "abcde", "val": "fghij", "test": "kl"}, "boat")
    make.text(kit / "VOC2007/ImageSets/Main/boat_val.txt", "f  1\n")
    make.text(kit / "VOC2007/ImageSets/Layout/train.txt", "a\n")
    make.voc(kit / "VOC2012", {"train": "mnopq", "val": "rstuv"}, "bus")
    data = Data(name="voc2007", size=8, also_train=("voc2012",))
    assert list(map(len, ids(data.replace(also_train=()).load(site)))) == [9, 1, 2]
    assert not data.available(site)
    (tmp_path / "voc2012").symlink_to(tmp_path / "voc2007")
    train, val, test = ids(data.load(site))
    assert (len(train), len(val), test) == (18, 2, ["k", "l"])
    assert len(data.caveats(site)) == 2


def test_dior(make, site, tmp_path, check):
    root, boxes = tmp_path / "dior", "Annotations/Horizontal Bounding Boxes"
    make.voc(root, {"train": "abcde", "val": "fghij"}, "Expressway-Service-area", "JPEGImages-trainval", boxes)
    make.voc(root, {"test": "k"}, "ship", "JPEGImages-test", boxes)
    make.xml(root / "Annotations/Oriented Bounding Boxes/a.xml", [("dam", 1, 1, 5, 5)])
    report = check("dior", root)
    assert report["classes"] == {"expressway-service-area": 10, "ship": 1}
    assert (report["splits"], report["used"]) == ({"train": 5, "val": 5, "test": 1}, {"train": 9, "val": 1, "test": 1})


def test_hrsc_in_both_arrangements(make, site, tmp_path, check):
    ship = (
        "<HRSC_Object><Class_ID>100000013</Class_ID><difficult>0</difficult><box_xmin>10</box_xmin>"
        "<box_ymin>5</box_ymin><box_xmax>30</box_xmax><box_ymax>15</box_ymax></HRSC_Object>"
    )
    root = tmp_path / "hrsc"

    def add(folder, name, objects, image=True):
        content = f"<HRSC_Image><Img_SizeWidth> </Img_SizeWidth><HRSC_Objects>{objects}</HRSC_Objects></HRSC_Image>"
        make.text(root / folder / f"Annotations/{name}.xml", content)
        for kind in ("AllImages", "LandMask") if image else ():
            make.image(root / folder / f"{kind}/{name}.bmp", (40, 20))

    add("FullDataSet", "1", ship, image=False)
    make.text(root / "FullDataSet/sysdata.xml", "<HRSC_DataSet/>")
    assert check("hrsc", root)["classes"] == {"ship": 1}
    for name, split in zip("1234", ("train", "val", "test", None), strict=True):
        add("FullDataSet", name, "" if split == "val" else ship)
        if split:
            add("Test" if split == "test" else "Train", name, "" if split == "val" else ship)
            make.text(root / f"ImageSets/{split}.txt", f"{name}\n")
    data = Data(name="hrsc", size=80)
    dataset, before = data.load(site), data.fingerprint(site)
    assert ids(dataset) == [["1"], ["2"], ["3"]]
    assert (dataset.train.boxes[0].tolist(), dataset.val.boxes[0].shape) == ([[20, 20, 60, 60]], (0, 4))
    shutil.rmtree(root / "FullDataSet")
    forget()
    assert data.fingerprint(site) == before


def test_ucas_aod_in_both_arrangements(make, site, tmp_path):
    line = "".join(f"{value:e}\t" for value in (10, 10, 20, 5, 30, 10, 20, 15, -45, 11, 6, 18, 8)) + "\r\n"
    for seed, (folder, name, label) in enumerate([("CAR", "P0001", "car"), ("PLANE", "P0511", "airplane")]):
        make.image(tmp_path / f"ucas_aod/数据集/{folder}/P0001.png", (40, 20), seed)
        make.text(tmp_path / f"ucas_aod/数据集/{folder}/P0001.txt", line)
        make.image(tmp_path / f"other/AllImages/{name}.png", (40, 20), seed)
        make.text(tmp_path / f"other/Annotations/{name}.txt", f"{label} {line}")
    make.image(tmp_path / "ucas_aod/数据集/Neg/P0001.png")
    data = Data(name="ucas_aod")
    assert only_boxes(data, site) == [[20, 20, 60, 60]]
    assert data.fingerprint(site) == data.replace(path=tmp_path / "other").fingerprint(site)


def test_nwpu(make, site, tmp_path, check):
    root = tmp_path / "nwpu_vhr10/NWPU VHR-10 dataset"
    make.image(root / "positive image set/001.jpg", (40, 20))
    labels = make.text(root / "ground truth/001.txt", "( 10, 5),(30, 15),3 \n\n")
    assert only_boxes(Data(name="nwpu_vhr10"), site) == [[20, 20, 60, 60]]
    make.image(root / "negative image set/001.jpg")
    report = check("nwpu_vhr10", root)
    assert (report["images"], report["classes"]) == (2, {"storage tank": 1})
    labels.write_text("(1,1),(2,2),0")
    with pytest.raises(InputError, match=r"001\.txt, line 1: unknown class 0"):
        check("nwpu_vhr10", root)


def test_yolo_with_names_that_repeat_across_splits_and_no_class_file(make, site, tmp_path):
    for index, split in enumerate(("train", "valid", "test")):
        make.image(tmp_path / f"own/{split}/images/0.png", seed=index)
        make.text(tmp_path / f"own/{split}/labels/0.txt", f"{index} .25 .5 .5 .25 .75 .5 .5 .75")
    dataset = Data(name="own", format="yolo", size=80, class_names=("z", "y", "x")).load(site)
    assert ids(dataset) == [["train/0"], ["val/0"], ["test/0"]]
    assert [dataset.split(name).box_labels[0].tolist() for name in SPLITS] == [[0], [1], [2]]
    assert dataset.test.boxes[0].tolist() == [[20, 20, 60, 60]]


def test_a_subclass_with_boxes(make, site, tmp_path):
    image = make.image(tmp_path / "a.png", (40, 20))

    class Mine(Data):
        has_boxes = True

        def samples(self, site):
            yield Sample("a", image, boxes=[Box("x", *np.array([10, 5, 30, 15]))])

    assert only_boxes(Mine(name="mine"), site) == [[20, 20, 60, 60]]


def test_ucas_aod_columns_in_another_order_are_refused(make, site, tmp_path):
    make.image(tmp_path / "ucas_aod/CAR/P0001.png", (400, 200))
    make.text(tmp_path / "ucas_aod/CAR/P0001.txt", "20 30 100 300 0 120 300 120 330 100 330 100 300\n")
    with pytest.raises(InputError, match="order of the columns"):
        Data(name="ucas_aod").listing(site)
