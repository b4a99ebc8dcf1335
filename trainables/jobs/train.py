"""The job that trains a classifier."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pyarrow as pa
import torch
from pydantic import NonNegativeInt
from torch import nn

from harness.config import Config, describe
from harness.data import Data
from harness.engine.batches import Images
from harness.engine.device import compute_dtype
from harness.engine.recipe import Recipe
from harness.engine.train import derived_seed, fit
from harness.errors import InputError, unknown
from harness.graph.job import Job
from harness.results.layout import TRAINED_ON, Flag
from harness.site import Site
from trainables.methods.base import Method, Training, clean_accuracy
from trainables.methods.standard import Standard
from trainables.models import Classifier
from trainables.models.classifier import MODEL

if TYPE_CHECKING:
    from harness.graph.context import Context


def require_images(data: Data, split: str, site: Site) -> None:
    if not len(data.load(site).split(split)):
        raise InputError(f"The {split} split of {data.name} is needed, but is empty. Give it a share in `split`.")


class ModelJob(Job):
    """A job that leaves a classifier in the store."""

    @property
    def training(self) -> "Train":
        """The training that says which data and network this model has."""
        raise NotImplementedError

    def load(self, context: "Context") -> nn.Module:
        """For a child job: the stored model, frozen, in eval mode and on the job's device."""
        result = context.parent(self)
        network = self.training.model.build(len(result.json(MODEL)["classes"]), self.training.data.size)
        network.load_state_dict(result.tensors())
        return network.to(context.device).eval().requires_grad_(False)

    def trained_on(self, context: "Context") -> Iterable[str]:
        """For a child job: the content hashes of the images that it or its teachers trained on."""
        return context.parent(self).table(TRAINED_ON)["digest"].to_pylist()

    def searched(self) -> tuple[str, ...]:
        """The numeric settings that this job chooses, and reports in its summary."""
        return ()

    def tags(self) -> dict[str, str]:
        training = self.training
        return {"method": training.method.label, "arch": training.model.label, "dataset": training.data.name}

    def megabytes(self) -> float:
        return self.training.model.megabytes()

    def check_score(self, metric: str, attacks: tuple[Config, ...]) -> None:
        if metric not in (known := ("epoch_time", "params", "val_acc", *self.searched())):
            raise InputError(f"{unknown('metric of a training', metric, known)} For accuracy, score an Evaluate job.")


class Train(ModelJob):
    """Train `model` on the training split of `data`. The last epoch's weights are kept."""

    trains_model = True

    data: Data
    model: Classifier = Classifier()
    method: Method = Standard()
    recipe: Recipe = Recipe()
    replica: NonNegativeInt = 0
    """Another number gives an independent run of the same training."""

    @property
    def training(self) -> "Train":
        return self

    def parents(self) -> tuple[Job, ...]:
        return tuple(dict.fromkeys([*super().parents(), *self.method.parents(self).values()]))

    def tags(self) -> dict[str, str]:
        attack = getattr(getattr(self.method, "attack", None), "label", None)
        return {**super().tags(), **({"attack": attack} if attack else {})}

    def cost(self) -> float:
        seen = self.recipe.images_seen(self.data.expected_images("train"))
        return seen * self.method.passes() * self.model.gflop(self.data.size)

    def memory(self) -> float:
        return 1.5 + 0.03 * self.recipe.batch_size * self.model.gflop(self.data.size)

    def check(self, site: Site) -> None:
        if self.data.task != "classification":
            raise InputError(f"Train expects images sorted into classes, but {self.data.name} holds boxes.")
        if len(classes := self.data.classes(site)) < 2:
            raise InputError(f"A classifier needs two classes or more, but {self.data.name} has only {classes}.")
        if type(self.method).loss is Method.loss:
            raise InputError(f"{type(self.method).__name__} must define loss(self, training, batch).")
        require_images(self.data, "train", site)
        self.method.validate_job(self)
        self.model.check_size(self.data.size, site)

    def run(self, context: "Context") -> None:
        network, dataset, model = self.train(context), self.data.load(context.site), self.model
        context.save_tensors(network.state_dict())
        seen = set(dataset.train.digests).union(
            *(job.trained_on(context) for job in self.method.parents(self).values())
        )
        context.save_table(pa.table({"digest": sorted(seen)}), TRAINED_ON)
        fields = {**describe(model, repr), "weights": None}
        context.save_json(MODEL, {"classes": list(dataset.classes), "size": self.data.size, "classifier": fields})

    def train(self, context: "Context", keep_going: Callable[[Training], dict | None] = lambda _: {}) -> nn.Module:
        """Train the model. After each epoch `keep_going` gives more values to plot, or None to stop."""
        dataset, device, method = self.data.load(context.site), context.device, self.method
        teachers = {name: job.load(context) for name, job in method.parents(self).items()}
        seed = derived_seed(context.seed, self.replica)
        torch.manual_seed(seed)
        network = self.model.start(len(dataset.classes), self.data.size, context.site)
        images, labels = Images(dataset.train.images, device), torch.tensor(dataset.train.labels)
        training = Training(network, self.recipe, seed, images, labels, teachers)
        training.attack_passes = self.recipe.images_seen(len(images)) * max(method.passes() - 3, 0) / 2
        method.start(training)
        val_images, val_labels = Images(dataset.val.images, device), torch.tensor(dataset.val.labels)

        def validated() -> dict[str, float]:
            return {"val_acc": clean_accuracy(network, val_images, val_labels)} if len(val_images) else {}

        def after_epoch() -> dict[str, float] | None:
            own, callers = method.after_epoch(training), keep_going(training)
            if own is None or callers is None:
                return None
            return {**validated(), **own, **callers}

        history = fit(
            training, lambda at: method.loss(training, training.batch(at)), len(images), context, None, after_epoch
        )
        method.finish(training)
        context.dtype = compute_dtype(device, self.recipe.precision)
        context.flags += [Flag(name=name, explanation=why) for name, why in training.flags.items()]
        context.summary |= {
            "epoch_time": history.epoch_time,
            "params": sum(parameter.numel() for parameter in network.parameters()) / 2**20,
            **validated(),
        }
        return network
