"""Leaderboards of patch attacks, and the models of the MTFM study that fill them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from harness.data import Data
from harness.engine.recipe import Recipe
from harness.errors import unknown
from harness.space import Cell, Score, Table, listed
from trainables.attacks import Patch
from trainables.jobs import Best, CraftPatch, Evaluate, ModelJob, PatchAttack, PatchFigures, Train
from trainables.methods import MTARD, MTFM, PAPER_PGD, PGDTraining, Transfer
from trainables.models import Classifier
from trainables.tables import model_labels

Scored = Literal["test", "val", "val+test"]
COLUMNS = ("patch_size", "metric")


@dataclass(frozen=True)
class Study:
    """The MTFM paper's methods for one dataset and network, and the patches that they face."""

    standard: Train
    """The STD model. Every other has its data, network and recipe."""
    patches: Sequence[Patch]
    """Those of one size, such as one per target class, are averaged."""
    robust: PGDTraining = PAPER_PGD
    source_recipe: Recipe | None = None
    """For models of a source dataset. By default, the STD model's."""
    frozen: Sequence[int | Literal["all"]] = ()
    """The variants of transfer to choose from, as in `Transfer.frozen`. By default, the paper's three."""

    def attacks(self, attention: bool = False) -> list[PatchAttack]:
        """The patches, crafted on the STD model or on its twin with self-attention."""
        return [PatchAttack(crafted=CraftPatch(model=self.std(attention), patch=patch)) for patch in self.patches]

    def std(self, attention: bool = False) -> Train:
        return self.standard.replace(model=self.standard.model.replace(attention=True)) if attention else self.standard

    def pgd(self, attention: bool = False) -> Train:
        return self.std(attention).replace(method=self.robust)

    def variants(self, source: Data, attention: bool = False) -> list[Train]:
        transfer = Transfer(source=source, robust=self.robust, parent_recipe=self.source_recipe)
        methods = [transfer.replace(frozen=depth) for depth in self.frozen] or transfer.variants(self.standard.model)
        return [self.std(attention).replace(method=method) for method in methods]

    def tl(self, source: Data, attention: bool = False, attacks: Sequence[PatchAttack] = ()) -> Best:
        """The variant of transfer that best resists the largest patch on validation images."""
        attacks = attacks or self.attacks(attention)
        largest = max(attack.crafted.patch.size for attack in attacks)
        return Best(
            name="SA-TL" if attention else "TL",
            candidates=tuple(self.variants(source, attention)),
            attacks=tuple(attack for attack in attacks if attack.crafted.patch.size == largest),
        )

    def mtard(self, teacher: Classifier | None = None) -> Train:
        return self.standard.replace(method=MTARD(teacher=teacher, robust=self.robust))

    def mtfm(self, source: Data, teacher: Classifier | None = None) -> Train:
        method = MTFM(source=source, teacher=teacher, robust=self.robust, parent_recipe=self.source_recipe)
        return self.standard.replace(method=method)

    def six_methods(self, source: Data, teacher: Classifier | None = None) -> dict[str, ModelJob]:
        """A row each, for a table in which all face the STD model's patches."""
        return {
            "STD": self.std(),
            "PGD": self.pgd(),
            "TL": self.tl(source),
            "SA-TL": self.tl(source, attention=True, attacks=self.attacks()),
            "MTARD": self.mtard(teacher),
            "MTFM": self.mtfm(source, teacher),
        }


def patch_cells(
    labels: Mapping[str, object], model: ModelJob, attacks: Sequence[PatchAttack], split: Scored = "test"
) -> list[Cell]:
    """One row: clean accuracy, ATA and ASR at each patch size, and seconds per epoch."""
    job, by_size = Evaluate(model=model, attacks=tuple(attacks), split=split), defaultdict(list)
    for attack in attacks:
        by_size[attack.crafted.patch.size].append(attack)
    cells = [Cell({**labels, "attack": "clean", "patch_size": None}, Score(job, "clean_acc"))]
    for size, alike in by_size.items():
        place = {**labels, "attack": f"{size} px patch", "patch_size": size}
        cells += [Cell(place, [Score(job, metric, (attack,)) for attack in alike]) for metric in ("ata", "asr")]
    return [*cells, Cell({**labels, "patch_size": None}, Score(model, "epoch_time"))]


def patch_table(
    name: str,
    models: Mapping[str, ModelJob],
    attacks: Sequence[PatchAttack],
    title: str = "",
    seeds: int = 1,
    split: Scored = "test",
    drawn: Sequence[str] = (),
) -> Table:
    """One row per named model, all under the same patches. The rows named in `drawn` also get Grad-CAM figures."""
    for method in set(drawn) - models.keys():
        raise unknown(f"row of {name}:", method, models)
    attacks = listed(attacks)
    figures = [PatchFigures(models={row: models[row] for row in drawn}, attacks=attacks)] if drawn else []
    rows = (patch_cells(model_labels(method, model), model, attacks, split) for method, model in models.items())
    cells = [cell for row in rows for cell in row]
    return Table(name, title or name, ("method",), COLUMNS, cells, seeds, rank_within=(), figures=figures)


def audit_cells(models: Mapping[str, ModelJob], usual: PatchAttack, patch: Patch | None = None) -> list[Cell]:
    """Each model under the `usual` patch, under two controls, and under patches optimised on that very model.

    The model that the usual patch was made on is trained a second time. That gives a row, which shows how much of a
    defence's gain any other model has too, and a column. `patch` gives the new patches cheaper settings.
    """
    patch, original = patch or usual.crafted.patch, usual.crafted.model.training
    retrained = original.replace(replica=original.replica + 1)

    def crafted_on(model: ModelJob, **changes: object) -> PatchAttack:
        return PatchAttack(crafted=CraftPatch(model=model, patch=patch.replace(**changes)))

    cells = []
    for method, model in {**models, f"{original.method.label} retrained": retrained}.items():
        columns = {
            "grey square": usual.replace(fill="grey"),
            "STD's patch": usual,
            "retrained STD's patch": crafted_on(retrained),
            "own targeted": crafted_on(model),
            "own untargeted": crafted_on(model, targeted=False, target=None),
        }
        attacks = tuple(dict.fromkeys(columns.values()))
        job, labels = Evaluate(model=model, attacks=attacks), model_labels(method, model)
        cells.append(Cell({**labels, "attack": "clean"}, Score(job, "clean_acc")))
        for column, attack in columns.items():
            metrics = ("ata", "asr") if attack.fill == "patch" and attack.crafted.patch.targeted else ("ata",)
            cells += [Cell({**labels, "attack": column}, Score(job, metric, (attack,))) for metric in metrics]
        cells.append(Cell({**labels, "attack": "worst_case"}, Score(job, "ata", attacks)))
    return cells
