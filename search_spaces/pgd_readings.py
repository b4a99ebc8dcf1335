"""The MTFM paper trains with PGD at ε = 0.2, and gives neither its unit nor one clear loss. Which reading fits it?

On UCM its ResNet-18 loses 5 points of clean accuracy to PGD training, and gains 41 points of ATA under the 64 px patch.
The readings are scored on validation images, since the default is chosen from them. With a GPU, use STEPS = 10
and the recipe of `mtfm.py`.
"""

from harness.data import Data
from harness.engine.recipe import Recipe
from trainables.attacks import PGD, NormalizedPGD, Patch
from trainables.jobs import CraftPatch, PatchAttack, Train
from trainables.methods import PGDTraining
from trainables.models import Classifier
from trainables.patch_tables import patch_table

SIZE, STEPS = 224, 5

standard = Train(
    data=Data(name="ucm", size=SIZE),
    model=Classifier(arch="resnet18"),
    recipe=Recipe(optimizer="sgd", lr=1e-2, epochs=4, schedule="cosine"),
)
literal = PGD(eps=0.2, step_size=0.5 / STEPS, steps=STEPS, random_start=True)
normalized = NormalizedPGD(**dict(literal))
readings = {
    "0.2, with clean, one batch": PGDTraining(attack=literal, batches="joined"),
    "0.2, adversarial only": PGDTraining(attack=literal, clean_share=0),
    "0.2σ, with clean, one batch": PGDTraining(attack=normalized, batches="joined"),
    "0.2σ, with clean, two passes": PGDTraining(attack=normalized, batches="separate"),
    "0.2σ, adversarial only": PGDTraining(attack=normalized, clean_share=0),
}
models = {"STD": standard, **{name: standard.replace(method=method) for name, method in readings.items()}}
patch = Patch(size=round(SIZE * 64 / 224), target="harbor", steps=300, batch_size=16, restarts=1)
attack = PatchAttack(crafted=CraftPatch(model=standard, patch=patch))

tables = [patch_table("pgd_readings", models, [attack], "Readings of the paper's PGD training, on UCM", split="val")]
