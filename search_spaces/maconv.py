"""The MAConv paper: five SSD detectors on four datasets, under four attacks, and its ablations on HRSC2016."""

from detection.attacks import CWA, DAG, ACls, ALoc
from detection.jobs import EvaluateDetector, TrainDetector
from detection.jobs.train import SSD_RECIPE
from detection.methods import CWAT, MTD, DetectorMethod, MAConvSSD, RobustDet
from detection.ssd import SSD
from detection.tables import audit_table, labels, map_cells, map_table, method_table
from harness.data import Data
from harness.space import Cell, Score, Table
from search_spaces.published import with_published

SEEDS = 3
ATTACKS = (ACls(), ALoc(), CWA(), DAG())
DEFENCES = (MTD(), CWAT(), RobustDet(), MAConvSSD())

voc = TrainDetector(
    data=Data(name="voc2007", size=300, also_train=("voc2012",)),
    model=SSD(priors="voc"),
    recipe=SSD_RECIPE.replace(steps=120_000),
)
hrsc, ucas_aod, dior = (TrainDetector(data=Data(name=name, size=300)) for name in ("hrsc", "ucas_aod", "dior"))
hrsc_resnet = hrsc.replace(model=SSD(backbone="resnet50"))


def defended(clean: TrainDetector, method: DetectorMethod) -> TrainDetector:
    """Every defence starts from the clean SSD, with the same budget."""
    steps = 40_000 if clean in (voc, dior) else 10_000
    return clean.defended(method, SSD_RECIPE.replace(lr=1e-5, steps=steps, warmup=0, schedule="constant"))


def detectors(clean: TrainDetector) -> dict[str, TrainDetector]:
    return {"Clean SSD": clean, **{method.label: defended(clean, method) for method in DEFENCES}}


def ablation(name: str, title: str, rows: list[tuple[str, TrainDetector]], params: bool = False) -> Table:
    cells = []
    for method, model in rows:
        cells += map_cells(method, EvaluateDetector(model=model, attacks=ATTACKS))
        cells += [Cell(labels(method, model, attack=""), Score(model, "params"))] if params else []
    return method_table(name, title, cells, SEEDS)


# The paper's DynamicConv and "without L_cr" rows repeat its RobustDet row, and its MAConv row has no L_cr.
robustdet, maconv = RobustDet(), MAConvSSD(consistency=0)
paper = [
    ablation(
        "maconv_table1",
        "MAConv against dynamic convolution on HRSC2016",
        [("DynamicConv", defended(hrsc, robustdet)), ("MAConv", defended(hrsc, maconv))],
        params=True,
    ),
    ablation(
        "maconv_table2",
        "The consistency loss on HRSC2016",
        [("without L_cr", defended(hrsc, robustdet)), ("with L_cr", defended(hrsc, RobustDet(consistency=5)))],
    ),
    ablation(
        "maconv_table3",
        "Two backbones on HRSC2016",
        [
            (name, defended(clean, method))
            for clean in (hrsc, hrsc_resnet)
            for name, method in (("DynamicConv", robustdet), ("ours", maconv))
        ],
    ),
    map_table("maconv_table4", detectors(voc), ATTACKS, "Five detectors on PASCAL VOC 2007", SEEDS),
    map_table("maconv_table5", detectors(hrsc), ATTACKS, "Five detectors on HRSC2016", SEEDS),
    map_table("maconv_table6", detectors(ucas_aod), ATTACKS, "Five detectors on UCAS-AOD", SEEDS),
    map_table("maconv_table7", detectors(dior), ATTACKS, "Five detectors on DIOR", SEEDS),
]
paper = [with_published(table) for table in paper]

# The paper's steps are as long as ε, which can overstate mAP. DAG has no bound, so it stays out of the worst case.
audited = [row for clean in (voc, hrsc, ucas_aod, dior) for row in detectors(clean).items()]
audit = audit_table("maconv_audit", audited, 8 / 255, title="The audit at 8/255", baseline=ATTACKS, seeds=SEEDS)

tables = [*paper, audit]
