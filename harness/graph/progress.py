"""Telling the user how a sweep is going, on a terminal or in a log file."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from harness.errors import StoreError
from harness.graph.estimate import Pace, duration
from harness.graph.frontier import Frontier
from harness.graph.graph import Node

TERMINAL_SECONDS = 0.5
FILE_SECONDS = 15.0


class Progress:
    """One status line: rewritten in place on a terminal, and repeated now and then in a file."""

    def __init__(self, stream: TextIO, frontier: Frontier, pace: Pace, slots: int) -> None:
        self.stream, self.frontier, self.pace, self.slots = stream, frontier, pace, slots
        self.running: dict[Node, float] = {}
        self._reported: dict[Node, tuple[float, float]] = {}
        self._cost_left = sum(node.cost for node in frontier.nodes.values())
        self._terminal = stream.isatty()
        self._began = time.monotonic()
        self._shown = -FILE_SECONDS

    def started(self, node: Node) -> None:
        self.running[node] = time.monotonic()

    def advanced(self, node: Node, done: float) -> None:
        """A running job has done this share of its work, which tells the pace long before any job ends."""
        now = time.monotonic()
        since, before = self._reported.get(node, (self.running.get(node, now), 0.0))
        self._reported[node] = now, done
        if done > before and now - since > 1:  # A resumed job repeats its earlier reports all at once.
            self.pace.learn(node.cost, now - since, done - before)

    def ended(self, node: Node, seconds: float | None = None) -> None:
        since, done = self._reported.pop(node, (None, 0.0))
        self.running.pop(node, None)
        if seconds is not None:
            self.pace.learn(node.cost, seconds if since is None else time.monotonic() - since, 1 - done)
            self._cost_left -= node.cost

    def say(self, message: str) -> None:
        print(f"\r\033[K{message}" if self._terminal else message, file=self.stream, flush=True)

    def show(self, final: bool = False) -> None:
        now = time.monotonic()
        if not final and now - self._shown < (TERMINAL_SECONDS if self._terminal else FILE_SECONDS):
            return
        self._shown, frontier = now, self.frontier
        counts = [f"{len(frontier.done)}/{len(frontier.nodes)} jobs done"]
        if frontier.unsettled:
            counts += [f"{len(self.running)} running", f"{frontier.unsettled - len(self.running)} waiting"]
        if frontier.failed:
            counts += [f"{len(frontier.failed)} failed", f"{len(frontier.blocked)} blocked"]
        if frontier.unsettled and not final:
            counts.append(f"about {duration(self._seconds_left(now))} left")
        names = "; ".join(node.info.name for node in list(self.running)[:2])
        line = f"[{duration(now - self._began)}] {', '.join(counts)}{f': {names}' if names else ''}"
        if self._terminal and not final:
            print(f"\r\033[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=self.stream, flush=True)
        else:
            self.say(line)

    def _seconds_left(self, now: float) -> float:
        pace, frontier = self.pace, self.frontier
        spent = {node: min(now - since, 0.9 * pace.seconds(node.cost)) for node, since in self.running.items()}
        dropped = sum(node.cost for node in (*frontier.failed, *frontier.blocked))
        work = pace.seconds(self._cost_left - dropped, frontier.unsettled) - sum(spent.values())
        chains = [pace.seconds(frontier.chains[node]) - seconds for node, seconds in spent.items()]
        return max(work / max(self.slots, len(self.running)), pace.seconds(frontier.longest_chain()), *chains)


@contextmanager
def chatter_to(log: Path) -> Iterator[TextIO]:
    """Send all that this process and its children print to a log. Yields the real standard error."""
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        file = log.open("ab")
    except OSError as error:
        raise StoreError(f"Could not write the log: {error}. Free some space or restore access.") from None
    sys.stdout.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with file, os.fdopen(os.dup(2), "w", errors="replace") as terminal:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
        try:
            yield terminal
        finally:
            for stream in (sys.stdout, sys.stderr):
                with suppress(OSError):  # The log's disk may be full.
                    stream.flush()
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)
