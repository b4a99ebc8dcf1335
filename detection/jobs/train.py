"""The job that trains a detector."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pyarrow as pa
import torch
from pydantic import NonNegativeInt

from detection.augment import Augmentation, Augmenter
from detection.evaluation import evaluate
from detection.methods import CleanSSD, DetectorMethod, Training
from detection.network import Detector
from detection.ssd import SMALLEST_SIZE, SSD, Parts
from harness.config import Config
from harness.data import Data
from harness.engine.device import compute_dtype
from harness.engine.recipe import Recipe
from harness.engine.train import derived_seed, fit
from harness.errors import InputError, unknown
from harness.graph.job import Job
from harness.results.layout import CLEAN, TRAINED_ON
from harness.site import Site

if TYPE_CHECKING:
    from harness.graph.context import Context
    from harness.results.store import Result

DETECTOR = "detector.json"
"""Beside the weights: the mmdet config, classes, size and normalisation that build the network again."""
SSD_RECIPE = Recipe(
    optimizer="sgd", lr=1e-3, weight_decay=5e-4, batch_size=32, epochs=240, warmup=500, schedule="step", clip_norm=35
)
_VALIDATIONS = 5
_METRICS = ("epoch_time", "params", "val_mAP")


def stored_detector(result: "Result") -> Detector:
    """The detector of a finished training, frozen and in eval mode, on the CPU."""
    if DETECTOR not in result.manifest.files:
        raise InputError(f"Expected the training of a detector, but this job is: {result.manifest.job.name}.")
    detector = Detector(**result.json(DETECTOR))
    detector.load_state_dict(result.tensors())
    return detector.eval().requires_grad_(False)


class DetectorJob(Job):
    """A job that gives a detector, to be scored on `data`."""

    data: Data

    def load(self, context: "Context") -> Detector:
        """For a child job: the detector, frozen, in eval mode and on the job's device."""
        return stored_detector(context.parent(self)).to(context.device)

    def trained_on(self, context: "Context") -> Iterable[str]:
        """For a child job: the content hashes of the training images, as far as they are known."""
        return ()

    def gflop(self) -> float:
        """Of one image's forward pass, roughly."""
        return SSD().gflop(self.data.size)

    def check(self, site: Site) -> None:
        if self.data.task != "detection":
            raise InputError(f"A detector needs images with boxes, but {self.data.name} is sorted into classes.")

    def check_score(self, metric: str, attacks: tuple[Config, ...]) -> None:
        if metric not in _METRICS:
            raise InputError(f"{unknown('metric of a training', metric, _METRICS)} For mAP, score an EvaluateDetector.")


class TrainDetector(DetectorJob):
    """Train `model` on the training split of `data`. The last update's weights are kept."""

    trains_model = True

    model: SSD = SSD()
    method: DetectorMethod = CleanSSD()
    recipe: Recipe = SSD_RECIPE
    augment: Augmentation = "ssd"
    start: "TrainDetector | None" = None
    """A plain SSD to start from, instead of the pretrained backbone."""
    replica: NonNegativeInt = 0
    """Another number gives an independent run of the same training."""

    def defended(self, method: DetectorMethod, recipe: Recipe) -> "TrainDetector":
        """The training that goes on from this one with a defence."""
        return self.replace(method=method, recipe=recipe, start=self)

    def tags(self) -> dict[str, str]:
        return {"method": self.method.label, "arch": self.model.label, "dataset": self.data.name}

    def cost(self) -> float:
        seen = self.recipe.images_seen(self.data.expected_images("train"))
        return seen * self.method.passes() * self.model.gflop(self.data.size)

    def megabytes(self) -> float:
        return self.model.megabytes() * (5 if self.method.parts.dynamic else 2 if self.method.parts.maconv else 1)

    def memory(self) -> float:
        return 1.5 + 0.001 * self.recipe.batch_size * self.method.passes() * self.model.gflop(self.data.size)

    def check(self, site: Site) -> None:
        super().check(site)
        if self.data.size < SMALLEST_SIZE:
            raise InputError(f"SSD needs images of {SMALLEST_SIZE} px or more, found size={self.data.size}.")
        if type(self.method).loss is DetectorMethod.loss:
            raise InputError(f"{type(self.method).__name__} must define loss(self, training, indices).")
        self.method.validate_model(self.model)
        if (start := self.start) and (
            (start.model.backbone, start.model.width, start.method.parts, start.data.classes(site))
            != (self.model.backbone, self.model.width, Parts(), self.data.classes(site))
        ):
            raise InputError(
                "`start` must train a plain SSD with the same backbone, width and classes, "
                f"but it is {start.method.label} on {start.model.label} and {start.data.name}."
            )

    def gflop(self) -> float:
        per_image = self.method.parts.maconv or self.method.parts.dynamic  # Their kernels need gradients too.
        return self.model.gflop(self.data.size) * (1.5 if per_image else 1)

    def trained_on(self, context: "Context") -> Iterable[str]:
        return context.parent(self).table(TRAINED_ON)["digest"].to_pylist()

    def _first_weights(self, classes: tuple[str, ...], context: "Context") -> Detector:
        if self.start:
            plain = context.parent(self.start).tensors()
        else:
            plain = self.model.start(classes, self.data.size, context.site).state_dict()
        detector = self.model.build(classes, self.data.size, self.method.parts)
        unused = detector.load_state_dict(plain, strict=False).unexpected_keys
        assert not unused, f"The detector has no place for {unused}."
        self.method.start(detector, context.site)
        return detector

    def run(self, context: "Context") -> None:
        dataset, seed = self.data.load(context.site), derived_seed(context.seed, self.replica)
        torch.manual_seed(seed)
        detector = self._first_weights(dataset.classes, context)
        training = Training(detector, self.recipe, seed, Augmenter(dataset.train, self.augment, context.device))
        epochs = -(-self.recipe.updates(training.images) // self.recipe.batches_per_epoch(training.images))

        def validate() -> dict[str, float]:
            """A few times in a training, and at its end."""
            if (epochs - 1 - training.epoch) % -(-epochs // _VALIDATIONS) or not len(dataset.val):
                return {}
            scores = evaluate(detector, dataset.val).mean_ap()
            return {"val_mAP": scores[CLEAN]["mAP"]} if scores else {}

        history = fit(training, lambda at: self.method.loss(training, at), training.images, context, None, validate)
        context.dtype = compute_dtype(context.device, self.recipe.precision)
        context.summary |= {name: history.points[-1][name] for name in _METRICS if name in history.points[-1]}
        context.summary |= {"epoch_time": history.epoch_time, "params": detector.mebiparameters()}
        seen = {*dataset.train.digests, *(self.start.trained_on(context) if self.start else ())}
        context.save_table(pa.table({"digest": sorted(seen)}), TRAINED_ON)
        context.save_tensors(detector.state_dict())
        context.save_json(DETECTOR, detector.settings)
