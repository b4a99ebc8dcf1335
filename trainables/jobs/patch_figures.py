"""The job that draws patches, what models answer with and without them, and where the models look."""

import textwrap
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from harness.engine.batches import Images
from harness.errors import InputError
from harness.graph.job import Job
from harness.site import Site
from trainables.attacks.victim import Batch
from trainables.gradcam import grad_cam
from trainables.jobs.patch import PatchAttack, check_patches
from trainables.jobs.train import ModelJob
from trainables.models.classifier import RESNETS

if TYPE_CHECKING:
    from harness.graph.context import Context

_RIGHT, _WRONG = "#166534", "#b91c1c"


class PatchFigures(Job):
    """Draw every patch, and the models under the last one. The test images are chosen without looking at outcomes."""

    models: Annotated[dict[str, ModelJob], Field(min_length=1)]
    attacks: Annotated[tuple[PatchAttack, ...], Field(min_length=1)]
    images: Annotated[int, Field(ge=1, le=32)] = 6

    @model_validator(mode="after")
    def _one_dataset(self) -> Self:
        if len({model.training.data for model in self.models.values()}) > 1:
            raise ValueError("the models must have the same `data`.")
        return self

    @property
    def _first(self) -> ModelJob:
        return next(iter(self.models.values()))

    def smoke(self) -> Self:
        return self.replace(images=1)

    def tags(self) -> dict[str, str]:
        return {"dataset": self._first.training.data.name, "arch": self._first.training.model.label}

    def check(self, site: Site) -> None:
        check_patches(self.attacks[-1:], self._first, site)
        size = self._first.training.data.size
        for model in {job.training.model for job in self.models.values()}:
            if not (model.from_timm and model.arch in RESNETS):
                try:
                    grad_cam(model.build(2, size), torch.zeros(1, 3, size, size))
                except (AttributeError, IndexError, RuntimeError) as error:
                    raise InputError(f"Grad-CAM finds no maps in {model.label} ({error}). Leave it out.") from None

    def run(self, context: "Context") -> None:
        import matplotlib

        from harness.results.drawing import STYLE

        with matplotlib.rc_context(STYLE):
            self._draw(context)

    def _draw(self, context: "Context") -> None:
        dataset, patches = self._first.training.data.load(context.site), [a.prepared(context) for a in self.attacks]
        sheet = _Sheet([""], len(patches), f"Patches for {self._first.training.data.name}")
        for column, (attack, patch) in enumerate(zip(self.attacks, patches, strict=True)):
            sheet.show(0, column, patch.pixels, attack.label)
        context.save_figure("patches", sheet.figure)

        test, pasted = dataset.test, patches[-1]
        rows = torch.from_numpy(np.flatnonzero(test.labels != pasted.target)[: self.images])  # Classes alternate.
        clean, labels = Images(test.images, context.device)[rows], torch.tensor(test.labels)[rows]
        ids = tuple(test.ids[row] for row in rows)
        patched = pasted.apply(Batch(clean, labels, torch.empty(0), ids, context.seed))

        def answer(column: int, predictions: Tensor) -> tuple[str, str]:
            said = int(predictions[column])
            return dataset.classes[said], _RIGHT if said == labels[column] else _WRONG

        name, attack_name = next(iter(self.models)), self.attacks[-1].label
        answers = _Sheet(["clean", "patched"], len(rows), f"What {name} answers under the {attack_name}")
        maps = _Sheet(["true class", *self.models], len(rows), f"Grad-CAM of each answer under the {attack_name}")
        for row, job in enumerate(self.models.values(), 1):
            network = job.load(context)
            heat, predictions = grad_cam(network, patched)
            for column, image in enumerate(patched):
                maps.show(row, column, image, *answer(column, predictions), heat=heat[column])
            if row == 1:
                unattacked = network(clean).argmax(1)
                for column, image in enumerate(patched):
                    maps.show(0, column, image, dataset.classes[labels[column]])
                    answers.show(0, column, clean[column], *answer(column, unattacked))
                    answers.show(1, column, image, *answer(column, predictions))
        context.save_figure("predictions", answers.figure)
        context.save_figure("grad_cam", maps.figure)


class _Sheet:
    """A grid of captioned images, with a name for each row."""

    def __init__(self, rows: list[str], columns: int, title: str) -> None:
        from matplotlib.figure import Figure

        width = max(4.0, 1.55 * columns + 0.4)
        self.figure = Figure((width, 1.8 * len(rows) + 0.5), layout="constrained")
        self.figure.suptitle(textwrap.fill(title, int(12 * width)), fontsize=10)
        self.axes: Any = self.figure.subplots(
            len(rows), columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []}
        )
        for axes, name in zip(self.axes[:, 0], rows, strict=True):
            axes.set_ylabel(textwrap.fill(name, 18))

    def show(
        self, row: int, column: int, image: Tensor, caption: str, colour: str = "black", heat: Tensor | None = None
    ) -> None:
        axes = self.axes[row, column]
        axes.imshow(image.permute(1, 2, 0).cpu().numpy(), interpolation="nearest")
        if heat is not None:
            axes.imshow(heat.cpu().numpy(), cmap="turbo", alpha=0.5, vmin=0, vmax=1)
        axes.set_title(textwrap.fill(caption, 22), color=colour)
        axes.spines[:].set_visible(False)
