import pytest

from harness.config import Config, Pixels, scaled_down
from harness.errors import InputError
from harness.graph.loading import import_file


class Step(Config):
    eps: Pixels = 0.1
    steps: int = 20

    def smoke(self):
        return self.replace(steps=self.steps // 10)


class Holder(Config):
    inner: tuple[Step, ...]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"step": 3}, "Did you mean 'steps'"),
        ({"eps": 8}, "Did you mean 8/255"),
        ({"eps": 1}, "Did you mean 1/255"),
        ({"eps": float("nan")}, "Step.eps"),
        ({"steps": "many"}, "Step.steps='many'"),
        ({"steps": {"grid_search": [1, 2]}}, r"grid\(Step"),
    ],
)
def test_a_bad_setting_names_the_field_and_the_fix(fields, expected):
    with pytest.raises(InputError, match=expected):
        Step(**fields)


def test_defaults_and_number_types_do_not_change_the_key():
    assert Step().key == Step(eps=0.1, steps=20).key != Step(steps=21).key
    assert Step(eps=0).key == Step(eps=0.0).key
    assert len({Step(), Step(steps=20)}) == 1


def test_a_copy_does_not_keep_the_key_of_its_original():
    original = Step()
    assert original.key != original.model_copy(update={"steps": 3}).key == Step(steps=3).key


def test_smoke_scales_each_config_once():
    small = scaled_down(Holder(inner=(Step(steps=300),)))
    assert small.inner[0].steps == 30
    assert scaled_down(Holder(inner=small.inner)).inner[0].steps == 30


SPACE = """
import torch
import {helper}
from harness.config import Config
SCALE = 2
MASK = torch.ones(3)
def twice(x):
    return x * SCALE
class Mine(Config):
    '''Mine.'''
    def loss(self, x):
        from {helper}_late import late
        return twice(x) + MASK + {helper}.shift + late()
class Other(Config):
    def loss(self, x):
        return x
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "changes"),
    [
        ("space", "twice(x) +", "twice(x) -", True),
        ("space", "x * SCALE", "x / SCALE", True),
        ("space", "SCALE = 2", "SCALE = 3", True),
        ("space", "ones(3)", "zeros(3)", True),
        ("helper", "1", "2", True),
        ("late", "1", "2", True),
        ("space", "'''Mine.'''", "'''Better words.'''  # And a comment.", False),
        ("space", "        return x\n", "        return -x\n", False),
    ],
)
def test_a_users_class_is_known_by_the_code_it_uses(tmp_path, file, old, new, changes):
    helper = f"helper_{tmp_path.name}"
    texts = {"space": SPACE.format(helper=helper), "helper": "shift = 1", "late": "def late(): return 1"}

    def key(name):
        (tmp_path / f"{helper}.py").write_text(texts["helper"])
        (tmp_path / f"{helper}_late.py").write_text(texts["late"])
        (tmp_path / f"{name}.py").write_text(texts["space"])
        return import_file(tmp_path / f"{name}.py").Mine().key

    before = key("first")
    assert old in texts[file]
    texts[file] = texts[file].replace(old, new)
    assert (key("second") != before) == changes


def test_values_captured_by_a_class_factory_count_or_are_refused():
    def make(weight):
        class Made(Config):
            @property
            def scale(self):
                return weight

        return Made()

    assert make(1.0).key == make(1.0).key != make(2.0).key
    with pytest.raises(InputError, match="`weight`"):
        hash(make(object()))


def test_a_raised_version_changes_the_keys_of_subclasses_even_under_a_shared_name():
    def key(version):
        below = type("Part", (Config,), {"__module__": "harness.one"})
        above = type("Part", (below,), {"__module__": "detection.other", "version": version})
        return type("Whole", (above,), {"__module__": "detection.other"})().key

    assert key(1) == key(1) != key(2)


def test_a_config_that_was_never_validated_here_has_a_key():
    class Arrived(Config):  # As on a worker, where pydantic builds the class only when something touches it.
        amount: int = 1

    assert Arrived.model_construct().key == Arrived().key
