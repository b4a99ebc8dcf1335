import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from commands import run_job, run_tables
from detection import extra
from detection.attacks import DAG, ACls
from detection.evaluation import evaluate
from detection.jobs import EvaluateDetector, ExistingDetector, StoredDetector, TrainDetector
from detection.jobs.train import stored_detector
from detection.methods import MTD, CleanSSD, MAConvSSD, RobustDet
from detection.outside import load_detector, read_config, relabelled
from detection.ssd import SSD
from detection.tables import audit_table, map_table
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.errors import InputError
from harness.results.detections import STATISTICS, Detected
from harness.results.store import Store
from harness.site import Site

DATA = Data(name="harbours", size=64, total=100)
CLEAN = TrainDetector(
    data=DATA,
    model=SSD(backbone="resnet18", width=8, weights=None),
    recipe=Recipe(lr=5e-3, batch_size=8, steps=80, warmup=5, schedule="cosine"),
    augment="none",
)
BRIEF = Recipe(lr=1e-5, batch_size=2, steps=1)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("detectors")


def test_a_detector_learns_and_the_audit_breaks_it(store):
    table = audit_table(
        "audit", {"SSD": CLEAN}, 32 / 255, baseline=[ACls(eps=32 / 255, steps=1), DAG(steps=1)], steps=5
    )
    scores = {row["attack"]: float(row["value"]) for row in run_tables([table], store)}
    clean, worst = scores.pop("clean"), scores.pop("worst_case")
    assert clean > 60
    assert len(scores) == 4  # DAG has no bound.
    assert worst == min(scores.values()) < clean / 2


def test_a_defence_starts_from_the_clean_ssd_and_is_drawn_beside_it(store):
    models = {"SSD": CLEAN, "$Ours_$": CLEAN.defended(MAConvSSD(), BRIEF.replace(freeze_bn=True))}
    table = map_table("two", models, [ACls(steps=1)], drawn_images=3)
    clean = [float(row["value"]) for row in run_tables([table], store) if row["attack"] == "clean"]
    assert clean[1] == pytest.approx(clean[0], abs=3)
    drawn = {Path(name).stem for name in run_job(table.figures[0], store).manifest.files if name.endswith(".png")}
    assert drawn == {"detections", "reconstructions", "precision_recall", "tsne"}


def test_a_stored_detector_scores_the_same_and_weak_evidence_is_flagged(store):
    trained, weak = run_job(CLEAN, store), ACls(step_size=1 / 255, steps=1)
    job = StoredDetector(data=DATA, storage=str(store), job=trained.manifest.job.id)
    result = run_job(EvaluateDetector(model=job, attacks=(weak, DAG(steps=1))), store)
    direct = evaluate(stored_detector(trained), DATA.load(Site()).test, [weak]).mean_ap()
    assert direct.items() <= Detected(result.table(STATISTICS)).headline().items()
    assert [(flag.name, flag.attacks) for flag in result.manifest.flags] == [("unreachable ε", [weak.key])]
    assert result.manifest.summary["linf_255_DAG"] == pytest.approx(0.5, 1e-3)
    with pytest.raises(InputError, match="are for 64 px"):
        job.replace(data=DATA.replace(size=96)).check(Site())


def test_training_images_among_the_scored_ones_are_flagged(store, tmp_path):
    from PIL import Image

    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    for at, pixels in enumerate(DATA.load(Site()).test.images[:6]):
        Image.fromarray(pixels).save(tmp_path / "images" / f"{at}.png")
        (tmp_path / "labels" / f"{at}.txt").write_text("0 0.5 0.5 0.3 0.3\n")
    own = Data(name="own", path=tmp_path, format="yolo", class_names=("ship",), size=64, split=(0.5, 0, 0.5))
    trained = run_job(CLEAN.replace(data=own, recipe=BRIEF), store).manifest.job.id
    job = StoredDetector(data=own.replace(split=(0, 0, 1)), storage=str(store), job=trained)
    (flag,) = run_job(EvaluateDetector(model=job), store).manifest.flags
    assert flag.explanation.startswith("3 of the 6")


def test_a_loss_that_is_not_finite_stores_nothing(tmp_path):
    class Broken(CleanSSD):
        def loss(self, training, indices):
            return super().loss(training, indices) * float("nan")

    with pytest.raises(FloatingPointError):
        run_job(CLEAN.replace(method=Broken(), recipe=BRIEF), tmp_path)
    store = Store(tmp_path)
    assert not store.results(store.job_ids())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": Data(name="scenes")}, "needs images with boxes"),
        ({"data": DATA.replace(size=16)}, "32 px or more"),
        ({"method": RobustDet()}, r"RobustDet\(weights=None\)"),
        ({"start": CLEAN.replace(method=MAConvSSD())}, "must train a plain SSD"),
        ({"start": CLEAN.replace(model=SSD()), "method": MTD()}, "same backbone"),
    ],
)
def test_trainings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        CLEAN.replace(**changes).check(Site())


def test_a_missing_extra_says_what_to_install(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "mmdet", None)
        with pytest.raises(InputError, match=r"mmdet.*pip install .\.\[detection\]"):
            CLEAN.model.check(Site())

    def no_libgl(name):
        raise ImportError("libGL.so.1: cannot open shared object file")

    monkeypatch.setattr(extra, "import_module", no_libgl)
    with pytest.raises(InputError, match="libgl1"):
        CLEAN.model.check(Site())


@pytest.mark.parametrize(("backbone", "maps"), [("resnet18", ("layer2", "layer3")), ("vgg16", ("features.22",))])
def test_torchvisions_weights_give_torchvisions_features(tmp_path, backbone, maps):
    from torchvision import models

    if backbone == "vgg16":  # Without its huge classifier.
        theirs = torch.nn.ModuleDict({"features": models.vgg.make_layers(models.vgg.cfgs["D"])})
        run = theirs.features
    else:
        run = theirs = models.resnet18().eval()
    save_file(theirs.state_dict(), tmp_path / "weights.safetensors")
    expected, images = [], torch.randn(1, 3, 32, 32)
    for name in maps:
        theirs.get_submodule(name).register_forward_hook(lambda _, __, output: expected.append(output))
    run(images)
    ours = SSD(backbone=backbone, weights=tmp_path / "weights.safetensors").start(["ship"], 32, Site()).eval()
    torch.testing.assert_close(list(ours.model.backbone(images))[: len(maps)], expected)


def mmdet_files(folder, classes=("PLANE", "car"), rgb=True):
    """mmdet's own SSDLite config, narrowed, with weights saved as mmdet names them."""
    from mmdet.registry import MODELS
    from mmengine import DefaultScope

    (config := folder / "lite.py").write_text(f"""
_base_ = "mmdet::ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py"
channels = (24, 1280, 8, 8, 8, 8)
model = dict(
    data_preprocessor=dict(mean=[10, 100, 200], std=[20, 50, 70], bgr_to_rgb={rgb}),
    backbone=dict(widen_factor=0.25),
    neck=dict(in_channels=channels[:2], out_channels=channels),
    bbox_head=dict(num_classes=2, in_channels=channels),
)
pipeline = [dict(type="Resize", scale=(64, 64), keep_ratio=False)]
test_dataloader = dict(dataset=dict(pipeline=pipeline, metainfo=dict(classes={classes!r})))
""")
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(extra.mmengine_config().fromfile(config).model)
    for layer in model.modules():
        layer.momentum = 1.0
    model(torch.randn(4, 3, 64, 64))  # So that BatchNorm's statistics let the input through.
    torch.save({"meta": {"epoch": 1}, "state_dict": model.state_dict()}, weights := folder / "lite.pth")
    return config, weights, model.eval()


@pytest.mark.parametrize("rgb", [True, False])
def test_an_mmdet_config_sees_images_as_mmdet_shows_them(tmp_path, rgb):
    config, weights, model = mmdet_files(tmp_path, rgb=rgb)
    detector, pixels = load_detector(config, weights), torch.randint(256, (1, 3, 64, 64))
    assert (detector.classes, detector.size) == (("PLANE", "car"), 64)
    inputs = model.data_preprocessor({"inputs": pixels.flip(1), "data_samples": None})["inputs"]  # It reads BGR.
    torch.testing.assert_close(detector.inputs(pixels / 255), inputs)
    torch.testing.assert_close(detector.model(inputs), model(inputs))


def test_an_existing_detector_is_scored_by_class_name(tmp_path, scenes):
    config, weights, _ = mmdet_files(tmp_path)
    split = relabelled(scenes.test, scenes.classes, load_detector(config, weights))
    assert np.array_equal(np.concatenate(split.box_labels), 1 - np.concatenate(scenes.test.box_labels))
    data = Data(name="ucas_aod", generated=True, size=64, total=16, split=(0.5, 0.25, 0.25))
    job = ExistingDetector(data=data, config=config, weights=weights)
    records = run_job(EvaluateDetector(model=job, attacks=(ACls(steps=1),)), tmp_path / "runs").table()
    assert records["true_labels"].to_pylist() == 2 * [labels.tolist() for labels in split.box_labels]

    with pytest.raises(InputError, match="Unknown class 'ship'"):
        job.replace(data=DATA).check(Site())
    with pytest.raises(InputError, match="has 2 classes, but 1 are named"):
        read_config(config, ["ship"])
    save_file({"backbone.conv1.conv.weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="do not fit"):
        load_detector(config, tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model = (", "Could not read"),
        ("model = dict(bbox_head=dict(type='RetinaHead'))", "Only SSD"),
        ("model = dict(bbox_head=dict(type='SSDHead'))", "normalised"),
        ("_base_ = 'mmdet::_base_/models/ssd300.py'", "80 classes, but 0 are named"),
    ],
)
def test_nothing_is_guessed_about_a_config(tmp_path, text, message):
    (tmp_path / "config.py").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "config.py")
