"""Fetching a dataset's archives, with checksums and resume."""

import hashlib
import shutil
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.errors import InputError

MAX_DOWNLOAD_BYTES = 32 * 2**30
_TRIES = 3
_TIMEOUT_SECONDS = 60


class Archive(NamedTuple):
    """A zip or tar file that holds a dataset or a part of one."""

    url: str
    md5: str | None
    """None where none is published. Then only the archive's own checksums are tested."""
    folder: str = ""
    """Where it unpacks, below the dataset's folder."""
    other_url: str | None = None
    """Tried if there is nothing at `url`."""


def is_present(folder: Path) -> bool:
    """Whether a dataset's folder holds anything but hidden files."""
    try:
        return folder.is_dir() and any(not entry.name.startswith(".") for entry in folder.iterdir())
    except OSError as error:
        raise InputError(f"Could not list the dataset's folder {folder}: {error.strerror}.") from None


def fetch(archives: Sequence[Archive], folder: Path) -> None:
    """Download and unpack a dataset unless it is there. The folder appears whole or not at all."""
    from filelock import FileLock

    from harness.data.archives import unpack

    if is_present(folder):
        return
    folder = folder.resolve()
    work = folder.with_name(f".{folder.name}.download")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            if is_present(folder):
                return
            work.mkdir(exist_ok=True)
            files = [_download(archive, work) for archive in archives]
            unpacked = work / "unpacked"
            shutil.rmtree(unpacked, ignore_errors=True)
            try:
                for archive, file in zip(archives, files, strict=True):
                    unpack(file, unpacked / archive.folder)
            except InputError:
                shutil.rmtree(work)
                raise
            for hidden in list(folder.iterdir()) if folder.is_dir() else []:
                hidden.replace(unpacked / hidden.name)
            unpacked.replace(folder)
            shutil.rmtree(work)
    except OSError as error:
        raise InputError(f"Could not write the dataset to {folder}: {error}. Free space or use --data-root.") from None


def _download(archive: Archive, work: Path) -> Path:
    from http.client import HTTPException
    from urllib.error import HTTPError

    file = work / archive.url.rpartition("/")[2]
    if file.exists():
        return file
    partial = file.with_name(f"{file.name}.part")
    url, failures = archive.url, 0
    while True:
        try:
            _continue(url, partial)
            break
        except (OSError, HTTPException) as error:
            status = error.code if isinstance(error, HTTPError) else None
            if status == 404 and archive.other_url not in (None, url):
                url = str(archive.other_url)
                continue
            failures += 1
            if failures == _TRIES or (status and status < 500):
                raise InputError(f"Could not download {url}: {error}. Run the command again to resume.") from None
    with partial.open("rb") as stream:
        found = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    if archive.md5 not in (None, found):
        partial.unlink()
        raise InputError(f"Expected the MD5 {archive.md5} of {url}, but found {found}. It was deleted; try again.")
    return partial.replace(file)


def _continue(url: str, partial: Path) -> None:
    """Add what is missing to a partial download."""
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    have = partial.stat().st_size if partial.exists() else 0
    headers = {"User-Agent": "aerobust"} | ({"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(Request(url, headers=headers), timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == 416 and have:  # Nothing is left; the checksum will tell whether that is so.
            return
        raise
    have = have if response.status == 206 else 0
    total = have + response.length if response.length is not None else None
    print(f"Downloading {url}" + (f" from {have / 1e6:,.0f} MB on" if have else ""), file=sys.stderr)
    told = time.monotonic()
    with response, partial.open("ab" if have else "wb") as stream:
        while chunk := response.read1(2**20):
            have += stream.write(chunk)
            if max(have, total or 0) > MAX_DOWNLOAD_BYTES:
                raise InputError(f"{url} is larger than the limit of 32 GiB. Download it by hand.")
            if time.monotonic() > told + 10:
                told = time.monotonic()
                print(f"  {have / 1e6:,.0f}" + (f" of {total / 1e6:,.0f}" if total else "") + " MB", file=sys.stderr)
    if total is not None and have < total:
        raise ConnectionError(f"the connection closed after {have:,} of {total:,} bytes")
