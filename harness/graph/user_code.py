"""Carrying a user's space file, and the modules beside it, to workers that may not share a disk."""

import hashlib
import importlib.util
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.site import cache_dir
from harness.source import imported_files, users_file

MAX_BYTES = 20 * 2**20


@dataclass(frozen=True)
class UserCode:
    """Source files by module name, as they were when the sweep started: later edits do not reach its jobs."""

    modules: tuple[tuple[str, bool, bytes], ...] = ()
    """Name, whether it is a package, and source."""

    @classmethod
    def collect(cls, loaded: set[str]) -> "UserCode":
        """Those of these modules that are the user's own, and what they import inside their functions."""
        files: dict[str, Path] = {}
        for name in sorted(loaded):
            path = users_file(name, vars(sys.modules[name]).get("__file__")) if name in sys.modules else None
            if path:
                files |= {name: path, **imported_files(sys.modules[name])}
        files = {name: path for name, path in files.items() if name.partition(".")[0] != "search_spaces"}
        if sum(path.stat().st_size for path in files.values()) > MAX_BYTES:
            raise InputError(f"The space imports over {MAX_BYTES >> 20} MB of your own code. Install it as a package.")
        return cls(tuple((name, path.name == "__init__.py", path.read_bytes()) for name, path in files.items()))

    def install(self) -> None:
        """Make the modules importable in this process."""
        if not self.modules:
            return
        root = cache_dir("code") / hashlib.sha256(repr(self.modules).encode()).hexdigest()[:20]
        if str(root) in sys.path:
            return
        for name, is_package, source in self.modules:
            path = root.joinpath(*name.split("."), *(["__init__"] if is_package else [])).with_suffix(".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{uuid.uuid4().hex}")
            partial.write_bytes(source)
            partial.replace(path)
        sys.path.insert(0, str(root))
        importlib.invalidate_caches()
