"""The files in ops/, read by their parsers. The Compose file and the Slurm script are in tests/cluster."""

import json
import re
import shlex
from importlib.metadata import distribution

import jsonschema
import yaml
from dockerfile_parse import DockerfileParser

from commands import ROOT
from harness.sweep import parser

OPS = ROOT / "ops"


def test_the_image_holds_only_code_and_does_not_run_as_root():
    with (OPS / "Dockerfile").open("rb") as file:
        image = DockerfileParser(fileobj=file)
        steps, settings = [(step["instruction"], step["value"]) for step in image.structure], image.envs
    copied = {name for kind, value in steps if kind == "COPY" for name in value.split()[:-1]}
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"ops"}
    assert copied == {"pyproject.toml", "README.md", *packages}
    assert ("USER", "1000") in steps and settings["RAY_AUTH_MODE"] == "token"


def test_the_launcher_file_fits_ray_s_schema_and_turns_tokens_on():
    config = yaml.safe_load((OPS / "ray-cluster.yaml").read_text())
    jsonschema.validate(
        config, json.loads(distribution("ray").locate_file("ray/autoscaler/ray-schema.json").read_text())
    )
    starts = [line for role in ("head", "worker") for line in config[f"{role}_start_ray_commands"] if "start" in line]
    assert len(starts) == 2 and all(line.startswith("RAY_AUTH_MODE=token ") for line in starts)
    assert "--dashboard-host=127.0.0.1" in starts[0]


def test_the_kubernetes_job_runs_a_valid_command_behind_a_token_and_a_network_policy():
    job, policy = yaml.safe_load_all((OPS / "rayjob.yaml").read_text())
    command, cluster = shlex.split(job["spec"]["entrypoint"]), job["spec"]["rayClusterSpec"]
    assert command[:3] == ["python", "-m", "harness.sweep"] and parser().parse_args(command[3:]).gpus_per_job == 1
    assert cluster["authOptions"] == {"mode": "token"} and cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert distribution("ray").version.startswith(re.sub(r"\d+$", "", cluster["rayVersion"]))
    for pod in (group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])):
        assert pod["metadata"]["labels"] == policy["spec"]["podSelector"]["matchLabels"]
        assert not any("env" in container for container in pod["spec"]["containers"])
