"""The studies cut down for a laptop, on real images."""

from ray import tune

from harness.data import Data
from harness.engine.recipe import Recipe
from harness.space import grid
from trainables.attacks import PGD, Patch, Placement
from trainables.audit import audit_table
from trainables.jobs import Train
from trainables.methods import TRADES, FastTraining, PatchTraining, PGDTraining
from trainables.models import Classifier
from trainables.patch_tables import Study, audit_cells, patch_table
from trainables.tables import accuracy_table, method_table

standard = Train(
    data=Data(name="eurosat", size=64, per_class=200),
    model=Classifier(arch="resnet18"),
    recipe=Recipe(optimizer="adam", lr=1e-4, epochs=5),
)
# The paper's rate of 1e-4 learns robustness too slowly for so short a training.
defended = standard.replace(
    method=PGDTraining(attack=PGD(eps=4 / 255, step_size=0.004, steps=5), clean_share=0.5),
    recipe=Recipe(optimizer="adam", lr=1e-3, epochs=8, schedule="cosine"),
)
attacks = grid(PGD, eps=tune.grid_search([4 / 255, 8 / 255, 16 / 255]), step_size=0.004, steps=20)

cheap = PGD(eps=4 / 255, step_size=2 / 255, steps=3, random_start=True)
brief = standard.replace(recipe=Recipe(optimizer="adam", lr=1e-3, epochs=3, schedule="cosine"))
audited = {
    "STD": standard,
    "PGD": defended,
    "PGD, no clean half": brief.replace(method=PGDTraining(attack=cheap, clean_share=0)),
    "TRADES": brief.replace(method=TRADES(attack=cheap)),
    "Fast": brief.replace(method=FastTraining(eps=4 / 255)),
    "Patch training": brief.replace(method=PatchTraining(size=18, steps=3)),
}

tables = [
    accuracy_table("quick_pgd", {"STD": standard, "PGD": defended}, attacks, "ResNet-18 on EuroSAT under PGD"),
    audit_table(
        "quick_audit",
        audited,
        4 / 255,
        title="The audit at 4/255",
        baseline=attacks[:1],
        steps=30,
        targets=2,
        queries=150,
    ),
]

# The MTFM study. It has an eighth of the paper's updates, so its rate is higher. `split` halves the attacks' cost.
transfer_recipe = Recipe(optimizer="sgd", lr=1e-2, epochs=4, schedule="cosine")
patch = Patch(size=32, target="harbor", steps=300, restarts=1, placement=Placement(rotation=0, scale=(1, 1)))
study = Study(
    Train(data=Data(name="ucm", size=112, per_class=30), model=Classifier(arch="resnet18"), recipe=transfer_recipe),
    [patch],
    robust=PGDTraining(attack=PGD(eps=0.2, step_size=0.5 / 3, steps=3, random_start=True), batches="split"),
    source_recipe=transfer_recipe.replace(epochs=2),
    frozen=(9, "all"),
)
six = study.six_methods(source=Data(name="eurosat", size=112, per_class=100))
against_patches = {**six, "Patch training": study.standard.replace(method=PatchTraining(size=32, steps=3))}
(usual,) = study.attacks()
patch_audit = audit_cells(against_patches, usual, patch.replace(steps=100, batch_size=16))

tables += [
    patch_table("quick_patch", six, [usual], "EuroSAT to UCM under a 32 px patch", drawn=["STD", "PGD", "TL", "MTFM"]),
    method_table("quick_patch_audit", "UCM under patches made for each model", patch_audit, seeds=1),
]
