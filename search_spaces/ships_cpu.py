"""Ships in radar images, on a laptop: a light SSD on ResNet-18, attacked and then defended. It needs SSDD."""

from detection.attacks import ACls
from detection.jobs import TrainDetector
from detection.methods import MTD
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
defended = clean.defended(MTD(replays=4), clean.recipe.replace(lr=2e-4, steps=200, freeze_bn=True))
attacks = [ACls(), ACls(step_size=2 / 255, random_start=True)]

tables = [
    map_table("ships_cpu", {"Clean SSD": clean, "MTD": defended}, attacks, "A light SSD on SSDD", drawn_images=16)
]
