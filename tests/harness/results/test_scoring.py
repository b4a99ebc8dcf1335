import pytest

from harness.results.layout import RECORDS, Flag, Plot, StoredCell
from harness.results.scoring import score_tables
from harness.results.store import Store
from tests.support.stored import cell, info, picture, put, scoring, table


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def scored(store, *cells, **fields):
    return score_tables(store, [table(cells, **fields)])[0].cells


def test_cells_average_the_seeds_that_finished(store):
    put(store, "a", scoring(clean=90))
    put(store, "b", scoring(clean=80))
    partial, missing = scored(store, cell("a b c", published=99), cell("c d e", published=50))
    assert (partial.value, partial.n, partial.seeds, partial.seeds_asked, partial.published) == (85, 200, 2, 3, 99)
    assert (missing.value, missing.ci_low, missing.seeds, missing.published) == (None, None, 0, 50)


def test_a_job_that_serves_every_seed_counts_once(store):
    put(store, "a", scoring(clean=90))
    thrice, once = scored(store, cell("a a a"), cell("a"))
    assert thrice == once


@pytest.mark.parametrize(("reduce", "expected"), [("min", 30), ("max", 40), ("mean", 35)])
def test_scores_reduce_after_their_seeds_are_averaged(store, reduce, expected):
    put(store, "a", scoring(x=10, y=50))
    put(store, "b", scoring(x=50, y=30))
    scores = [cell(jobs, "adv_acc", [key]).scores[0] for jobs, key in (("a b", "x"), ("a b", "y"), ("c d", "x"))]
    whole, unfinished = scored(store, *(StoredCell(labels={}, scores=scores[:k], reduce=reduce) for k in (2, 3)))
    assert whole.value == pytest.approx(expected)
    assert whole.ci_low < expected < whole.ci_high
    assert unfinished.value is None


def test_timings_name_their_device(store):
    put(store, "a", summary={"epoch_time": 3.0, "params": 11.2}, device="NVIDIA H100", shared_device=True)
    time, params, absent = scored(store, cell("a", "epoch_time"), cell("a", "params"), cell("a", "flops"))
    assert (time.value, time.ci_low, params.value, params.notes, absent.value) == (3, None, 11.2, [], None)
    assert "NVIDIA H100, shared" in time.notes[0]
    assert "no flops" in absent.notes[0]


def test_a_damaged_file_empties_only_its_cells(store):
    put(store, "a", scoring(clean=90))
    store.files.write(put(store, "b", scoring(clean=80)).path(RECORDS), b"rubbish")
    damaged, fine = scored(store, cell("a b"), cell("a"), plots=[Plot(kind="confusion")])
    assert (damaged.value, fine.value) == (None, 90)
    assert "job b is missing or damaged" in damaged.notes[0]


def test_flags_come_from_the_job_and_its_parents(store):
    put(store, "model", flags=[Flag(name="collapse", explanation="It collapsed.")])
    put(store, info("a", parents=["model"]), scoring(clean=90), flags=[Flag(name="dead", explanation="No gradient.")])
    assert [flag.name for flag in scored(store, cell("a"))[0].flags] == ["collapse", "dead"]


def test_a_flag_about_one_attack_stays_with_its_cells(store):
    flags = [Flag(name="dead", explanation=key, attacks=[key]) for key in "xy"]
    put(store, "a", scoring(x=1, y=2, z=3), flags=flags)
    cells = scored(store, *(cell("a", "adv_acc", [key]) for key in "xyz"))
    assert [[flag.explanation for flag in each.flags] for each in cells] == [["x"], ["y"], []]


def test_bold_marks_the_best_and_its_equals_within_each_group(store):
    rivals = [("ucm", 60), ("ucm", 59.5), ("ucm", 55), ("aid", 10), ("aid", 5), ("alone", 99)]
    for number, (_, accuracy) in enumerate(rivals):
        put(store, str(number), scoring(pgd=accuracy))
    for metric in ("adv_acc", "asr"):
        cells = [cell(str(k), metric, ["pgd"], dataset=name, method=str(k)) for k, (name, _) in enumerate(rivals)]
        found = scored(store, *cells, rows=["dataset", "method"], rank_within=["dataset"])
        assert [each.best for each in found] == [True, True, False, True, False, False]
        assert not any(each.best for each in scored(store, *cells))
    # The intervals overlap widely: only pairing by image tells the third from the first.
    assert found[2].ci_low < found[0].value
    assert found[2].gap[0] == pytest.approx(5)


def test_confusions_are_summed_and_pictures_come_from_one_seed(store):
    for seed in (0, 1):
        put(store, info(f"s{seed}", seed), scoring(8, clean=50), {"figures/cam.png": picture()})
    cells = [cell("s0 s1", "recall", row=row, phase="I") for row in ("beach", "forest")]
    found = score_tables(store, [table(cells, rows=["row"], plots=[Plot(kind="confusion")])])[0]
    assert [(each.title, each.counts[0]) for each in found.confusions] == [("phase I", [2, 2, 0, 0])]
    assert [(each.job, each.name) for each in found.pictures] == [("s0", "cam.png")]
