import pytest

from harness.results.layout import Flag, Plot
from harness.results.scoring import score_tables
from harness.results.store import Store
from tests.support.stored import AWKWARD, cell, info, picture, put, scoring, table


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A store and its scored table, with a gap, a missing seed, a flag, caveats, and awkward names everywhere."""
    store, cells = Store(tmp_path_factory.mktemp("study")), []
    for number, method in enumerate(["STD", *AWKWARD]):
        job = info(f"j{number}").model_copy(update={"name": method, "config": {method: method, "limit": float("inf")}})
        flags = [Flag(name="dead gradients", explanation=AWKWARD[0])] * (number == 1)
        records = scoring(classes=AWKWARD, clean=95 - 10 * number, weak=10 + 10 * number, strong=9 * number)
        put(store, job, records, {"figures/cam.png": picture()}, flags=flags)
        jobs = job.id + " unfinished" * (number == 2)
        caveats = ["generated data", *["a stand-in"] * (number == 3)]
        cells.append(cell(jobs, published=97.5, caveats=caveats, method=method))
        for key, eps in (("weak", "4"), ("strong", "8")):
            mine = "unfinished" if (number, key) == (3, "strong") else jobs
            cells.append(cell(mine, "adv_acc", [key], published=12.25, caveats=caveats, method=method, eps_255=eps))
    plots = [Plot(kind="heatmap", x="eps_255", y="method")]
    stored = table(cells, columns=["eps_255", "metric"], title=AWKWARD[0], rank_within=[], plots=plots)
    report = table([cell("j0", "f1", row=name) for name in AWKWARD], "report", ["row"], plots=[Plot(kind="confusion")])
    return store, score_tables(store, [stored, report])
