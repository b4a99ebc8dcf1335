"""The demo's detector: a narrow SSD on generated harbours, which an attack breaks and a defence repairs."""

from detection.attacks import ACls
from detection.jobs import TrainDetector
from detection.methods import MTD
from detection.ssd import SSD
from detection.tables import map_table
from harness.data import Data
from harness.engine.recipe import Recipe

EPS = 32 / 255

clean = TrainDetector(
    data=Data(name="harbours", size=64, total=300),
    model=SSD(backbone="resnet18", width=8, weights=None),
    recipe=Recipe(optimizer="adam", lr=3e-3, batch_size=16, steps=120, warmup=10, schedule="cosine"),
    augment="none",
)
defended = clean.defended(MTD(eps=EPS, replays=4), clean.recipe.replace(steps=160))
table = map_table(
    "demo_ships",
    {"Clean SSD": clean, "MTD": defended},
    [ACls(eps=EPS, step_size=EPS / 4, random_start=True)],
    "A small SSD under attack",
    drawn_images=30,
)
