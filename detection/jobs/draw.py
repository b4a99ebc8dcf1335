"""The job that draws a table's detectors side by side."""

from itertools import chain, product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from detection.attacks import ACls, DetectorAttack
from detection.evaluation import attacked_batches
from detection.jobs.evaluate import EvaluateDetector
from detection.jobs.train import DetectorJob
from detection.network import Detector
from detection.outside import relabelled
from harness.data import Split
from harness.errors import InputError
from harness.graph.job import Job
from harness.results.detections import STATISTICS, Detected
from harness.results.layout import CLEAN
from harness.site import Site

if TYPE_CHECKING:
    from harness.graph.context import Context

_EXAMPLES = 2


class _View(NamedTuple):
    """What one detector makes of one image, clean or attacked."""

    image: np.ndarray
    found: dict[str, Any]
    reconstruction: np.ndarray | None


class DrawDetectors(Job):
    """Detections, reconstructions, precision-recall curves and a t-SNE of features, for the first seed's models."""

    seeded = False

    rows: dict[str, EvaluateDetector] = Field(min_length=1)
    """By the method's name. They share their data."""
    attack: DetectorAttack = ACls()
    images: PositiveInt = 100
    """How many test images the t-SNE shows, each clean and attacked."""

    @property
    def _first(self) -> DetectorJob:
        return next(iter(self.rows.values())).model

    def parents(self) -> tuple[Job, ...]:
        return tuple(dict.fromkeys([*self.rows.values(), *(job.model for job in self.rows.values())]))

    def tags(self) -> dict[str, str]:
        return {"dataset": self._first.data.name, "attack": self.attack.label}

    def cost(self) -> float:
        return sum(job.replace(attacks=(self.attack,), limit=self.images).cost() for job in self.rows.values())

    def memory(self) -> float:
        return max(job.memory() for job in self.rows.values())

    def check(self, site: Site) -> None:
        if len({job.model.data for job in self.rows.values()}) > 1:
            raise InputError("DrawDetectors shows its detectors on the same images, so they must share their `data`.")

    def _look(self, detector: Detector, split: Split, examples: list[int]) -> tuple[list[_View], dict[str, np.ndarray]]:
        """Each example clean and then attacked, and the pooled features of all the images of each kind."""
        views: dict[int, list[_View]] = {at: [] for at in examples}
        features: dict[str, list[Tensor]] = {CLEAN: [], self.attack.label: []}
        for batch in attacked_batches(detector, split, [self.attack], limit=self.images):
            for kind, images in zip(features, batch.images.values(), strict=True):
                latents = detector.latent(images)
                features[kind].append(latents.relu().mean((2, 3)).cpu())
                for at, image, latent in zip(batch.indices, images.split(1), latents.split(1), strict=True):
                    if at in views:
                        decodes = getattr(detector.model, "decoder", None) is not None
                        rebuilt = detector.reconstruct(latent)[0].cpu().numpy() if decodes else None
                        views[at].append(_View(image[0].cpu().numpy(), detector.detect(image)[0], rebuilt))
        return list(chain(*views.values())), {kind: torch.cat(each).numpy() for kind, each in features.items()}

    def _curves(self, context: "Context") -> dict[str, dict[str, np.ndarray]]:
        panels: dict[str, dict[str, np.ndarray]] = {}
        for method, job in self.rows.items():
            scored = Detected(context.parent(job).table(STATISTICS))
            for name, key in {CLEAN: CLEAN, **{attack.label: attack.key for attack in job.attacks}}.items():
                panels.setdefault(name, {})[method] = scored.precision(key)
        return panels

    def run(self, context: "Context") -> None:
        import matplotlib

        from detection import figures
        from harness.results.drawing import STYLE

        data = self._first.data
        dataset = data.load(context.site)
        truth = dataset.test.boxes[: self.images]
        examples = sorted(range(len(truth)), key=lambda at: -min(len(truth[at]), 3))[:_EXAMPLES]
        shown, features, classes = {}, {}, {}
        for method, job in self.rows.items():
            detector = job.model.load(context)
            split, classes[method] = relabelled(dataset.test, dataset.classes, detector), detector.classes
            shown[method], features[method] = self._look(detector, split, examples)
        kinds = [CLEAN, self.attack.label] * len(examples)
        where = f"{data.name} (generated)" if data.generated else data.name

        with matplotlib.rc_context(STYLE):
            title = f"{where}: objects (green) and detections scoring {figures.SHOWN_SCORE} or more (red)"
            figure = figures.picture_grid(title, kinds, {name: [v.image for v in row] for name, row in shown.items()})
            for axes, (row, method) in zip(figure.axes, product(range(len(kinds)), shown), strict=True):
                figures.draw_boxes(axes, truth[examples[row // 2]], shown[method][row].found, classes[method])
            context.save_figure("detections", figure)

            rebuilt = {
                name: [v.reconstruction for v in row if v.reconstruction is not None] for name, row in shown.items()
            }
            if rebuilt := {name: pictures for name, pictures in rebuilt.items() if pictures}:
                originals = [view.image for view in next(iter(shown.values()))[::2] for _ in range(2)]
                title = f"{where}: reconstructions from clean and attacked inputs"
                context.save_figure(
                    "reconstructions", figures.picture_grid(title, kinds, {"original": originals, **rebuilt})
                )

            title = f"{where}: precision and recall, averaged over classes"
            context.save_figure("precision_recall", figures.precision_recall(title, self._curves(context)))

            context.save_figure("tsne", figures.feature_maps(f"{where}: t-SNE of pooled stride-8 features", features))
