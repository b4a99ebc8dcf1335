"""PostgreSQL, MLflow, SeaweedFS and Ray nodes for the cluster tests, on loopback."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from chores import until
from commands import ROOT
from harness.graph.cluster import kill_tree, lean_nodes
from harness.results.tracking import OFFLINE

S3_KEY, S3_SECRET = "tester", "s3-secret-8f2c61d0"
S3_SETTINGS = {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
DATABASE_PASSWORD, MLFLOW_PASSWORD, RAY_TOKEN = "pg-secret-5b7e90aa", "mlflow-secret-31d4c7", "ray-secret-77e0b1f4"
SECRETS = S3_SECRET, DATABASE_PASSWORD, MLFLOW_PASSWORD, RAY_TOKEN
S3_PORT, DATABASE_PORT, MLFLOW_PORT = 8333, 5432, 5000
"""The network namespace is ours, so every port is free."""


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or pytest.skip(f"needs {name}; .ci/run shows how to install it")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(command, log, **options):
    """Start a program. Yields a function that waits for a condition for as long as the program lives."""
    with Path(log).open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)

    def wait_for(condition):
        until(lambda: process.poll() is not None or condition(), command[0])
        assert process.poll() is None, Path(log).read_text()[-3000:]

    try:
        yield wait_for
    finally:
        if process.poll() is None:
            kill_tree([process.pid])
        process.wait()


def s3_client():
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": S3_KEY, "aws_secret_access_key": S3_SECRET, "region_name": "us-east-1"}
    once = Config(retries={"total_max_attempts": 1})
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{S3_PORT}", config=once, **keys)


def s3_uri(path, port=S3_PORT):
    return f"s3://{S3_KEY}:{S3_SECRET}@bucket/{path}?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}"


@contextmanager
def seaweedfs(folder):
    """It gets its keys as in ops/compose.yaml."""
    command = [
        *(program("weed", ROOT / ".venv/tools/bin"), "server", f"-dir={folder}", "-ip=127.0.0.1"),
        *("-master.telemetry=false", "-master.electionTimeout=1s", "-master.volumeSizeLimitMB=64", "-volume.max=40"),
        *("-s3", f"-s3.port={S3_PORT}", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
    ]
    with server(command, folder / "log", cwd=folder, env=os.environ | S3_SETTINGS) as wait_for:

        def ready():
            from botocore.exceptions import BotoCoreError, ClientError

            client = s3_client()
            with suppress(BotoCoreError, ClientError):
                client.create_bucket(Bucket="bucket")
            with suppress(BotoCoreError, ClientError):
                return client.put_object(Bucket="bucket", Key="ready", Body=b"x" * 2000)
            return None

        yield lambda: wait_for(lambda: listening(S3_PORT) and ready())


@contextmanager
def postgresql():
    """Yields its URI."""
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    initdb, postgres, ready = (program(name, *debians) for name in ("initdb", "postgres", "pg_isready"))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # The server refuses to be root, and pytest's are private.
        shutil.chown(folder, "nobody")
        Path(folder, "password").write_text(DATABASE_PASSWORD)
        options = {"user": "nobody", "cwd": folder}
        setup = [initdb, "data", "-U", "mlflow", "--pwfile=password", "-A", "scram-sha-256", "--no-sync", "--no-locale"]
        subprocess.run([*setup, "-E", "UTF8"], check=True, capture_output=True, **options)
        command = [postgres, "-D", "data", "-F", "-h", "127.0.0.1", "-p", DATABASE_PORT, "-k", ""]
        with server(command, Path(folder, "log"), **options) as wait_for:
            wait_for(lambda: subprocess.run([ready, "-q", "-h", "127.0.0.1", "-p", str(DATABASE_PORT)]).returncode == 0)
            yield f"postgresql+psycopg2://mlflow:{DATABASE_PASSWORD}@127.0.0.1:{DATABASE_PORT}/postgres"


@contextmanager
def mlflow_server(folder, database):
    settings = {
        **OFFLINE,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_S3_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
        **S3_SETTINGS,
    }
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", database, "--workers", 1]
    command += ["--artifacts-destination", "s3://bucket/mlflow", "--host", "127.0.0.1", "--port", MLFLOW_PORT]
    with server(command, folder / "log", cwd=folder, env=os.environ | settings) as wait_for:
        yield lambda: wait_for(lambda: listening(MLFLOW_PORT))


class Link:
    """A way to a server that a test can cut. While it is cut, connections break and new ones are dropped."""

    def __init__(self, port):
        self.up, self._open, link = True, set(), self

        class Relay(socketserver.BaseRequestHandler):
            def handle(self):
                if link.up:
                    with socket.create_connection(("127.0.0.1", port)) as far:
                        link._open |= {self.request, far}
                        threading.Thread(target=link._pump, args=(far, self.request), daemon=True).start()
                        link._pump(self.request, far)
                else:
                    link.dropped += 1

        self.dropped = 0
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]

    @staticmethod
    def _pump(source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.up = False
        while self._open:
            with suppress(OSError):
                self._open.pop().shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.cut()
        self._server.shutdown()
        self._server.server_close()


class Nodes:
    """A Ray cluster with token authentication. Each node has a cache of its own, and the head runs no jobs."""

    def __init__(self, folder, ports=21000):
        from ray.cluster_utils import Cluster

        self.folder, self.cluster, self.caches = folder, Cluster(shutdown_at_exit=False), []
        self.ports = ports
        self.temp = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)  # Short, for its sockets.
        # A dead node is noticed after 10 checks that fail. A busy one has a minute to answer each.
        health = {
            "health_check_period_ms": 300,
            "health_check_timeout_ms": 60_000,
            "health_check_failure_threshold": 10,
        }
        try:
            self.add(cpus=0, temp_dir=self.temp.name, include_dashboard=False, _system_config=health)
        except BaseException:
            self.__exit__()
            raise
        self.address = self.cluster.address

    def add(self, cpus, gpus=0, **options):
        self.caches.append(self.folder / f"node{len(self.caches)}")
        settings = {"AEROBUST_CACHE": str(self.caches[-1]), "AEROBUST_CHECKPOINT_SECONDS": "0", "PYTHONPATH": str(ROOT)}
        settings |= {"HF_HOME": str(self.caches[-1] / "hub")}
        with lean_nodes(runtime_envs=True):
            port = self.ports + len(self.caches)  # Given one, a raylet does not wait for its agent to name it.
            return self.cluster.add_node(
                num_cpus=cpus, num_gpus=gpus, env_vars=settings, runtime_env_agent_port=port, **options
            )

    def demand(self):
        """What the autoscaler is told is waiting: how many of each shape."""
        from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

        reply = GetClusterStatusReply.FromString(self.cluster.head_node.get_gcs_client().get_cluster_status())
        waiting = reply.cluster_resource_state.pending_resource_requests
        return [(dict(each.request.resources_bundle), each.count) for each in waiting]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for node in self.cluster.list_all_nodes():
            kill_tree([info.process.pid for infos in node.all_processes.values() for info in infos])
            node.kill_all_processes(check_alive=False, wait=True)
        self.temp.cleanup()
