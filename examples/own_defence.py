"""A defence of your own, ranked beside built-in ones: python -m harness.sweep examples/own_defence.py"""

from torch.nn.functional import cross_entropy, mse_loss

from harness.data import Data
from harness.engine.recipe import Recipe
from trainables.attacks import PGD
from trainables.jobs import Train
from trainables.methods import Method, PGDTraining
from trainables.models import Classifier
from trainables.tables import accuracy_table


class LogitPairing(Method):
    """Adversarial training that also pulls the clean and the attacked logits together."""

    attack: PGD
    weight: float = 0.5

    def loss(self, training, batch):
        attacked = training.model(self.attack.perturb(training.frozen, batch.images, batch.labels))
        return cross_entropy(attacked, batch.labels) + self.weight * mse_loss(attacked, training.model(batch.images))


base = Train(
    data=Data(name="scenes", size=32, per_class=150),
    model=Classifier(arch="resnet18", width=8, weights=None),
    recipe=Recipe(lr=3e-3, epochs=6),
)
cheap, strong = PGD(eps=8 / 255, step_size=4 / 255, steps=2), PGD(eps=8 / 255, step_size=2 / 255, steps=20)
models = {
    "STD": base,
    "PGD": base.replace(method=PGDTraining(attack=cheap, clean_share=0)),
    "Mine": base.replace(method=LogitPairing(attack=cheap)),
}
tables = [accuracy_table("own_defence", models, [strong])]
