from collections import Counter

import pytest

from commands import run_job, run_tables
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.errors import InputError
from harness.graph.graph import Graph, preflight
from harness.graph.plan import make_plan
from harness.results.metrics import headline
from harness.results.store import Store
from harness.site import Site
from search_spaces import mtfm
from trainables.attacks import PGD, Patch
from trainables.jobs import Best, CraftPatch, Evaluate, PatchAttack, Train
from trainables.methods import PGDTraining
from trainables.models import Classifier
from trainables.patch_tables import Study, audit_cells, patch_table
from trainables.tables import method_table

STANDARD = Train(
    data=Data(name="scenes", size=16, per_class=30),
    model=Classifier(width=8, weights=None),
    recipe=Recipe(lr=3e-3, steps=3, batch_size=8),
)
SOURCE = Data(name="scenes_b", size=16, per_class=4)
PATCH = Patch(size=5, target="road", steps=2, batch_size=4, restarts=2)
STUDY = Study(STANDARD, [PATCH], robust=PGDTraining(attack=PGD(eps=0.1, step_size=0.1, steps=1)))


@pytest.mark.parametrize("profile", ["paper", "smoke"])
def test_the_four_tables_need_102_trainings_and_30_patches(profile, tmp_path):
    plan = make_plan(mtfm.paper, Site(tmp_path), profile, seeds=1, dry_run=True)
    kinds = Counter(type(node.job) for node in plan.nodes)
    assert (kinds[Train], kinds[CraftPatch], kinds[Best]) == (102, 30, 16)
    assert sum(cell.published is not None for table in plan.tables for cell in table.cells) == 752


def test_the_audit_adds_less_work_than_the_study(tmp_path):
    study, both = (make_plan(tables, Site(tmp_path), seeds=1, dry_run=True) for tables in (mtfm.paper, mtfm.tables))
    assert sum(node.cost for node in both.nodes) < 1.5 * sum(node.cost for node in study.nodes)


def test_a_small_study_fills_its_table_its_audit_and_its_figures(tmp_path):
    models, (attack,) = STUDY.six_methods(SOURCE), STUDY.attacks()
    audit = method_table("audit", "", audit_cells({"MTFM": models["MTFM"]}, attack), 1)
    cells = run_tables([patch_table("patch", models, [attack], drawn=["STD", "TL"]), audit], tmp_path)
    assert len(cells) == 6 * 4 + 2 * 10 and all(cell["value"] for cell in cells)
    # Twelve test images, of which the three roads are left out of ATA and ASR.
    counts = {(cell["metric"], cell["n"]) for cell in cells if cell["table"] == "patch" and cell["n"]}
    assert counts == {("clean_acc", "12"), ("ata", "9"), ("asr", "9")}
    assert {file.stem for file in tmp_path.rglob("*.png")} == {"patch", "patches", "predictions", "grad_cam"}


def test_the_best_model_is_chosen_by_validation_ata(tmp_path):
    learnt = STANDARD.replace(recipe=Recipe(lr=3e-3, steps=25, batch_size=16))
    untrained = [STANDARD.replace(recipe=Recipe(lr=1e-9, steps=1), replica=replica) for replica in (0, 1)]
    attack = PatchAttack(crafted=CraftPatch(model=learnt, patch=PATCH.replace(size=2)))
    best = Best(name="TL", candidates=(untrained[0], learnt, untrained[1]), attacks=(attack,))
    chosen, winner = run_job(best, tmp_path), run_job(learnt, tmp_path)
    scored = headline(run_job(Evaluate(model=learnt, attacks=(attack,), split="val"), tmp_path).table())[attack.key]
    assert chosen.manifest.summary == pytest.approx({**winner.manifest.summary, "chosen": 1, "val_ata": scored["ata"]})
    assert chosen.read("weights.safetensors") == winner.read("weights.safetensors")
    # Four pixels after two steps fool nothing, and the cells that use them say so.
    crafted = Store(tmp_path).result(Graph(Site()).add(attack.crafted, 0).id).manifest
    assert crafted.summary["val_asr"] == pytest.approx(scored["asr"])
    assert [(flag.name, flag.attacks) for flag in crafted.flags] == [("patch fails on its own model", [attack.key])]


@pytest.mark.parametrize(("size", "message"), [(17, "does not fit in images of 16 px"), (12, "at most 10")])
def test_a_patch_that_does_not_fit_is_refused(size, message):
    with pytest.raises(InputError, match=message):
        CraftPatch(model=STANDARD, patch=Patch(size=size))


def test_an_unknown_target_or_another_dataset_is_refused():
    with pytest.raises(InputError, match=r"Unknown target class 'Roads'\. Did you mean 'road'"):
        preflight([CraftPatch(model=STANDARD, patch=PATCH.replace(target="Roads"))], Site())
    with pytest.raises(InputError, match="aims at a class of scenes"):
        preflight([Evaluate(model=STANDARD.replace(data=SOURCE), attacks=tuple(STUDY.attacks()))], Site())
