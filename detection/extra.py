"""The optional packages that detection needs, and running them without a compiler."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from harness.errors import InputError

_COMPILED = "mmcv._ext"
_PACKAGES = ("mmdet", "mmcv", "mmengine", "cv2", "sklearn")


class _NoOperators(ModuleType):
    """mmdet imports all of mmcv's compiled operators, but SSD calls only NMS."""

    @staticmethod
    def nms(boxes: Any, scores: Any, iou_threshold: float, offset: int) -> Any:
        from torchvision.ops import nms

        return nms(boxes + boxes.new_tensor([0, 0, offset, offset]), scores, iou_threshold)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*_: object, **__: object) -> None:
            raise InputError(f"This model needs mmcv's compiled operator {name}. Install mmcv instead of mmcv-lite.")

        return missing


def stand_in_for_compiled_mmcv() -> None:
    """Let mmdet import with mmcv-lite. A compiled mmcv is left alone, and nothing is imported."""
    mmcv = find_spec("mmcv")
    if mmcv and _COMPILED not in sys.modules and not PathFinder.find_spec(_COMPILED, mmcv.submodule_search_locations):
        sys.modules[_COMPILED] = _NoOperators(_COMPILED)
        sys.modules[_COMPILED].__spec__ = ModuleSpec(_COMPILED, None)


def mmengine_config() -> Any:
    """mmengine's Config class, able to follow `_base_ = "mmdet::..."` now that setuptools has no pkg_resources."""
    module: Any = import_module("mmengine.config.config")
    if not find_spec("pkg_resources"):
        module.is_installed = find_spec
        module.get_installed_path = lambda package: import_module(package).__path__[0]
    return module.Config


def require() -> None:
    """Raise InputError, saying what to install, if detection cannot run here."""
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise InputError(
            f"Detection needs packages that are not installed: {', '.join(missing)}. "
            "Run `pip install '.[detection]'` or `make install` in a checkout of aerobust."
        )
    try:
        import_module("cv2")
    except ImportError as error:
        raise InputError(
            f"Detection needs OpenCV, which does not load here: {error}. On Debian or Ubuntu run "
            "`apt-get install libgl1 libglib2.0-0`. Without root, run "
            "`pip uninstall -y opencv-python && pip install opencv-python-headless`."
        ) from None
