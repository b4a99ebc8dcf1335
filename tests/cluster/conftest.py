import subprocess
import tempfile
from pathlib import Path

import pytest

import services


@pytest.fixture(scope="session", autouse=True)
def no_way_out():
    """These tests run only in a network namespace that has nothing but loopback."""
    devices = subprocess.run([services.program("ip", "/usr/sbin"), "-o", "link", "show", "up"], capture_output=True)
    routes = subprocess.run([services.program("ip", "/usr/sbin"), "route"], capture_output=True)
    if devices.stdout.count(b"\n") != 1 or b"LOOPBACK" not in devices.stdout or routes.stdout:
        pytest.skip("needs a network namespace of its own: run `make test-cluster` as root")
    # Ray notes its latest cluster in its temporary folder, whose path must be short enough for sockets.
    with (
        pytest.MonkeyPatch.context() as patch,
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temp,
    ):
        Path(temp, "ray").mkdir()
        patch.setenv("RAY_TMPDIR", temp)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", services.RAY_TOKEN)
        for proxy in ("http_proxy", "https_proxy", "all_proxy"):
            patch.delenv(proxy, raising=False)
            patch.delenv(proxy.upper(), raising=False)
        yield


@pytest.fixture(scope="session")
def servers(no_way_out, tmp_path_factory):
    """S3, and MLflow on PostgreSQL."""
    with (
        services.seaweedfs(tmp_path_factory.mktemp("s3")) as s3_ready,
        services.postgresql() as database,
        services.mlflow_server(tmp_path_factory.mktemp("mlflow"), database) as mlflow_ready,
    ):
        s3_ready()
        mlflow_ready()
        yield database


@pytest.fixture(scope="session")
def nodes(no_way_out, tmp_path_factory):
    """A head and three nodes of one CPU."""
    with services.Nodes(tmp_path_factory.mktemp("nodes")) as cluster:
        for _ in range(3):
            cluster.add(cpus=1)
        yield cluster
