"""Whole-file reads and writes under one root, on a local disk or an object store."""

import hashlib
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from harness.errors import InputError, StoreError
from harness.redact import redacted, without_credentials
from harness.site import cache_dir

T = TypeVar("T")

CACHED_FROM_BYTES = 2**18
"""Files of a remote store are kept on this node from this size up. Smaller ones cost one round trip anyway."""
CACHE_BYTES = 10 * 2**30


class Files:
    """Paths are relative to the root. A reader sees a file whole or not at all."""

    def __init__(self, location: str) -> None:
        self.location = location
        try:
            found = fs.FileSystem.from_uri(location) if "://" in location else (fs.LocalFileSystem(), location)
        except (pa.ArrowException, OSError) as error:
            reason = redacted(str(error), location)
            raise InputError(f"--storage must be a folder or a URI such as s3://bucket/runs: {reason}") from None
        self.system, self.root = found[0], found[1].rstrip("/")
        self.local = Path(self.root) if isinstance(self.system, fs.LocalFileSystem) else None
        """The root, if it is a folder on this machine."""

    @contextmanager
    def _reporting(self, action: str, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Could not {action} {path} in the store {without_credentials(self.location)}: "
                f"{redacted(str(error), self.location).rstrip('.')}. "
                "Finished jobs are safe. Free some space or restore access, then run the same command again."
            ) from None

    def read(self, path: str) -> bytes | None:
        """The file's content, or None if there is no such file."""
        with self._reporting("read", path):
            try:
                with self.system.open_input_stream(f"{self.root}/{path}", compression=None) as stream:
                    return bytes(stream.read())
            except (FileNotFoundError, NotADirectoryError):
                return None

    def read_checked(self, path: str, sha256: str) -> bytes | None:
        """The file's content, or None unless it has this checksum. A node fetches a large remote file once."""
        if not self.local and (content := _from_cache(sha256)) is not None:
            return content
        content = checked(self.read(path), sha256)
        if not self.local and content is not None and len(content) >= CACHED_FROM_BYTES:
            _to_cache(sha256, content)
        return content

    def matches(self, path: str, sha256: str) -> bool:
        """Whether the store's own copy has this checksum."""
        return checked(self.read(path), sha256) is not None

    def write(self, path: str, content: bytes, keep_existing: bool = False) -> bool:
        """Write a file. With `keep_existing`, return False instead if there is one."""
        with self._reporting("write", path):
            if self.local:
                return _write_local(self.local / path, content, keep_existing)
            if keep_existing and self.system.get_file_info(f"{self.root}/{path}").is_file:
                return False
            with self.system.open_output_stream(f"{self.root}/{path}", compression=None) as stream:
                stream.write(content)
            return True

    def delete(self, path: str) -> None:
        """Remove a file or a folder, if it is there."""
        with self._reporting("delete", path):
            found = self.system.get_file_info(f"{self.root}/{path}")
            try:
                if found.is_file:
                    self.system.delete_file(found.path)
                elif found.type == fs.FileType.Directory:
                    self.system.delete_dir(found.path)
            except FileNotFoundError:
                pass  # Another sweep was quicker.

    def _entries(self, folder: str, recursive: bool) -> dict[str, fs.FileInfo]:
        with self._reporting("list", folder):
            selector = fs.FileSelector(f"{self.root}/{folder}", allow_not_found=True, recursive=recursive)
            return {info.path[len(self.root) + 1 :]: info for info in self.system.get_file_info(selector)}

    def listing(self, folder: str) -> dict[str, fs.FileInfo]:
        """Every file below a folder."""
        return {path: info for path, info in self._entries(folder, True).items() if info.is_file}

    def folders(self, folder: str) -> list[str]:
        return [path for path, info in self._entries(folder, False).items() if info.type == fs.FileType.Directory]

    def map(self, function: Callable[..., T], items: Sequence[object]) -> list[T]:
        """Apply a function that reads the store to many items, overlapping the waits of a remote one."""
        if self.local:
            return [function(item) for item in items]
        with ThreadPoolExecutor(16) as pool:
            return list(pool.map(function, items))


def checked(content: bytes | None, sha256: str) -> bytes | None:
    return content if content is not None and hashlib.sha256(content).hexdigest() == sha256 else None


def _from_cache(sha256: str) -> bytes | None:
    try:
        path = cache_dir("stored") / sha256
        os.utime(path)
        return checked(path.read_bytes(), sha256)
    except OSError:
        return None


def _to_cache(sha256: str, content: bytes) -> None:
    """Keep a file, and drop those used longest ago once the cache is full."""
    with suppress(OSError):  # A full disk, or another worker tidying, only means fetching it again.
        folder, total = cache_dir("stored"), 0
        _write_local(folder / sha256, content, keep_existing=False)
        found = {path: path.stat() for path in folder.iterdir()}
        for path in sorted(found, key=lambda path: -found[path].st_mtime_ns):
            total += found[path].st_size
            if total > CACHE_BYTES:
                path.unlink()


def _write_local(path: Path, content: bytes, keep_existing: bool) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # Or a power cut could leave the name with no content behind it.
        if not keep_existing:
            partial.replace(path)
            return True
        try:
            os.link(partial, path)  # Unlike a rename, this fails if the name is taken.
        except OSError:  # Taken, or a file system without links, such as a mounted bucket.
            if path.exists():
                return False
            partial.replace(path)
        return True
    finally:
        partial.unlink(missing_ok=True)
