"""The real command, with real Ray and MLflow."""

import ipaddress
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from commands import command, rows
from sweeps import sweep_without_ray

SPACE = """
from ray import tune
from harness.data import Data
from harness.engine.recipe import Recipe
from harness.graph.job import Job
from harness.space import Cell, Score, Table, grid
from trainables.attacks import PGD
from trainables.jobs import Evaluate, Train
from trainables.methods import Method
from trainables.models import Classifier
from trainables.tables import accuracy_table

class Faulty(Method):
    def loss(self, training, batch):
        from beside import weight
        return weight() * training.model(batch.images).square().mean()

model, recipe = Classifier(width=8, weights=None), Recipe(lr=0.01, epochs=2, batch_size=8)
photos = Train(data=Data(name="photos", format="imagefolder", path="photos", size=16), model=model, recipe=recipe)
scenes = photos.replace(data=Data(name="scenes", size=16, per_class=10))
attacks = grid(PGD, eps=tune.grid_search([0, 8 / 255]), step_size=0.01, steps=2)
tables = [accuracy_table("own", {"STD": photos, "Other": scenes, "Faulty": scenes.replace(method=Faulty())}, attacks)]
"""


def make_project(folder):
    for label, name in enumerate(["dark", "light"]):
        (folder / "photos" / name).mkdir(parents=True)
        for number in range(10):
            pixels = np.random.default_rng([label, number]).integers(0, 100, (16, 16, 3)) + 150 * label
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / name / f"{number}.png")
    (folder / "space.py").write_text(SPACE)
    (folder / "beside.py").write_text("def weight():\n    raise ValueError('no weight today')\n")
    return folder


def sweep(project, *arguments, **options):
    return command("harness.sweep", "space.py", *arguments, cwd=project, **options)


def counts(result, *names):
    assert result.stdout, result.stderr
    return [json.loads(result.stdout)[name] for name in names]


@pytest.fixture(scope="module")
def namespace():
    """A prefix that runs a command where a network address and a default route exist, but lead nowhere."""
    setup = (
        "ip link set lo up && ip link add near type veth peer name far && ip link set near up && ip link set far up"
        " && ip addr add 192.0.2.2/24 dev near && ip route add default via 192.0.2.1"
    )
    prefix = ["unshare", "-n", "sh", "-c", f'{setup} && exec "$@"', "sh"]
    works = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return prefix if works else []


@pytest.fixture(scope="module")
def first_sweep(namespace, tmp_path_factory):
    """A project after one sweep, with a trace of the addresses that it used if one can be taken."""
    project, prefix = make_project(tmp_path_factory.mktemp("project")), list(namespace)
    if namespace and shutil.which("strace"):
        # A user would not have these. Under the first two, MLflow turns its telemetry off by itself.
        unset = ["CI", "PYTEST_CURRENT_TEST", "MLFLOW_DISABLE_TELEMETRY", "AWS_EC2_METADATA_DISABLED"]
        prefix += ["env", *(f"-u{name}" for name in os.environ if name in unset or name.startswith("RAY_"))]
        calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
        prefix += ["strace", "-f", "--seccomp-bpf", "-qq", "-s", "0", "-e", calls, "-o", str(project / "trace")]
    return project, sweep(project, "--json", prefix=prefix)


def test_a_sweep_fails_alone_resumes_and_reruns_only_what_changed(first_sweep, namespace):
    project, first = first_sweep
    assert (first.returncode, counts(first, "jobs", "ran", "failed", "blocked")) == (1, [6, 4, 1, 1]), first.stderr
    assert "ValueError: no weight today" in first.stderr
    assert "\r" not in first.stderr and "\033" not in first.stderr
    cells = rows(command("harness.leaderboard", "--format", "csv", cwd=project).stdout)
    assert {cell["method"] for cell in cells if not cell["value"]} == {"Faulty"}
    clean, no_budget, _ = (cell["value"] for cell in cells if cell["method"] == "STD")
    assert clean == no_budget

    (project / "beside.py").write_text("def weight():\n    return 0.5\n")
    second = sweep(project, "--json", prefix=namespace)
    assert (second.returncode, counts(second, "cached", "ran")) == (0, [4, 2]), second.stderr

    third = sweep_without_ray(project)
    assert "6 stored, 0 to run" in third.stderr and "Starting Ray" not in third.stderr
    assert "Faulty" in third.stdout and "mlflow" in third.stderr
    assert "Faulty" in (project / "runs" / "report.html").read_text() and "runs/report.html" in third.stderr

    moved = shutil.copytree(project, project / "moved", ignore=shutil.ignore_patterns("moved"))
    assert counts(sweep_without_ray(moved, "--dry-run", "--json"), "cached") == [6]
    Image.new("RGB", (16, 16), "navy").save(moved / "photos" / "dark" / "3.png")
    assert counts(sweep_without_ray(moved, "--dry-run", "--json"), "cached") == [4]
    (project / "space.py").write_text(SPACE.replace("steps=2", "steps=3"))
    assert counts(sweep_without_ray(project, "--dry-run", "--json"), "cached") == [3]


def test_a_default_sweep_uses_nothing_but_loopback(first_sweep):
    project, first = first_sweep
    if not (project / "trace").exists():
        pytest.skip("needs strace, iproute2 and the right to make a network namespace")
    assert counts(first, "ran") == [4]
    uses = [
        (line, ipaddress.ip_address(address))
        for line in (project / "trace").read_text().splitlines()
        for address in re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', line)
    ]
    assert any("bind(" in line for line, _ in uses) and any("connect(" in line for line, _ in uses)
    assert [line for line, found in uses if not (getattr(found, "ipv4_mapped", None) or found).is_loopback] == []
    assert not any("htons(53)" in line for line, _ in uses)


def truncate_an_image(project):
    image = project / "photos" / "dark" / "3.png"
    image.write_bytes(image.read_bytes()[:200])


def edit(old, new):
    return lambda project: (project / "space.py").write_text(SPACE.replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "arguments", "cause"),
    [
        (lambda project: shutil.rmtree(project / "photos"), [], "--only own --where dataset=scenes"),
        (truncate_an_image, [], "3.png"),
        (edit("8 / 255", "8"), [], "line 21: PGD.eps=8"),
        (edit("epochs=", "epoch="), [], "Did you mean 'epochs'"),
        (edit("tables = [", "tables = "), [], "SyntaxError"),
        (edit("width=8, weights=None", 'weights="timm/absent.in1k"'), [], "--download"),
        (lambda project: (project / "space.py").unlink(), [], "no file space.py"),
        (lambda project: None, ["--only", "owm"], "Did you mean 'own'"),
        (lambda project: None, ["--seeds", "0"], "at least 1"),
        (lambda project: None, ["--address", "http://me:hunter22@head:8265"], "Found 'http://head:8265'"),
    ],
)
def test_bad_input_exits_2_before_ray_starts(tmp_path, spoil, arguments, cause):
    spoil(make_project(tmp_path))
    result = sweep_without_ray(tmp_path, *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr and "Starting Ray" not in result.stderr
