"""Starting Ray so that it talks to nothing but this machine, or joining a cluster that the user names."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from harness.errors import InputError

_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Tune's own logs, experiment snapshots and Ctrl-C handling: the store and the sweep do those jobs.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": "64",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


def prepare(address: str | None) -> None:
    """Set what Ray reads when it is imported. Call it before loading a space, which may import Ray."""
    os.environ.update(_RAY_SETTINGS)
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On every platform, this makes Ray use loopback.
        # Ray runs workers at low priority, where any other program would starve one of a job's threads.
        os.environ.setdefault("RAY_worker_niceness", "0")


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A Ray of our own on loopback, or a connection to the user's."""
    prepare(address)
    import ray
    from ray._private import node, ray_constants

    try:
        if address is None:
            # The dashboard process asks cloud metadata addresses who it is, even with usage stats and its UI off.
            # The constant covers a caller who imported Ray before `prepare`.
            with (
                mock.patch.object(node.Node, "start_api_server", lambda *args, **kwargs: None),
                mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            ):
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
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Could not join the Ray cluster at {address}: {error}") from None
        yield
    finally:
        ray.shutdown()
