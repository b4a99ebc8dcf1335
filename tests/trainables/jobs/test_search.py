import pytest
from ray import tune
from torch import nn

from commands import run_job
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.errors import InputError
from harness.graph.graph import Graph, preflight
from harness.ranges import Range, with_settings
from harness.site import Site
from trainables.attacks import PGD
from trainables.jobs import Search, Train
from trainables.models import Classifier


class Small(Classifier):
    def build(self, classes, size):
        return nn.Sequential(
            nn.Conv2d(3, 8, 3, 2),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(8, classes),
        )


base = Train(data=Data(name="scenes", size=16, per_class=60), model=Small(), recipe=Recipe(epochs=4, batch_size=16))
attack = PGD(eps=1 / 255, step_size=1 / 255, steps=1)
search = Search(base=base, space={"recipe.lr": tune.loguniform(1e-6, 1e-1)}, attack=attack, samples=8)


def ids(job, seeds=1):
    graph = Graph(Site())
    for seed in range(seeds):
        graph.add(job, seed)
    return set(graph.nodes)


def test_the_best_trial_wins_poor_ones_stop_early_and_the_winner_is_an_ordinary_training(tmp_path):
    result = run_job(search, tmp_path, seed=1)
    report = result.json("search.json")
    finished = [trial for trial in report["trials"] if not trial["stopped"]]
    assert len({trial["settings"]["recipe.lr"] for trial in report["trials"]}) == 8
    assert {len(trial["scores"]) for trial in finished} == {4}
    assert min(len(trial["scores"]) for trial in report["trials"]) < 4
    assert report["chosen"] == max(finished, key=lambda trial: trial["scores"][-1])["settings"]
    assert result.manifest.summary["recipe.lr"] == report["chosen"]["recipe.lr"] > 1e-3
    by_hand = run_job(with_settings(base, report["chosen"]), tmp_path, seed=1)
    assert by_hand.read("weights.safetensors") == result.read("weights.safetensors")


def test_the_data_of_a_search_is_checked_before_it_starts():
    absent = search.replace(base=base.replace(data=Data(name="eurosat", path="/nowhere")))
    with pytest.raises(InputError, match="eurosat is missing"):
        preflight([absent], Site())


def test_seeds_share_the_trials_and_more_samples_keep_the_earlier_ones():
    assert len(ids(search, seeds=3)) == 8 + 3
    assert len(ids(search) & ids(search.replace(samples=12))) == 8


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        (tune.uniform(0, 1), {"low": 0.0, "high": 1.0}),
        (tune.loguniform(1, 9), {"low": 1.0, "high": 9.0, "log": True}),
        (tune.quniform(0, 1, 0.25), {"low": 0.0, "high": 1.0, "step": 0.25}),
        (tune.randint(1, 4), {"low": 1, "high": 3}),
        (tune.qrandint(2, 8, 2), {"low": 2, "high": 8, "step": 2}),
        (tune.choice(["sgd", "adam"]), {"choices": ("sgd", "adam")}),
    ],
)
def test_a_range_covers_what_tune_draws(domain, expected):
    found = Range.of("x", domain)
    assert found.key == Range(setting="x", **expected).key
    distribution = found.distribution()
    assert all(distribution._contains(distribution.to_internal_repr(domain.sample(random_state=n))) for n in range(50))


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        ({"recipe.lrr": tune.uniform(0.1, 1)}, "Did you mean 'lr'"),
        ({"recipe.lr": tune.uniform(-1, 1)}, "greater than 0"),
        ({"recipe.lr": tune.grid_search([1, 2])}, "For a grid"),
        ({"data.size": tune.choice([16, 32])}, "changes the data"),
    ],
)
def test_a_bad_search_is_refused_at_once(space, cause):
    with pytest.raises(InputError, match=cause):
        search.replace(space=space)
