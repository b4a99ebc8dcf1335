"""One file per case, found by its name. It defines `GOALS` (device type to ratio) and `run(bench)`."""

import pkgutil


def names() -> list[str]:
    """The cases, without importing them."""
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_"))
