"""What a worker is told once, and the checks that it makes before its first job."""

import hashlib
import importlib.util
import socket
from dataclasses import dataclass
from pathlib import Path

from harness.graph.execute import versions
from harness.graph.user_code import UserCode
from harness.results.store import Store
from harness.source import OUR_PACKAGES


class UnfitError(Exception):
    """A node cannot give the results that the driver would."""


@dataclass(frozen=True, repr=False)
class Briefing:
    store: Store
    mark: str
    """A file that the driver has written in the store."""
    code: UserCode
    site: bytes
    """It stays pickled until the user's modules can be imported."""
    software: dict[str, str]
    """The driver's. Empty if the workers are on its machine."""

    def check(self) -> None:
        """Raise UnfitError unless this process has the driver's software and sees its store."""
        node, here = f"The node {socket.gethostname()}", software() if self.software else {}
        differences = [
            f"{name} {here[name]} where the driver has {version}"
            for name, version in self.software.items()
            if here.get(name, version) != version
        ]
        if differences:
            raise UnfitError(
                f"{node} has {', '.join(differences)}. Install the same on every node, or pass this folder to "
                "`ray job submit --working-dir`."
            )
        if self.store.files.read(self.mark) is None:
            raise UnfitError(
                f"{node} does not see the store {self.store.shown}. Give --storage a folder that every node "
                "mounts at the same path, or a URI such as s3://bucket/runs."
            )


def software() -> dict[str, str]:
    """The versions that can change a result. Builds may differ: a head node often has PyTorch without CUDA."""
    code = hashlib.sha256()
    for package in sorted(OUR_PACKAGES):
        spec = importlib.util.find_spec(package)
        for file in sorted(Path(spec.origin).parent.rglob("*.py")) if spec and spec.origin else ():
            code.update(file.read_bytes())
    libraries = {name: version.partition("+")[0] for name, version in versions().items() if name != "python"}
    return {**libraries, "aerobust source": code.hexdigest()[:8]}
