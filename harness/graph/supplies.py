"""Getting datasets and pretrained weights to workers, which may have neither.

Workers read what the driver decoded, never the raw files, so a job sees exactly the images that its id names.
On a cluster the copies travel through the store, and each node fetches one when a job first needs it.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness import weights
from harness.config import Config
from harness.data import Data
from harness.errors import InputError, StoreError
from harness.graph.graph import Node
from harness.graph.job import Job, parts
from harness.results.files import checked
from harness.results.store import Store
from harness.site import Site, cache_dir

PIECE_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Supply:
    key: str
    """Names the content."""
    origin: Path
    """The driver's folder of a decoded dataset, or its weights file."""
    is_file: bool


@dataclass(frozen=True)
class Supplies:
    """Each `Data`, and each name of weights, that a sweep's jobs may ask for."""

    items: dict[object, Supply]
    store: Store | None
    """Where they are fetched from. None if the workers are on the driver's machine."""

    @classmethod
    def collect(cls, todo: list[Node], site: Site, store: Store | None) -> "Supplies":
        items: dict[object, Supply] = {}
        # An evaluation reads the data that its model was trained on, even if that training is stored.
        for data in dict.fromkeys(part for job in _lineage(todo) for part in parts(job) if isinstance(part, Data)):
            if not data.generated:
                folder = data.load(site).folder
                items[data] = Supply(folder.name, folder, False)
        configs = (config for job in _lineage(todo if store else []) for config in (job, *parts(job)))
        for name in set(filter(None, map(_weights_of, configs))):
            with suppress(InputError):  # Those that a job needs have been checked.
                file = weights.locate(name, site)
                items[name] = Supply(weights.fingerprint(str(file))[:32], file, True)
        return cls(items, store)

    def send(self, say: Callable[[str], object]) -> None:
        """Copy to the store whatever it lacks."""
        for wanted, supply in self.items.items():
            if self.store and _index(self.store, supply) is None:
                say(f"Copying {getattr(wanted, 'name', wanted)} to the store, for the cluster's nodes.")
                index: dict[str, list[str]] = {}
                for file in [supply.origin] if supply.is_file else sorted(supply.origin.iterdir()):
                    pieces = index[file.name] = []
                    for piece in _pieces(file):
                        pieces.append(hashlib.sha256(piece).hexdigest())
                        self.store.files.write(f"inputs/{supply.key}/{pieces[-1]}", piece)
                self.store.files.write(f"inputs/{supply.key}/index.json", json.dumps(index).encode())

    def copy_of(self, wanted: object) -> Path | None:
        """Where this node has it, fetched first if need be."""
        from filelock import FileLock

        if (supply := self.items.get(wanted)) is None:
            return None
        if self.store is None:
            return supply.origin
        if not supply.is_file and (decoded := cache_dir("decoded") / supply.key) == supply.origin and decoded.exists():
            return decoded
        folder = cache_dir("inputs") / supply.key
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                _fetch(self.store, supply, folder)
        return next(folder.iterdir()) if supply.is_file else folder


def _lineage(nodes: list[Node]) -> Iterable[Job]:
    """The jobs of these nodes and of their ancestors."""
    found, stack = dict.fromkeys(nodes), list(nodes)
    while stack:
        unseen = [parent for parent in stack.pop().parents if parent not in found]
        found |= dict.fromkeys(unseen)
        stack += unseen
    return dict.fromkeys(node.job for node in found)


def _weights_of(config: Config) -> str | None:
    """The name by which a job will ask for this config's weights."""
    name = config.source() if isinstance(config, weights.Pretrained) else getattr(config, "weights", None)
    return name if isinstance(name, str) else None


def _pieces(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        yield from iter(lambda: stream.read(PIECE_BYTES), b"")


def _index(store: Store, supply: Supply) -> dict[str, list[str]] | None:
    """The checksums of each file's pieces."""
    with suppress(ValueError, TypeError, AttributeError):
        return {Path(name).name: pieces for name, pieces in json.loads(_read(store, supply, "index.json")).items()}
    return None


def _read(store: Store, supply: Supply, name: str) -> bytes:
    return store.files.read(f"inputs/{supply.key}/{name}") or b""


def _fetch(store: Store, supply: Supply, folder: Path) -> None:
    def damaged() -> StoreError:
        store.files.delete(f"inputs/{supply.key}/index.json")
        return StoreError(f"inputs/{supply.key} in the store is missing or damaged. The same command copies it anew.")

    if (index := _index(store, supply)) is None:
        raise damaged()
    partial = folder.with_suffix(".partial")
    partial.mkdir(exist_ok=True)
    try:
        for name, pieces in index.items():
            with (partial / name).open("wb") as file:
                for sha256 in pieces:
                    if (piece := checked(_read(store, supply, sha256), sha256)) is None:
                        raise damaged()
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
