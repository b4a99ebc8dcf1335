"""`ray job submit` to a head that `ray start` made."""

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

RAY = [sys.executable, "-m", "ray.scripts.scripts"]


def test_a_submitted_sweep_runs_with_the_token_and_not_without(tmp_path):
    home, project = tmp_path / "home", tmp_path / "project"
    home.mkdir(), project.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("cluster_name: test\n")  # Or Ray asks metadata addresses.
    write_space(project, f'tables = table(Chore(name="sent", folder="{tmp_path}"))')
    settings = {**os.environ, "HOME": str(home), "PYTHONPATH": str(ROOT), "MLFLOW_TRACKING_URI": NO_MLFLOW}
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp:
        start = [*RAY, "start", "--head", "--block", "--num-cpus=1", f"--temp-dir={temp}", "--disable-usage-stats"]
        start += ["--object-store-memory=100000000", "--no-monitor", "--include-log-monitor=false"]
        start += ["--dashboard-agent-grpc-port=23001", "--runtime-env-agent-port=23002", "--metrics-export-port=23003"]
        with services.server(start, tmp_path / "log", env=settings) as wait_for:
            wait_for(lambda: "--block" in (tmp_path / "log").read_text())
            submit = [*RAY, "job", "submit", "--address=http://127.0.0.1:8265", f"--working-dir={project}", "--"]
            submit += [sys.executable, "-m", "harness.sweep", "space.py", "--json", f"--storage={tmp_path}/runs"]
            refused, sent = (
                subprocess.run(submit, env=settings | token, capture_output=True, text=True, timeout=600)
                for token in ({"RAY_AUTH_TOKEN": "another-token"}, {})
            )
        logs = b"".join(path.read_bytes() for path in Path(temp).rglob("*") if path.is_file())
    assert refused.returncode != 0 and "uthentication" in refused.stdout + refused.stderr
    assert sent.returncode == 0 and "Joining Ray" in sent.stdout, sent.stdout + sent.stderr
    assert json.loads(re.search(r'\{"jobs".*', sent.stdout)[0])["ran"] == len(notes(tmp_path, "end")) == 1
    assert b"Joining Ray" in logs and services.RAY_TOKEN.encode() not in logs
