"""The AIDER paper: a grid of PGD attacks on disaster images, before and after adversarial training.

Phase I trains on clean images, and II attacks that model in every cell of the grid. Phase III trains one model
per cell on half clean, half adversarial batches, and IV attacks each with its own cell.
"""

from ray import tune

from harness.data import Data
from harness.engine.recipe import Recipe
from harness.space import Cell, Plot, Score, Table, grid
from search_spaces.published import with_published
from trainables.attacks import PGD
from trainables.audit import audit_table
from trainables.jobs import Evaluate, Train
from trainables.methods import TRADES, FastTraining, PGDTraining
from trainables.models import Classifier

SEEDS = 3
CLASSES = ("Earthquake", "Fire", "Flood", "Normal")

standard = Train(
    data=Data(name="aiderv2", size=224, per_class=1000, split=(0.8, 0.1, 0.1)),
    model=Classifier(arch="resnet50"),
    recipe=Recipe(optimizer="adam", lr=1e-4, batch_size=32, epochs=20),
)
attacks = grid(
    PGD,
    eps=tune.grid_search([4 / 255, 8 / 255, 16 / 255]),
    step_size=tune.grid_search([0.001, 0.004, 0.008, 0.010, 0.020]),
    steps=tune.grid_search([10, 20, 30]),
    random_start=False,
)
reported = PGD(eps=8 / 255, step_size=0.008, steps=20, random_start=False)
"""The cell whose model gives the class report of Table 5."""


def distinct(attack: PGD) -> PGD:
    """Steps that cannot reach eps make the same attack at any larger eps, so those cells share one model."""
    return attack.replace(eps=min(attack.eps, attack.step_size * attack.steps))


def defended(attack: PGD) -> Train:
    return standard.replace(method=PGDTraining(attack=distinct(attack), clean_share=0.5))


undefended = Evaluate(model=standard, attacks=tuple(attacks))
Scored = dict[PGD, tuple[Evaluate, PGD]]
"""For each cell of the grid, the job and the attack that score it."""
scores: dict[str, Scored] = {
    "II": {attack: (undefended, attack) for attack in attacks},
    "IV": {attack: (Evaluate(model=defended(attack), attacks=(attack,)), attack) for attack in attacks},
}
METHODS = {"I": "STD", "II": "STD", "III": "PGD", "IV": "PGD"}


def labels(phase: str, **more: object) -> dict[str, object]:
    return {"phase": phase, "dataset": "aiderv2", "method": METHODS[phase], "arch": standard.model.label, **more}


def class_report(name: str, title: str, phase: str, job: Evaluate) -> Table:
    cells = [
        Cell(labels(phase, attack="clean", row=row), Score(job, metric, row=row))
        for row in (*CLASSES, "Macro Avg", "Weighted Avg")
        for metric in ("precision", "recall", "f1", "support")
    ]
    cells.append(Cell(labels(phase, attack="clean", row="Accuracy"), Score(job, "accuracy")))
    return Table(name, title, ["row"], ["metric"], cells, SEEDS, plots=[Plot(kind="confusion")])


def attack_grid(name: str, title: str, phase: str, scored: Scored) -> Table:
    cells = [
        Cell(
            labels(phase, attack=attack.label, eps_255=at.eps * 255, alpha=at.step_size, steps=at.steps),
            Score(job, "adv_acc", (attack,)),
        )
        for at, (job, attack) in scored.items()
    ]
    heat_map = Plot(kind="heatmap", x="alpha", y="eps_255", panels="steps")
    return Table(name, title, ["alpha", "steps"], ["eps_255"], cells, SEEDS, plots=[heat_map])


extremes = [
    Cell(
        labels(phase, metric=f"{end}_{metric}"),
        [Score(job, metric, (run,)) for job, run in scores[phase].values()],
        reduce=end,
    )
    for phase in scores
    for metric in ("adv_acc", "asr")
    for end in ("min", "max")
]

paper = [
    class_report("aider_table2", "Phase I: the standard model on clean images", "I", undefended),
    attack_grid("aider_table4", "Phase II: accuracy of the standard model under PGD", "II", scores["II"]),
    class_report("aider_table5", "Phase III: a PGD-trained model on clean images", "III", scores["IV"][reported][0]),
    attack_grid(
        "aider_table6", "Phase IV: accuracy of each PGD-trained model under its own attack", "IV", scores["IV"]
    ),
    Table("aider_table7", "The range of accuracy and attack success", ["phase"], ["metric"], extremes, SEEDS),
]
paper = [with_published(table) for table in paper]

# The paper attacks each model only as it was trained. The audit holds the threat at 8/255, and attacks harder.
fixed = reported.replace(random_start=True)
training_attack = PGD(eps=8 / 255, step_size=2 / 255, steps=10, random_start=True)
audited = {
    "STD": standard,
    **{f"PGD at {eps}/255": defended(reported.replace(eps=eps / 255)) for eps in (4, 8, 16)},
    "PGD at 4/255, no clean half": standard.replace(
        method=PGDTraining(attack=training_attack.replace(eps=4 / 255, step_size=1 / 255), clean_share=0)
    ),
    "TRADES": standard.replace(method=TRADES(attack=training_attack)),
    "Fast": standard.replace(method=FastTraining(eps=8 / 255)),
}
audit = audit_table(
    "aider_audit", audited, 8 / 255, title="The audit at 8/255", baseline=[reported, fixed], targets=3, seeds=SEEDS
)
same_attack = attack_grid(
    "aider_audit_grid",
    f"Each PGD-trained model, by its training cell, under one attack: {fixed.label}",
    "IV",
    {attack: (Evaluate(model=defended(attack), attacks=(fixed,)), fixed) for attack in attacks},
)

tables = [*paper, audit, same_attack]
