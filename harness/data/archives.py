"""Unpacking zip and uncompressed tar files: plain files only, inside one folder, within limits."""

import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

from harness.data.files import MAX_DEPTH
from harness.errors import InputError

MAX_FILES = 500_000
MAX_BYTES = 64 * 2**30
MAX_EXPANSION = 100
"""Unpacked size over packed size. Archives that unpack to less than 16 MiB are exempt."""


class _Member(NamedTuple):
    name: str
    size: int
    plain: bool
    open: Callable[[], IO[bytes] | None]


def _refused(file: Path, problem: str) -> InputError:
    return InputError(f"Refused the archive {file.name}: {problem}. Get the dataset by hand.")


def _members(archive: zipfile.ZipFile | tarfile.TarFile) -> Iterator[_Member]:
    if isinstance(archive, zipfile.ZipFile):
        for info in archive.infolist():
            if not info.is_dir():
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    # zipfile expands the other kinds in memory, past the size that they state.
                    raise _refused(Path(str(archive.filename)), f"{info.filename!r} is packed in an unusual way")
                link = stat.S_ISLNK(info.external_attr >> 16)
                yield _Member(info.filename, info.file_size, not link, partial(archive.open, info))
    else:
        for entry in archive:
            if not entry.isdir():
                yield _Member(entry.name, entry.size, entry.isfile(), partial(archive.extractfile, entry))


def _checked(file: Path, members: Iterator[_Member], folder: Path) -> list[tuple[_Member, Path]]:
    allowed = min(MAX_BYTES, max(MAX_EXPANSION * file.stat().st_size, 2**24))
    targets: list[tuple[_Member, Path]] = []
    size = 0
    for member in members:
        name = PurePosixPath(member.name.replace("\\", "/"))
        size += member.size
        if name.is_absolute() or ".." in name.parts or PureWindowsPath(member.name).drive:
            problem = f"{member.name!r} would be written outside its folder"
        elif not member.plain:
            problem = f"{member.name!r} is a link or a device"
        elif len(name.parts) > MAX_DEPTH:
            problem = f"it is nested past the limit of {MAX_DEPTH} folders"
        elif size > allowed:
            problem = f"it unpacks to more than the limit of {MAX_EXPANSION} times its size, or 64 GiB"
        elif len(targets) == MAX_FILES:
            problem = f"it holds more than the limit of {MAX_FILES:,} files"
        else:
            targets.append((member, folder / name))
            continue
        raise _refused(file, problem)
    return targets


def unpack(file: Path, folder: Path) -> None:
    """Unpack an archive. Nothing is written until all its names and sizes have passed."""
    try:
        # A tar that happens to end with a zip looks like one, so go by the name.
        with zipfile.ZipFile(file) if file.suffix.lower() == ".zip" else tarfile.open(file, "r:") as archive:
            targets = _checked(file, _members(archive), folder)
            folder.mkdir(parents=True, exist_ok=True)
            for member, target in targets:
                target.parent.mkdir(parents=True, exist_ok=True)
                source = member.open()
                assert source is not None
                with source, target.open("wb") as sink:
                    shutil.copyfileobj(source, sink)
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"The archive {file.name} is damaged: {error}. Download it again.") from None
