import numpy as np
import pytest

from harness.errors import InputError
from harness.results import detections as module
from harness.results.detections import STATISTICS, Detected, detection_records, detection_statistics
from harness.results.intervals import difference, interval
from harness.results.metrics import headline
from harness.results.scoring import score_tables
from harness.results.store import Store
from tests.support.stored import cell, put, scenes, table

CLASSES = ["ship", "plane", "tank"]
BOX, ELSEWHERE = [0, 0, 10, 10], [50, 50, 60, 60]


def records_of(truth, prefix="", **attacks):
    return detection_records(CLASSES, [f"{prefix}{index}" for index in range(len(truth))], truth, attacks)


def detected(truth, prefix="", replicates=100, **attacks):
    return Detected(detection_statistics(records_of(truth, prefix, **attacks), replicates))


@pytest.mark.parametrize("seed", range(10))
def test_map_equals_mmdet(seed):
    pytest.importorskip("detection", reason="needs the detection extra")  # It makes mmdet importable.
    from mmdet.evaluation.functional import mean_ap

    truth, found = scenes(np.random.default_rng(seed), 12, classes=2 + seed % 2)
    ours = detected(truth, clean=found)
    results = [[np.c_[d["boxes"], d["scores"]][d["labels"] == label] for label in range(3)] for d in found]
    annotations = [
        {"bboxes": t["boxes"][~t["difficult"]], "labels": t["labels"][~t["difficult"]]}
        | {"bboxes_ignore": t["boxes"][t["difficult"]], "labels_ignore": t["labels"][t["difficult"]]}
        for t in truth
    ]
    area, by_class = mean_ap.eval_map(results, annotations, logger="silent", nproc=1)
    assert ours.measure("mAP_area").value == pytest.approx(100 * area, abs=1e-3)
    elevens = []
    for name, theirs in zip(CLASSES, by_class, strict=True):
        if theirs["num_gts"]:
            # mmdet's thresholds are 0.30000000000000004 and the like, which a recall of exactly 3/10 misses.
            elevens.append(100 * mean_ap.average_precision(theirs["recall"] + 1e-6, theirs["precision"], "11points"))
            assert ours.measure("mAP", row=name).value == pytest.approx(elevens[-1], abs=1e-3)
            assert ours.measure("mAP_area", row=name).value == pytest.approx(100 * theirs["ap"], abs=1e-3)
    assert ours.measure("mAP").value == pytest.approx(np.mean(elevens), abs=1e-3)


def test_the_rules_of_voc():
    truth = [
        {"boxes": [BOX, ELSEWHERE, BOX], "labels": [0, 0, 1], "difficult": [0, 1, 0]},
        {"boxes": [BOX], "labels": [0]},
    ]
    found = [
        # The difficult object is ignored, the repeat is false, and tanks have no objects.
        {"boxes": [ELSEWHERE, BOX, BOX, BOX], "scores": [0.95, 0.9, 0.8, 0.99], "labels": [0, 0, 0, 2]},
        {"boxes": [[0, 0, 10, 5]], "scores": [0.7], "labels": [0]},  # An IoU of exactly 0.5.
    ]
    nothing = [{"boxes": [], "scores": [], "labels": []}] * 2
    ours = detected(truth, clean=found, blind=nothing)
    assert ours.measure("mAP", row="ship").value == pytest.approx(100 * (6 + 5 * 2 / 3) / 11)
    assert ours.measure("mAP_area").value == pytest.approx(100 * (1 + 2 / 3) / 2 / 2)
    assert ours.precision(row="ship")[[0, 50, 51, 100]] == pytest.approx([100, 100, 200 / 3, 200 / 3])
    assert ours.measure("mAP", ["clean", "blind"]).value == 0
    assert interval([ours.measure("mAP", ["blind"])])[1] > 10
    with pytest.raises(InputError, match="hold no tank"):
        ours.measure("mAP", row="tank")
    with pytest.raises(InputError, match="hold no objects"):
        detected(nothing, clean=found).measure("mAP")
    with pytest.raises(ValueError, match="must match"):
        records_of(truth, clean=[{"boxes": [BOX], "scores": [1], "labels": [3]}] * 2)


def test_a_recall_of_three_tenths_reaches_its_threshold():
    found = [{"boxes": [BOX] * (k < 3), "scores": [1] * (k < 3), "labels": [0] * (k < 3)} for k in range(10)]
    scores = headline(records_of([{"boxes": [BOX], "labels": [0]}] * 10, clean=found))
    assert scores == {"clean": pytest.approx({"mAP": 400 / 11, "mAP_area": 30})}


def test_a_replicate_is_the_map_of_the_resampled_images():
    truth, found = scenes(np.random.default_rng(0), 30)
    statistics = detection_statistics(records_of(truth, clean=found), 3)
    for replicate, counts in enumerate(module._weights(list(map(str, range(30))), 3).T):
        drawn = np.repeat(np.arange(30), counts.astype(int))
        expected = headline(records_of([truth[k] for k in drawn], clean=[found[k] for k in drawn]))["clean"]
        for metric, value in expected.items():
            assert 100 * np.mean(statistics[metric].to_pylist(), 0)[replicate] == pytest.approx(value, abs=1e-3)


def test_replicates_pair_across_jobs():
    truth, found = scenes(np.random.default_rng(0), 100)
    first, same, unpaired = (detected(truth, prefix, clean=found).measure("mAP") for prefix in ("a", "a", "b"))
    assert difference([first], [same])[2] < difference([first], [unpaired])[2] / 3


def test_tables_read_the_stored_statistics(tmp_path):
    store, (truth, found) = Store(tmp_path), scenes(np.random.default_rng(0), 40)
    records = records_of(truth, clean=found)
    put(store, "with", records, {STATISTICS: detection_statistics(records)})
    put(store, "without", records)
    cells = score_tables(store, [table([cell(job, "mAP", method=job) for job in ("with", "without")])])[0].cells
    assert len({(each.value, each.ci_low, each.ci_high) for each in cells}) == 1
    assert cells[0].ci_low < cells[0].value == headline(records)["clean"]["mAP"] < cells[0].ci_high
