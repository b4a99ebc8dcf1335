"""Any timm classifier: python -m harness.sweep examples/timm_models.py

These are tiny and untrained, so that nothing is downloaded. For real work, name `vit_small_patch16_224` or
`convnext_tiny`, drop `weights=None`, and add --download.
"""

from harness.data import Data
from harness.engine.recipe import Recipe
from trainables.attacks import PGD
from trainables.jobs import Train
from trainables.models import Classifier
from trainables.tables import accuracy_table

data, recipe = Data(name="scenes", size=32, per_class=150), Recipe(optimizer="adamw", lr=1e-3, epochs=6)
models = {
    name: Train(data=data, model=Classifier(arch=arch, weights=None), recipe=recipe)
    for name, arch in {"ViT": "test_vit", "ConvNeXt": "test_convnext"}.items()
}
tables = [accuracy_table("timm_models", models, [PGD(eps=4 / 255, step_size=1 / 255, steps=10)])]
