"""The job that attacks a stored detector, and records its detections on every image."""

from typing import TYPE_CHECKING, Literal

from pydantic import PositiveInt

from detection.attacks import DetectorAttack, LossAscent
from detection.evaluation import evaluate
from detection.jobs.train import DetectorJob
from detection.outside import relabelled
from harness.config import Config, Precision
from harness.engine.device import compute_dtype
from harness.errors import InputError, unknown
from harness.graph.job import Job
from harness.results.detections import STATISTICS, detection_statistics
from harness.results.flags import dead_gradients, seen_in_training, unreachable_eps
from harness.results.layout import CLEAN
from harness.results.metrics import DETECTION
from harness.site import Site

if TYPE_CHECKING:
    from harness.graph.context import Context


class EvaluateDetector(Job):
    """Score a detector on clean images and under each attack."""

    model: DetectorJob
    attacks: tuple[DetectorAttack, ...] = ()
    split: Literal["test", "val"] = "test"
    limit: PositiveInt | None = None
    """Score at most this many images, the same ones for every model."""
    precision: Precision = "fast"

    def tags(self) -> dict[str, str]:
        return {**self.model.tags(), "attack": ", ".join(attack.label for attack in self.attacks) or CLEAN}

    def caveats(self, site: Site) -> tuple[str, ...]:
        return () if self.split == "test" else ("Scored on validation images, on which choices are also made.",)

    def _images(self) -> int:
        images = self.model.data.expected_images(self.split)
        return min(images, self.limit or images)

    def cost(self) -> float:
        return self._images() * (1 + sum(1 + 2 * attack.passes for attack in self.attacks)) * self.model.gflop()

    def megabytes(self) -> float:
        return 0.004 * self._images() * (1 + len(self.attacks))

    def memory(self) -> float:
        return 1.5 + 0.1 * self.model.gflop()

    def check_score(self, metric: str, attacks: tuple[Config, ...]) -> None:
        if metric not in DETECTION:
            raise unknown("metric of a detector", metric, DETECTION)
        for attack in attacks:
            if attack not in self.attacks:
                raise InputError(f"A cell scores {attack!r}, which its job does not run. Add it to `attacks`.")

    def run(self, context: "Context") -> None:
        dataset, detector = self.model.data.load(context.site), self.model.load(context)
        split = relabelled(dataset.split(self.split), dataset.classes, detector)
        found = evaluate(detector, split, self.attacks, limit=self.limit, precision=self.precision, seed=context.seed)
        context.dtype = compute_dtype(context.device, self.precision)
        context.attacks |= {attack.key: attack.label for attack in self.attacks}
        context.flags += seen_in_training(self.model.trained_on(context), split.digests[: self.limit])
        for attack in self.attacks:
            context.flags += dead_gradients(attack.key, found.dead_gradients)
            if isinstance(attack, LossAscent) and not attack.random_start:
                context.flags += unreachable_eps(attack.key, attack.eps, attack.step, attack.steps)
            if getattr(attack, "eps", None) is None:
                name = f"linf_255_{type(attack).__name__}"
                context.summary[name] = max(255 * found.largest_change[attack.key], context.summary.get(name, 0))
        context.save_table(found.records)
        context.save_table(detection_statistics(found.records), STATISTICS)
