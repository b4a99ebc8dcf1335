"""The MTFM paper: does robustness learnt on one dataset, by a big network, carry over to a small one on another?

Every row faces patches that were crafted on the STD model of its dataset and network. The audit adds patches
crafted on each defended model itself.
"""

from collections.abc import Iterator
from itertools import product

from harness.data import Data
from harness.engine.recipe import Recipe
from harness.space import Cell, Table
from search_spaces.published import with_published
from trainables.attacks import PGD, Patch
from trainables.jobs import ModelJob, PatchFigures, Train
from trainables.methods import PAPER_PGD, TRADES, FastTraining, PatchTraining, PGDTraining
from trainables.models import Classifier
from trainables.patch_tables import COLUMNS, Scored, Study, audit_cells, patch_cells
from trainables.tables import method_table, model_labels

SEEDS = 3
SCORED_ON: Scored = "test"
"""The paper seems to score 30% of the images, which is `val+test`. That overlaps the data that TL is chosen on."""
TARGET_CLASSES = {"ucm": ("beach",)}
"""Scores are averaged over several. Other datasets use their first class."""

RECIPE = Recipe(optimizer="sgd", lr=1e-3, momentum=0.9, batch_size=32, epochs=10)
PATCH = Patch(preset="eot", restarts=3)
R18, R50, R152 = (Classifier(arch=f"resnet{depth}") for depth in (18, 50, 152))
TEACHERS = {R50: (R152,), R18: (R152, R50)}
PATTERNNET, EUROSAT, UCM, AID = (
    Data(name=name, size=224, split=(0.7, 0.2, 0.1)) for name in ("patternnet", "eurosat", "ucm", "aid")
)


def study_of(data: Data, model: Classifier, sizes: tuple[int, ...] = (32, 48, 64)) -> Study:
    aims = product(sizes, TARGET_CLASSES.get(data.name, [None]))
    patches = [PATCH.replace(size=size, target=target) for size, target in aims]
    return Study(Train(data=data, model=model, recipe=RECIPE), patches, robust=PAPER_PGD)


def row(study: Study, model: ModelJob, source: Data | None = None, teacher: Classifier | None = None) -> list[Cell]:
    labels = model_labels(model.tags()["method"], model)
    labels |= {"source": source and source.name, "source_arch": teacher and teacher.label}
    return patch_cells(labels, model, study.attacks(model.training.model.attention), SCORED_ON)


def source_rows() -> Iterator[list[Cell]]:
    for data, model in product((PATTERNNET, EUROSAT), (R152, R50, R18)):
        study = study_of(data, model, sizes=(64,))
        yield from (row(study, study.std()), row(study, study.pgd()))


def transfer_rows(source: Data) -> Iterator[list[Cell]]:
    for data, student in product((UCM, AID), TEACHERS):
        study = study_of(data, student)
        yield from (row(study, study.std()), row(study, study.pgd()))
        yield row(study, study.tl(source), source, student)
        yield row(study, study.tl(source, attention=True), source)
        yield from (row(study, study.mtard(teacher), data, teacher) for teacher in TEACHERS[student])
        yield from (row(study, study.mtfm(source, teacher), source, teacher) for teacher in TEACHERS[student])


def attention_rows() -> Iterator[list[Cell]]:
    for data, model in product((UCM, AID), (R50, R18)):
        study = study_of(data, model)
        yield from (row(study, study.std(attention=True), data), row(study, study.pgd(attention=True), data))
        for source in (PATTERNNET, EUROSAT):
            yield from (row(study, variant, source) for variant in study.variants(source, attention=True))


def figures(source: Data, data: Data) -> PatchFigures:
    study = study_of(data, R50)
    models = {"STD": study.std(), "PGD": study.pgd(), "TL": study.tl(source), "MTFM": study.mtfm(source, R152)}
    return PatchFigures(models=models, attacks=tuple(study.attacks()))


def table(number: int, title: str, rows: Iterator[list[Cell]], *axes: str, source: Data | None = None) -> Table:
    cells, rivals = [cell for cells in rows for cell in cells], ("dataset", "arch")
    drawn = [figures(source, data) for data in (UCM, AID)] if source else []
    return Table(f"mtfm_table{number}", title, (*rivals, *axes), COLUMNS, cells, SEEDS, rivals, figures=drawn)


def audited(data: Data) -> list[Cell]:
    """ResNet-18 under 64 px patches, with EuroSAT as the source and ResNet-50 as the teacher."""
    study = study_of(data, R18, sizes=(64,))
    small = PGD(eps=4 / 255, step_size=1 / 255, steps=10, random_start=True)
    stronger = {
        "PGD 4/255": PGDTraining(attack=small, clean_share=0),
        "TRADES 4/255": TRADES(attack=small),
        "Fast 4/255": FastTraining(eps=4 / 255),
        "Patch training": PatchTraining(size=64),
    }
    models = {**study.six_methods(EUROSAT, R50), "SA-TL": study.tl(EUROSAT, attention=True)}
    models |= {name: study.standard.replace(method=method) for name, method in stronger.items()}
    return audit_cells(models, study.attacks()[0])


TRANSFER = ("method", "source", "source_arch")
paper = [
    with_published(one)
    for one in (
        table(1, "The source models", source_rows(), "method"),
        table(2, "Robustness from PatternNet", transfer_rows(PATTERNNET), *TRANSFER, source=PATTERNNET),
        table(3, "Robustness from EuroSAT", transfer_rows(EUROSAT), *TRANSFER, source=EUROSAT),
        table(4, "Transfer with self-attention", attention_rows(), "source", "method"),
    )
]
audit = method_table("mtfm_audit", "64 px patches made for each model", [*audited(UCM), *audited(AID)], SEEDS)
tables = [*paper, audit]
