"""Starting Ray so that it talks to nothing but this machine, or joining a cluster that the user names."""

import importlib
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from harness.errors import InputError
from harness.redact import redacted, without_credentials

_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # Or a stray call would start a Ray with none of the precautions below.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Tune's own logs, experiment snapshots and Ctrl-C handling: the store and the sweep do those jobs.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "64",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}
_OWN_RAY_SETTINGS = {
    # Ray runs workers at low priority, where any other program would starve one of a job's threads.
    "RAY_worker_niceness": "0",
    # Ray would start a worker per core in advance, however few jobs there are. Nothing reads metrics or events.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
}
_TUNE_ACTOR_CLASS = "ray.tune.execution.class_cache._ActorClassCache.get"
_IDLE_UNTIL_INPUT_ENDS = [sys.executable, "-I", "-S", "-c", "open(0).read()"]


def prepare(address: str | None) -> None:
    """Set what Ray reads when it is imported. Call it before loading a space, which may import Ray."""
    os.environ.update(_RAY_SETTINGS)
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On every platform, this makes Ray use loopback.
        for name, value in _OWN_RAY_SETTINGS.items():
            os.environ.setdefault(name, value)


def check_address(address: str) -> None:
    """Refuse at once what Ray would try for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port or "@" in address or "://" in address:
        raise InputError(
            f"--address must be `auto` or the head node's HOST:PORT, such as 10.0.0.5:6379. Found "
            f"{without_credentials(address)!r}. From outside the cluster, run the sweep with `ray job submit`."
        )
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}. Check --address or RAY_ADDRESS.") from None


@contextmanager
def lean_nodes(runtime_envs: bool = False) -> Iterator[None]:
    """Ray nodes started inside have only the processes that a sweep needs."""
    from ray._private import node, ray_constants, services

    raylet = importlib.import_module("ray._raylet")  # Its type stubs lack the names used here.
    python_for, start_raylet = services._build_python_executable_command_memory_profileable, node.Node.start_raylet
    # A raylet insists on two agents, and gives up unless they name their ports within 15 s. Each costs seconds.
    agents = [ray_constants.PROCESS_TYPE_DASHBOARD_AGENT]
    ports = [
        raylet.METRICS_AGENT_PORT_NAME,
        raylet.METRICS_EXPORT_PORT_NAME,
        raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    ]
    if not runtime_envs:
        agents.append(ray_constants.PROCESS_TYPE_RUNTIME_ENV_AGENT)
        ports.append(raylet.RUNTIME_ENV_AGENT_PORT_NAME)

    def agent_command(component: str, *arguments: Any, **options: Any) -> list[str]:
        return list(_IDLE_UNTIL_INPUT_ENDS) if component in agents else python_for(component, *arguments, **options)

    def raylet_without_agents(self: node.Node, *arguments: Any, **options: Any) -> None:
        for port in ports:
            raylet.persist_port(self.get_session_dir_path(), self._node_id, port, -1)
        start_raylet(self, *arguments, **options)

    with ExitStack() as patches:
        # The first, the dashboard, asks cloud metadata addresses who it is, even with usage stats and its UI off.
        for unwanted in ("start_api_server", "start_monitor", "start_log_monitor", "start_ray_client_server"):
            patches.enter_context(mock.patch.object(node.Node, unwanted, lambda *arguments, **options: None))
        for owner, name, replacement in (
            (services, "_build_python_executable_command_memory_profileable", agent_command),
            (node.Node, "start_raylet", raylet_without_agents),
        ):
            patches.enter_context(mock.patch.object(owner, name, replacement))
        yield


def kill_tree(pids: list[int]) -> None:
    """End these processes and all that they have started."""
    import psutil

    family = []
    for pid in pids:
        with suppress(psutil.Error):
            (parent := psutil.Process(pid)).suspend()  # So that it starts no more.
            family += [parent, *parent.children(recursive=True)]
    for process in family:
        with suppress(psutil.Error):
            process.kill()


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A Ray of our own on loopback, or a connection to the user's."""
    prepare(address)
    import ray
    from ray._private.node import Node

    stop_node = Node.kill_all_processes

    def stop_at_once(node: Node, *arguments: Any, **options: Any) -> None:
        # Ray holds nothing worth saving, and its own orderly stop takes seconds and leaves workers to follow later.
        kill_tree([info.process.pid for infos in node.all_processes.values() for info in infos])
        stop_node(node, check_alive=False, allow_graceful=False, wait=True)

    try:
        if address is None:
            # The constant covers a caller who imported Ray before `prepare`.
            with lean_nodes(), mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    object_store_memory=200 * 2**20,  # Results travel through the store, not through Ray.
                    log_to_driver=False,
                    logging_level=logging.WARNING,
                )
        else:
            try:
                ray.init(address=address, log_to_driver=False, logging_level=logging.WARNING)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise InputError(f"Could not join the Ray cluster at {address}: {redacted(str(error))}") from None
        # Tune gives its actors a runtime environment, only to pass on variables that ours inherit.
        plain_actors = mock.patch(_TUNE_ACTOR_CLASS, staticmethod(cache(ray.remote)))
        with plain_actors if address is None else nullcontext():
            yield
    finally:
        with mock.patch.object(Node, "kill_all_processes", stop_at_once):
            ray.shutdown()
