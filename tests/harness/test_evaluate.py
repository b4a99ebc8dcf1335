"""Auditing and exporting finished models, through the commands' own parsers."""

import json
import subprocess
import sys

import pytest
import timm
import torch
import torchvision
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from commands import rows, run_job
from harness.data import Data, forget
from harness.data.folders import in_folder_order
from harness.engine.recipe import Recipe
from harness.errors import InputError
from harness.evaluate import parser
from harness.site import Site
from trainables.audit_command import audit
from trainables.export import export
from trainables.jobs import Train
from trainables.models import Classifier

CHEAP = ["--steps", "2", "--queries", "2", "--format", "csv"]
NET = """
import torch
def build():  # Its first logit grows with brightness.
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 2))
    model[2].weight.data, model[2].bias.data = torch.tensor([[1.0] * 3, [-1.0] * 3]), torch.zeros(2)
    return model
def soft():
    return torch.nn.Sequential(build(), torch.nn.Softmax(1))
def three():
    return torch.nn.Sequential(build(), torch.nn.Linear(2, 3))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, level in [("dark", 20), ("light", 200)]:
        (tmp_path / "photos" / name).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (32, 32), (level + number,) * 3).save(tmp_path / "photos" / name / f"{number}.png")
    (tmp_path / "net.py").write_text(NET)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    forget()
    yield
    sys.modules.pop("net", None)


@pytest.fixture
def evaluate(capsys):
    def run(line):
        assert audit(parser().parse_args(["--data", "photos", "--size", "32", *CHEAP, *line.split()])) == 0
        return {cell["attack"]: cell for cell in rows(capsys.readouterr().out)}

    return run


@pytest.mark.parametrize(
    ("options", "clean", "worst"),
    [
        ("--normalize imagenet --classes light,dark", 100, 100),
        ("--normalize imagenet --classes sorted", 0, 0),
        ("--normalize none --classes LIGHT,Dark", 50, 50),
        ("--mean .75 .75 .75 --std 1 1 1 --classes light,dark --eps 32/255", 100, 50),
    ],
)
def test_the_stated_normalisation_and_class_order_are_used(evaluate, options, clean, worst):
    cells = evaluate(f"net.py:build {options}")
    assert [float(cells[name]["value"]) for name in ("clean", "worst_case")] == [clean, worst]
    assert cells["clean"]["n"] == "20"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("net:build --classes sorted", "how images were normalised"),
        ("net:build --normalize none", "which class each logit"),
        ("net:build --normalize none --classes dark,lite", "Did you mean 'lite'"),
        ("net:three --normalize none --classes sorted", "model has 3 classes, but the data has 2"),
        ("net:soft --normalize none --classes sorted", "probabilities"),
        ("net:biuld", "Did you mean 'build'"),
        ("resnet18 --normalize none --classes sorted", "needs its trained weights"),
        ("resnet81 --weights five.pth --normalize none --classes sorted", "Unknown architecture"),
        ("test_resnet --weights five.pth --normalize none --classes sorted", "model has 5 classes"),
        ("test_vit --weights five.pth --normalize none --classes sorted", "do not fit"),
        ("test_resnet --weights whole.pth --normalize none --classes sorted", "weights_only"),
        ("test_resnet --weights absent.pth", "no weights file"),
        ("five.pth", "ARCHITECTURE --weights FILE"),
        ("net.py --weights five.pth", "FILE.py:FUNCTION"),
        ("0123abcd", "No finished model"),
        ("net:build --data eurosatt", "Did you mean 'eurosat'"),
    ],
)
def test_bad_input_names_its_cause(evaluate, line, cause):
    torch.save(timm.create_model("test_resnet", num_classes=5).state_dict(), "five.pth")
    torch.save(torch.nn.Linear(1, 1), "whole.pth")
    with pytest.raises(InputError, match=cause):
        evaluate(line)


def test_the_size_is_never_guessed():
    with pytest.raises(InputError, match="--size"):
        audit(parser().parse_args(["net:build", "--data", "photos", "--normalize", "none", "--classes", "sorted"]))


def test_sorted_classes_are_imagefolders_even_where_a_built_in_renames_them(tmp_path):
    for split in ("Train", "Test"):
        for name in ("Earthquake", "Flood/more", "Normal", "Wildfire"):
            (folder := tmp_path / "aiderv2" / split / name).mkdir(parents=True)
            Image.new("RGB", (8, 8)).save(folder / "0.png")
    assert torchvision.datasets.ImageFolder("aiderv2/Train").classes == ["Earthquake", "Flood", "Normal", "Wildfire"]
    samples = Data(name="aiderv2").listing(Site(tmp_path)).samples
    assert in_folder_order(samples) == ("Earthquake", "Flood", "Normal", "Fire")


def test_only_the_test_split_is_scored_when_there_is_no_training_split(evaluate, tmp_path):
    for image in list(tmp_path.glob("photos/*/*.png")):
        (folder := tmp_path / "held" / ("test" if image.stem < "3" else "val") / image.parent.name).mkdir(
            parents=True, exist_ok=True
        )
        image.rename(folder / image.name)
    assert evaluate("net:build --normalize none --classes sorted --data held")["clean"]["n"] == "6"


@pytest.mark.parametrize("model", [Classifier(arch="test_vit", weights=None), Classifier(width=8, weights=None)])
def test_timm_builds_an_export_from_its_metadata(model, tmp_path):
    job = Train(data=Data(name="photos", path="photos", size=32), model=model, recipe=Recipe(steps=1))
    export(run_job(job, "runs"), tmp_path / "out")
    with safe_open("out/model.safetensors", "pt") as file:
        about = {name: json.loads(value) for name, value in file.metadata().items()}
    network = timm.create_model(**about["timm"]).eval()
    network.load_state_dict(load_file("out/model.safetensors"))
    images = torch.rand(3, 3, 32, 32)
    found = network(torchvision.transforms.functional.normalize(images, about["mean"], about["std"]))
    torch.testing.assert_close(found, torch.export.load("out/model.pt2").module()(images), atol=1e-4, rtol=1e-4)


def test_a_torchvision_checkpoint_loads_by_name(evaluate):
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=2)
    model.fc.bias.data = torch.tensor([100.0, 0])
    save_file(model.state_dict(), "net.safetensors", {"classes": '["light", "dark"]'})
    cells = evaluate("shufflenet_v2_x0_5 --weights net.safetensors --normalize imagenet --images 4")
    assert (float(cells["clean"]["value"]), cells["clean"]["n"]) == (50, "4")
    assert "one class" in cells["clean"]["flags"]


PLAIN = """
import json, sys, torch
extras = {"classes.json": ""}
model = torch.export.load("out/model.pt2", extra_files=extras).module()
print(json.loads(extras["classes.json"]), [model(torch.full((n, 3, 32, 32), 0.8)).argmax(1).tolist() for n in (1, 3)])
assert not any(name.startswith(("harness", "trainables", "timm")) for name in sys.modules)
"""


def test_a_stored_model_is_audited_on_unseen_images_and_exports_to_plain_pytorch(evaluate, tmp_path):
    data = Data(name="photos", path="photos", size=32, split=(0.6, 0.2, 0.2))
    job = Train(data=data, model=Classifier(arch="test_resnet", weights=None), recipe=Recipe(lr=0.01, epochs=25))
    result = run_job(job, "runs", site=Site())
    stored = evaluate(result.manifest.job.id[:8])["clean"]
    assert (float(stored["value"]), stored["n"]) == (100, "4")

    Image.new("RGB", (32, 32), "white").save(tmp_path / "photos" / "light" / "new.png")
    forget()
    assert "test images in training" in evaluate(result.manifest.job.id)["clean"]["flags"]

    assert [file.name for file in export(result, tmp_path / "out")] == ["model.pt2", "model.safetensors"]
    plain = subprocess.run([sys.executable, "-c", PLAIN], capture_output=True, text=True)
    assert plain.stdout.strip() == "['dark', 'light'] [[1], [1, 1, 1]]", plain.stderr
    assert plain.returncode == 0
    timm.create_model("test_resnet", num_classes=2).load_state_dict(load_file("out/model.safetensors"))
    assert float(evaluate("test_resnet --weights out/model.safetensors")["clean"]["value"]) == 100
    with pytest.raises(InputError, match="not an empty folder"):
        export(result, tmp_path / "out")


def test_a_stored_detector_is_audited(evaluate):
    from search_spaces.demo import clean

    job = clean.replace(data=clean.data.replace(total=20), recipe=clean.recipe.replace(steps=2))
    cells = evaluate(f"{run_job(job, 'runs').manifest.job.id} --data harbours --size 64")
    assert {cell["metric"] for cell in cells.values()} == {"mAP"}
    assert float(cells["worst_case"]["value"]) <= float(cells["clean"]["value"])
    with pytest.raises(InputError, match="needs --weights"):
        evaluate("net.py")
