"""TL: fine-tune, on clean images, a network that was made robust on another dataset.

With `Classifier(attention=True)` this is SA-TL.
"""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import NonNegativeInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from harness.data import Data
from harness.errors import InputError
from trainables.methods.base import Batch, Training
from trainables.methods.teachers import Taught
from trainables.models import Classifier

if TYPE_CHECKING:
    from trainables.jobs.train import ModelJob, Train

_BLOCKS = {"resnet18": (8, 2), "resnet34": (16, 2), "resnet50": (16, 3), "resnet101": (33, 3), "resnet152": (50, 3)}
"""Residual blocks, and convolutions on the main path of each."""


def depths(model: Classifier) -> range:
    """The depths that can be frozen: the stem, and then the end of each block."""
    if not model.from_timm or model.arch not in _BLOCKS:
        return range(0)
    blocks, convolutions = _BLOCKS[model.arch]
    return range(1, 2 + blocks * convolutions, convolutions)


class Transfer(Taught):
    """The classifier layer starts anew. A frozen part keeps its BatchNorm statistics too."""

    source: Data
    frozen: NonNegativeInt | Literal["all"] = 0
    """0 trains everything (Fullnet), and `all` only the classifier layer (FixedFeat). Another number freezes a ResNet
    up to that many main-path convolutions, with their shortcuts: 9 is half of ResNet-18, and 25 of ResNet-50."""

    @property
    def label(self) -> str:
        return {0: "Fullnet", "all": "FixedFeat"}.get(self.frozen, f"F{self.frozen}")

    def variants(self, model: Classifier) -> "list[Transfer]":
        """Fullnet, FixedFeat and, for a ResNet, its first half frozen."""
        known = depths(model)
        return [self.replace(frozen=frozen) for frozen in (0, "all", *known[len(known) // 2 :][:1])]

    def parents(self, job: "Train") -> "dict[str, ModelJob]":
        return {"source": self.parent(job, self.source, job.model, self.robust)}

    def validate_job(self, job: "Train") -> None:
        self.check_features(job.model, self.source.size, job.data.size)
        if self.frozen not in (0, "all", *depths(job.model)):
            ends = ", ".join(map(str, depths(job.model)))
            others = f"Its blocks end at {ends}" if ends else "Depths are counted in ResNets only"
            raise InputError(
                f"{job.model.label} cannot be frozen to depth {self.frozen}. {others}; 0 and 'all' suit any network."
            )

    def passes(self) -> float:
        return {0: 3.0, "all": 1.0}.get(self.frozen, 2.0)

    def start(self, training: Training) -> None:
        network: Any = training.model
        fresh = tuple(f"body.{name}" for name in network.classifier_names)
        learnt = training.teachers["source"].state_dict()
        network.load_state_dict(
            {name: own if name.startswith(fresh) else learnt[name] for name, own in network.state_dict().items()}
        )
        if self.frozen == "all":
            training.freeze(network)
            for name, parameter in network.named_parameters():
                parameter.requires_grad_(name.startswith(fresh))
        elif self.frozen:
            body = network.body
            blocks = [*body.layer1, *body.layer2, *body.layer3, *body.layer4]
            convolutions = 3 if hasattr(blocks[0], "conv3") else 2
            training.freeze(body.conv1, body.bn1, *blocks[: (self.frozen - 1) // convolutions])

    def loss(self, training: Training, batch: Batch) -> Tensor:
        return cross_entropy(training.model(batch.images), batch.labels)
