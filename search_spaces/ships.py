"""The MAConv paper's five detectors on ships in radar images (SSDD), cut down for one GPU."""

from detection.attacks import CWA, DAG, ACls, ALoc
from detection.jobs import TrainDetector
from detection.jobs.train import SSD_RECIPE
from detection.methods import CWAT, MTD, MAConvSSD, RobustDet
from detection.tables import audit_table, map_table
from harness.data import Data

clean = TrainDetector(data=Data(name="ssdd", size=300), recipe=SSD_RECIPE.replace(steps=2000, warmup=200))
# So short a training needs the rate 1e-3. At the paper's 1e-5 a defence barely moves.
models = {"Clean SSD": clean} | {
    method.label: clean.defended(method, SSD_RECIPE.replace(steps=steps, warmup=50))
    for method, steps in ((MTD(), 1000), (CWAT(), 1000), (RobustDet(), 600), (MAConvSSD(), 600))
}
attacks = [ACls(), ALoc(), CWA(), DAG()]

tables = [
    map_table("ships", models, attacks, "Five detectors on SSDD"),
    audit_table("ships_audit", models, 8 / 255, title="The audit at 8/255", baseline=attacks),
]
