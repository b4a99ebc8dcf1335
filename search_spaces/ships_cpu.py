"""Ships in radar images, on a laptop: the five detectors on a light SSD. It needs SSDD."""

from detection.attacks import ACls
from detection.jobs import TrainDetector
from detection.methods import CWAT, MTD, MAConvSSD, RobustDet
from detection.ssd import SSD
from detection.tables import map_table
from harness.data import Data
from harness.engine.recipe import Recipe

clean = TrainDetector(
    data=Data(name="ssdd", size=256),
    model=SSD(backbone="resnet18", priors=(16, 36, 72, 120, 170, 220, 270)),
    recipe=Recipe(optimizer="adam", lr=5e-4, batch_size=8, steps=350, warmup=30, schedule="cosine", clip_norm=35),
    augment="mild",
)
# So short a training must see many images, so each is replayed 4 times instead of 20.
methods = [kind(replays=4) for kind in (MTD, CWAT, RobustDet, MAConvSSD)]
recipe = clean.recipe.replace(lr=2e-4, steps=200, freeze_bn=True)
models = {"Clean SSD": clean} | {method.label: clean.defended(method, recipe) for method in methods}
attacks = [ACls(), ACls(step_size=2 / 255, random_start=True)]  # The paper's, and the audit's.

tables = [map_table("ships_cpu", models, attacks, "Five light detectors on SSDD", drawn_images=16)]
