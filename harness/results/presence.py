"""The mark that a running sweep leaves in the store. Workers look for it, and cleaning keeps away from it."""

import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from harness.errors import StoreError
from harness.results.store import Store

FOLDER = "running"
BEAT_SECONDS = 60
SILENT_SECONDS = 600
"""A sweep whose mark is this old has died."""


@contextmanager
def present(store: Store) -> Iterator[str]:
    """Keep a mark fresh. Yields its path."""
    path, left = f"{FOLDER}/{uuid.uuid4().hex}", threading.Event()
    content = json.dumps({"host": socket.gethostname(), "pid": os.getpid()}).encode()

    def beat() -> None:
        while not left.wait(BEAT_SECONDS):
            with suppress(StoreError):  # Running jobs may outlast the outage.
                store.files.write(path, content)

    store.files.write(path, content)
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield path
    finally:
        left.set()
        with suppress(StoreError):
            store.files.delete(path)


def running(store: Store) -> dict[str, str]:
    """The marks of the sweeps that are using the store, each with a description."""
    found = {}
    for path, info in store.files.listing(FOLDER).items():
        with suppress(ValueError, KeyError, TypeError):
            sweep = json.loads(store.files.read(path) or b"")
            ended = sweep["host"] == socket.gethostname() and not psutil.pid_exists(sweep["pid"])
            if not ended and time.time() - info.mtime_ns / 1e9 < SILENT_SECONDS:
                found[path] = f"process {sweep['pid']} on {sweep['host']}"
    return found
