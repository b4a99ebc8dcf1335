"""A first look, on generated scenes: an attack breaks one model, and a defence holds. Nothing is downloaded."""

from ray import tune

from detection.attacks import ACls
from detection.jobs import TrainDetector
from detection.methods import MTD
from detection.ssd import SSD
from detection.tables import map_table
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.space import grid
from trainables.attacks import PGD, Patch
from trainables.jobs import Train
from trainables.methods import PGDTraining
from trainables.models import Classifier
from trainables.patch_tables import Study, patch_table
from trainables.tables import accuracy_table

standard = Train(
    data=Data(name="scenes", size=32, per_class=300),
    model=Classifier(arch="resnet18", width=16, weights=None),
    recipe=Recipe(optimizer="adam", lr=2e-3, epochs=6, schedule="cosine"),
)
defended = standard.replace(method=PGDTraining(attack=PGD(eps=8 / 255, step_size=0.012, steps=3), clean_share=0))
attacks = grid(PGD, eps=tune.grid_search([2 / 255, 4 / 255, 8 / 255]), step_size=0.004, steps=20)

tables = [
    accuracy_table("demo_pgd", {"STD": standard, "PGD": defended}, attacks, "A small ResNet under PGD"),
]

# The MTFM study: robustness is learnt on one set of scenes and carried to another.
study = Study(
    Train(
        data=Data(name="scenes_b", size=48, per_class=100, split=(0.5, 0.2, 0.3)),
        model=Classifier(arch="resnet18", width=8, weights=None),
        recipe=Recipe(optimizer="adam", lr=5e-3, epochs=6, schedule="cosine"),
    ),
    [Patch(size=26, target="quarry", steps=100, batch_size=16, restarts=1)],
    robust=PGDTraining(attack=PGD(eps=8 / 255, step_size=10 / 255, steps=1, random_start=True)),
)
six = study.six_methods(source=Data(name="scenes", size=48, per_class=80))
tables.append(
    patch_table("demo_patch", six, study.attacks(), "Six methods under a patch", drawn=["STD", "PGD", "TL", "MTFM"])
)

# The detection study: a narrow SSD finds ships in generated harbours.
clean = TrainDetector(
    data=Data(name="harbours", size=64, total=300),
    model=SSD(backbone="resnet18", width=8, weights=None),
    recipe=Recipe(optimizer="adam", lr=3e-3, batch_size=16, steps=120, warmup=10, schedule="cosine"),
    augment="none",
)
detectors = {"Clean SSD": clean, "MTD": clean.defended(MTD(eps=32 / 255, replays=4), clean.recipe.replace(steps=160))}
a_cls = ACls(eps=32 / 255, step_size=8 / 255, random_start=True)
tables.append(map_table("demo_ships", detectors, [a_cls], "A small SSD under attack", drawn_images=30))
