"""Your own images, in photos/<class>/ below the working folder: python -m harness.sweep examples/own_data.py

Look them over first: python -m harness.data check imagefolder photos --sheet sheet.png
The first run needs --download, for the ImageNet weights.
"""

from harness.data import Data
from harness.engine.recipe import Recipe
from trainables.attacks import PGD
from trainables.jobs import Train
from trainables.models import Classifier
from trainables.tables import accuracy_table

model = Train(
    data=Data(name="photos", format="imagefolder", path="photos", size=64),
    model=Classifier(arch="resnet18"),
    recipe=Recipe(lr=1e-4, epochs=5),
)
tables = [accuracy_table("own_data", {"STD": model}, [PGD(eps=1 / 255, step_size=0.001, steps=10)])]
