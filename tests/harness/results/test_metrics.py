import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as sklearn

from harness.errors import InputError
from harness.results.metrics import MACRO, WEIGHTED, Classified, headline
from harness.results.records import classification_records

IMAGES = list("abcdef")


def records(labels, **outcomes):
    return classification_records(["x", "y", "z"], IMAGES[: len(labels)], labels, outcomes)


@pytest.mark.parametrize("seed", range(12))
def test_class_reports_equal_scikit_learn(seed):
    random = np.random.default_rng(seed)
    size, n = random.integers(2, 8), random.integers(3, 60)
    labels, predictions = random.integers(0, size - seed % 2, (2, n))
    predictions = np.where(random.random(n) < 0.5, labels, predictions)
    classes = [f"class {index}" for index in range(size)]
    ours = Classified(
        classification_records(classes, list(map(str, range(n))), labels, {"a": {"prediction": predictions}})
    )

    names = ("precision", "recall", "f1", "support")
    by_class = sklearn.precision_recall_fscore_support(labels, predictions, labels=range(size), zero_division=0)
    for metric, expected in zip(names, by_class, strict=True):
        found = [ours.measure(metric, ["a"], row).value for row in classes]
        assert found == pytest.approx(expected * (1 if metric == "support" else 100))
    for row, average in ((MACRO, "macro"), (WEIGHTED, "weighted")):
        *expected, _ = sklearn.precision_recall_fscore_support(labels, predictions, average=average, zero_division=0)
        found = [ours.measure(metric, ["a"], row).value for metric in names]
        assert found == pytest.approx([*(100 * np.array(expected)), n])
    assert ours.measure("accuracy", ["a"]).value == pytest.approx(100 * sklearn.accuracy_score(labels, predictions))
    assert (ours.confusion(["a"]) == sklearn.confusion_matrix(labels, predictions, labels=range(size))).all()


def test_target_class_images_count_only_for_accuracy():
    found = headline(
        records(
            [0, 0, 1, 1, 2, 2],
            clean={"prediction": [0, 0, 1, 1, 2, 0]},
            patch={"prediction": [0, 0, 0, 1, 1, 0], "target": 0},
            pgd={"prediction": [1, 0, 0, 2, 2, 0]},
        )
    )
    assert found["clean"] == pytest.approx({"clean_acc": 500 / 6})
    assert found["patch"] == pytest.approx({"adv_acc": 50, "ata": 25, "asr": 50, "acc_drop": 200 / 6})
    assert found["pgd"] == pytest.approx({"adv_acc": 200 / 6, "ata": 200 / 6, "asr": 400 / 6, "acc_drop": 50})


def test_worst_case_is_per_image():
    ours = Classified(records([0, 0, 0, 0], a={"prediction": [1, 0, 0, 1]}, b={"prediction": [0, 2, 0, 2]}))
    assert [ours.measure("adv_acc", keys).value for keys in (["a"], ["b"], ["a", "b"])] == [50, 50, 25]
    assert ours.measure("asr", ["a", "b"]).value == 75
    assert ours.worst(["a", "b"]).prediction.tolist() == [1, 2, 0, 1]


def test_attacks_on_other_images_are_matched_by_id():
    everything = records([0, 1, 2, 0], clean={"prediction": [0, 1, 0, 1]}, pgd={"prediction": [1, 1, 0, 1]})
    sample = classification_records(["x", "y", "z"], ["b", "a"], [1, 0], {"square": {"prediction": [1, 0]}})
    ours = Classified(pa.concat_tables([everything, sample]))
    worst = ours.measure("adv_acc", ["pgd", "square"])
    assert (worst.value, worst.n) == (50, 2)
    assert ours.measure("acc_drop", ["square"]).value == 0


def test_what_is_undefined_or_misspelt_is_an_error():
    ours = Classified(records([0, 0], patch={"prediction": [0, 0], "target": 0}))
    with pytest.raises(InputError, match="target class"):
        ours.measure("asr", ["patch"])
    with pytest.raises(InputError, match="Did you mean 'patch'"):
        ours.measure("adv_acc", ["pach"])
    with pytest.raises(InputError, match="Did you mean 'Macro Avg'"):
        ours.measure("f1", ["patch"], "macro avg")
