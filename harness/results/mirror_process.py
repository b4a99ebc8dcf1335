"""The process behind `Mirror`. It reads JSON lines, and at the end prints what went wrong, if anything."""

import json
import os
import queue
import sys
import threading
import time
from typing import Any, NoReturn

from harness.results.mirror_runs import Runs
from harness.results.store import Store
from harness.results.tracking import Address, Tracking

BATCH_SECONDS = 1.0
RETRY_SECONDS = 10.0


def _listen(messages: "queue.SimpleQueue[list[Any]]") -> NoReturn:
    try:
        for line in sys.stdin.buffer:
            messages.put(json.loads(line))
    finally:
        os._exit(1)  # The driver is gone.


def _serve(runs: Runs, messages: "queue.SimpleQueue[list[Any]]") -> BaseException | None:
    """Log in batches until told to stop. Every attempt works from the present state, so a failed one loses nothing."""
    due = time.monotonic() + BATCH_SECONDS
    while True:
        try:
            kind, *arguments = messages.get(timeout=max(0.0, due - time.monotonic()) if runs.pending else None)
        except queue.Empty:
            failed = runs.flush(time.monotonic() + BATCH_SECONDS)
            due = time.monotonic() + (RETRY_SECONDS if failed else 0 if runs.pending else BATCH_SECONDS)
            continue
        if kind == "close":
            return runs.close()
        if kind == "abort":
            runs.abort()
            return None
        getattr(runs, kind)(*arguments)


def main() -> NoReturn:
    verdict = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # MLflow prints links.
    messages: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(messages,), daemon=True).start()
    location, uri, artifacts = messages.get()
    address = Address(uri, artifacts)
    try:
        error = _serve(Runs(Store(location), Tracking(address)), messages)
    except Exception as crash:
        error = crash
    print(address.explain(error) if error else "", file=verdict, flush=True)
    os._exit(0)  # An orderly exit would wait for the thread that reads the input.


if __name__ == "__main__":
    main()
