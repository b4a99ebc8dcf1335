"""Jobs that stand for a detector trained elsewhere, so that it can be attacked and ranked like any other."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from detection.jobs.train import DetectorJob, stored_detector
from detection.network import Detector
from detection.outside import load_detector, read_config
from harness import weights as pretrained
from harness.classes import class_places
from harness.config import digest
from harness.errors import InputError
from harness.results.lookup import StoredModel
from harness.site import Site

if TYPE_CHECKING:
    from harness.graph.context import Context


class _OutsideDetector(DetectorJob):
    seeded = False

    def open(self, site: Site) -> Detector:
        raise NotImplementedError

    def load(self, context: "Context") -> Detector:
        return self.open(context.site).to(context.device)

    def check(self, site: Site) -> None:
        super().check(site)
        class_places(self.data.classes(site), self.open(site).classes)

    def run(self, context: "Context") -> None:
        context.summary["params"] = self.open(context.site).mebiparameters()


class ExistingDetector(_OutsideDetector):
    """An mmdet SSD config with its weights. It runs at the size of `data`, and normalises as the config says."""

    unhashed = ("config", "weights")

    config: str
    weights: str
    classes: tuple[str, ...] | None = None
    """The class of each of the head's outputs, if the config does not name them."""

    @field_validator("config", "weights", mode="before")
    @classmethod
    def _from_anywhere(cls, path: Any) -> Any:
        return pretrained.absolute(Path(path)) if isinstance(path, str | Path) else path

    def tags(self) -> dict[str, str]:
        return {"method": "existing", "arch": Path(self.config).stem, "dataset": self.data.name}

    def fingerprint(self, site: Site) -> str:
        settings = read_config(self.config, self.classes, self.data.size)
        return digest([repr(settings), pretrained.fingerprint(self.weights)])

    def open(self, site: Site) -> Detector:
        return load_detector(self.config, pretrained.locate(self.weights, site), self.classes, self.data.size)


class StoredDetector(StoredModel, _OutsideDetector):
    """A detector from an earlier sweep, scored on any data with its classes."""

    def open(self, site: Site) -> Detector:
        detector = stored_detector(self.result())
        if detector.size != self.data.size:
            raise InputError(f"The priors of {self.job} are for {detector.size} px, found size={self.data.size}.")
        return detector
