"""The Compose file under Compose's parser, and the Slurm script with stand-ins for Slurm's commands."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import services
from chores import notes
from commands import ROOT
from sweeps import NO_MLFLOW, write_space

pytestmark = pytest.mark.cluster


def test_compose_holds_no_secret_and_publishes_only_on_loopback():
    command = [services.program("docker-compose", ROOT / ".venv/tools/bin"), "-f", ROOT / "ops/compose.yaml", "config"]
    assert "set it" in subprocess.run(command, env={}, capture_output=True, text=True).stderr
    names = ("POSTGRES_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY", "MLFLOW_PASSWORD", "MLFLOW_SESSION_KEY")
    found = json.loads(subprocess.check_output([*command, "--format=json"], env=dict.fromkeys(names, "given")))[
        "services"
    ]
    ports = {name: [port["host_ip"] for port in service.get("ports", ())] for name, service in found.items()}
    assert ports == {"postgres": [], "bucket": [], "s3": ["127.0.0.1"], "mlflow": ["127.0.0.1"]}
    settings = [pair for service in found.values() for pair in service["environment"].items()]
    assert {value for name, value in settings if re.search("PASSWORD|KEY", name)} == {"given"}
    assert "basic-auth" in found["mlflow"]["command"]


def test_the_slurm_script_starts_a_head_and_runs_a_sweep(tmp_path):
    """The second node is only asked for: `ray start` joins none to a head that keeps to loopback."""
    write_space(tmp_path, 'tables = table(chore(name="job"))')
    (tools := tmp_path / ".venv" / "bin").mkdir(parents=True)
    for name, script in {
        "python": f'exec {sys.executable} "$@"',
        "scontrol": "echo 127.0.0.1; echo second",
        "srun": 'echo "$@" > asked',
    }.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        settings = {"SLURM_JOB_ID": "4321", "SLURM_JOB_NODELIST": "both", "SLURM_CPUS_PER_TASK": "1", "USER": "someone"}
        settings |= {"PATH": f"{tools}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "RAY_TMPDIR": temp}
        # Like Slurm, a PID namespace ends all that the script started when it ends.
        command = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit', "sh", "bash"]
        command += [ROOT / "ops/sweep.sbatch", "space.py", "--tracking-uri", NO_MLFLOW]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True, timeout=600
        )
        logs = [path.name for path in Path(temp).rglob("*.log")]
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(notes(tmp_path, "end")) == 1
    assert re.search(r"--nodelist=second .* -m ops.node .* --address 127.0.0.1:24321", (tmp_path / "asked").read_text())
    assert logs and not any(name.startswith("dashboard") for name in logs)
