"""The job that crafts a patch on a stored model, and the attack that pastes it on any model's images."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Self

import torch
from PIL import Image
from pydantic import model_validator

from harness.engine.batches import Images
from harness.engine.device import compute_dtype
from harness.engine.train import derived_seed
from harness.errors import InputError
from harness.graph.job import Job
from harness.results.layout import FIGURES, Flag
from harness.site import Site
from trainables.attacks import Attack
from trainables.attacks.patch import Pasted, Patch
from trainables.jobs.train import ModelJob
from trainables.jobs.validation import validation_scores

if TYPE_CHECKING:
    from harness.graph.context import Context

WORKS_FROM = 50.0
"""A patch is flagged if it fools its own model on fewer of the validation images, in percent."""


class CraftPatch(Job):
    """Optimise `patch` on the training images of `model`, and keep the restart that is best on validation images."""

    model: ModelJob
    patch: Patch = Patch()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        self.patch.placed.check_fit(self.patch.size, self.model.training.data.size)
        return self

    def tags(self) -> dict[str, str]:
        return {**self.model.tags(), "attack": self.patch.label, "patch_size": str(self.patch.size)}

    def cost(self) -> float:
        training = self.model.training
        seen = self.patch.recipe.images_seen(training.data.expected_images("train"))
        return 2 * self.patch.restarts * seen * training.model.gflop(training.data.size)

    def memory(self) -> float:
        return self.model.training.memory()

    def check(self, site: Site) -> None:
        data = self.model.training.data
        target = self.patch.target_index(data.classes(site))
        if (data.load(site).val.labels == target).all():
            raise InputError(
                f"A patch is judged on validation images outside its target class, and {data.name} has none. "
                "Give the data a larger validation share in split=(train, val, test)."
            )

    def run(self, context: "Context") -> None:
        dataset, network = self.model.training.data.load(context.site), self.model.load(context)
        target = self.patch.target_index(dataset.classes)
        images, labels = Images(dataset.train.images, context.device), torch.tensor(dataset.train.labels)
        patches = self.patch.craft(network, images, labels, target, derived_seed(context.seed, "patch"), context)

        attacks = [Pasted(pixels, target, self.patch.placed) for pixels in patches]
        rates = [scores["asr"] for scores in validation_scores(network, dataset, attacks, context.seed)[1]]
        best = patches[rates.index(max(rates))].cpu()

        context.dtype = compute_dtype(context.device, self.patch.precision)
        context.summary |= {"val_asr": max(rates), "val_asr_weakest_restart": min(rates)}
        if max(rates) < WORKS_FROM:
            context.flags.append(self._failure(max(rates)))
        context.save_tensors({"patch": best})
        picture = Image.fromarray((best.permute(1, 2, 0) * 255).round().byte().numpy())
        side = self.patch.size * max(1, 256 // self.patch.size)
        (context.folder / FIGURES).mkdir(exist_ok=True)
        picture.resize((side, side), Image.Resampling.NEAREST).save(context.folder / FIGURES / "patch.png")

    def _failure(self, rate: float) -> Flag:
        attack = PatchAttack(crafted=self)
        return Flag(
            name="patch fails on its own model",
            attacks=[attack.key],
            explanation=f"The {attack.label} fools that very model in only "
            f"{rate:.0f}% of validation images, so resisting it may show a weak patch rather than a robust model.",
        )


class PatchAttack(Attack):
    """Paste a crafted patch once on each image. Every model sees it at the same places."""

    crafted: CraftPatch
    fill: Literal["patch", "grey", "noise"] = "patch"
    """`grey` and `noise` are controls: a square that only hides what the patch would."""

    @property
    def label(self) -> str:
        patch, tags = self.crafted.patch, self.crafted.model.tags()
        if self.fill != "patch":
            return f"{patch.size} px {self.fill} square"
        replica = self.crafted.model.training.replica
        return f"{patch.label} from {tags['method']} {tags['arch']}" + (f" replica {replica}" if replica else "")

    @property
    def passes(self) -> float:
        return 0.5

    def prepared(self, context: "Context") -> Pasted:
        patch, pixels = self.crafted.patch, context.parent(self.crafted).tensors()["patch"]
        if self.fill == "grey":
            pixels = torch.full_like(pixels, 0.5)
        elif self.fill == "noise":
            pixels = torch.rand(pixels.shape, generator=torch.Generator().manual_seed(context.seed))
        return Pasted(pixels, patch.target_index(self.crafted.model.training.data.classes(context.site)), patch.placed)


def check_patches(attacks: Iterable[Attack], model: ModelJob, site: Site) -> None:
    """Raise InputError if a patch among the attacks cannot be used on this model's images."""
    for crafted in (attack.crafted for attack in attacks if isinstance(attack, PatchAttack)):
        own, other, patch = crafted.model.training.data, model.training.data, crafted.patch
        patch.placed.unscaled().check_fit(patch.size, other.size)
        if patch.targeted and own.classes(site) != other.classes(site):
            raise InputError(
                f"The {patch.label} aims at a class of {own.name}, but the model has the classes of {other.name}. "
                f"Craft it on a model of {other.name}, or set targeted=False."
            )
