"""The job that chooses one of several models on validation images."""

from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field, model_validator

from harness.results.layout import TRAINED_ON, WEIGHTS
from harness.site import Site
from trainables.attacks import Attack
from trainables.jobs.patch import check_patches
from trainables.jobs.train import ModelJob, Train
from trainables.jobs.validation import validation_scores
from trainables.models.classifier import MODEL

if TYPE_CHECKING:
    from harness.graph.context import Context

CHOICE = "choice.json"


class Best(ModelJob):
    """The candidate with the highest validation accuracy under attack. Ties go to clean accuracy, then to the first."""

    name: str
    """What tables call the winner, such as `TL`."""
    candidates: Annotated[tuple[ModelJob, ...], Field(min_length=1)]
    attacks: Annotated[tuple[Attack, ...], Field(min_length=1)]
    """Their mean counts. Images of an attack's target class are left out, as in ATA."""

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if len({(one.training.data, one.training.model) for one in self.candidates}) > 1:
            raise ValueError("the candidates must have the same `data` and `model`.")
        return self

    @property
    def training(self) -> Train:
        return self.candidates[0].training

    def tags(self) -> dict[str, str]:
        return {**super().tags(), "method": self.name}

    def cost(self) -> float:
        data, passes = self.training.data, 1 + 2 * sum(attack.passes for attack in self.attacks)
        return len(self.candidates) * data.expected_images("val") * passes * self.training.model.gflop(data.size)

    def memory(self) -> float:
        return self.training.memory()

    def check(self, site: Site) -> None:
        check_patches(self.attacks, self, site)

    def run(self, context: "Context") -> None:
        dataset = self.training.data.load(context.site)
        attacks, scores = [attack.prepared(context) for attack in self.attacks], []
        for candidate in self.candidates:
            clean, attacked = validation_scores(candidate.load(context), dataset, attacks, context.seed)
            scores.append((fmean(one["ata"] for one in attacked), clean))
        chosen = scores.index(max(scores))
        winner = context.parent(self.candidates[chosen])
        for name in {WEIGHTS, MODEL, TRAINED_ON} & winner.manifest.files.keys():
            (context.folder / name).write_bytes(winner.read(name))
        context.flags += winner.manifest.flags
        context.summary |= {**winner.manifest.summary, "val_ata": scores[chosen][0], "chosen": chosen}
        rows = [
            {"method": candidate.tags()["method"], "val_ata": ata, "val_acc": clean}
            for candidate, (ata, clean) in zip(self.candidates, scores, strict=True)
        ]
        context.save_json(CHOICE, {"chosen": rows[chosen]["method"], "candidates": rows})
