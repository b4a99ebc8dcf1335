"""A first look, on generated scenes: an attack breaks one model, and a defence holds. Nothing is downloaded."""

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
    data=Data(name="scenes", size=32, per_class=300),
    model=Classifier(arch="resnet18", width=16, weights=None),
    recipe=Recipe(optimizer="adam", lr=2e-3, epochs=6, schedule="cosine"),
)
defended = standard.replace(method=PGDTraining(attack=PGD(eps=8 / 255, step_size=0.012, steps=3), clean_share=0))
attacks = grid(PGD, eps=tune.grid_search([2 / 255, 4 / 255, 8 / 255]), step_size=0.004, steps=20)

tables = [
    accuracy_table("demo_pgd", {"STD": standard, "PGD": defended}, attacks, "A small ResNet under PGD"),
]
