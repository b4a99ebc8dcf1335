"""The studies cut down for a laptop, on real images."""

from ray import tune

from harness.data import Data
from harness.engine.recipe import Recipe
from harness.space import grid
from trainables.attacks import PGD
from trainables.jobs import Train
from trainables.methods import PGDTraining
from trainables.models import Classifier
from trainables.tables import accuracy_table

standard = Train(
    data=Data(name="eurosat", size=64, per_class=200),
    model=Classifier(arch="resnet18"),
    recipe=Recipe(optimizer="adam", lr=1e-4, epochs=5),
)
# So short a training learns robustness only with BatchNorm's statistics frozen, or with a far higher rate.
defended = standard.replace(
    method=PGDTraining(attack=PGD(eps=4 / 255, step_size=0.004, steps=5), clean_share=0.5),
    recipe=Recipe(optimizer="adam", lr=1e-4, epochs=10, freeze_bn=True),
)
attacks = grid(PGD, eps=tune.grid_search([4 / 255, 8 / 255, 16 / 255]), step_size=0.004, steps=20)

tables = [
    accuracy_table("quick_pgd", {"STD": standard, "PGD": defended}, attacks, "ResNet-18 on EuroSAT under PGD"),
]
