"""Hashing a user's own code, so that editing it reruns the jobs that use it and no others."""

import ast
import hashlib
import importlib.util
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError

OUR_PACKAGES = frozenset({"harness", "trainables", "detection"})
_INSTALLED = tuple({Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")})


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in OUR_PACKAGES


def users_file(module: str, file: str | None) -> Path | None:
    """The module's source file, unless it belongs to us, to Python or to an installed library."""
    if not file or not file.endswith(".py") or is_ours(module):
        return None
    path = Path(file).resolve()
    installed = "site-packages" in path.parts or any(path.is_relative_to(root) for root in _INSTALLED)
    return None if installed or not path.is_file() else path


@cache
def source_hash(definition: Any, describe: Callable[[Any], Any]) -> str:
    """A hash of a class or function, and of all the user's code and constants that it refers to.

    Comments, docstrings and layout do not count. `describe` gives a constant as plain data, or raises TypeError.
    """
    walk = _Walk(describe, definition.__module__.partition(".")[0])
    walk.definition(definition)
    return hashlib.sha256("\n".join(walk.pieces).encode()).hexdigest()[:16]


def imported_files(module: ModuleType) -> dict[str, Path]:
    """The user's modules that this one imports, directly or not, at its top or inside its functions."""
    walk = _Walk(repr, package="")
    for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
        walk.imports(node, module.__package__)
    return walk.files


def _without_docstrings(tree: ast.AST) -> str:
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        if isinstance(body, list):
            kept = [line for line in body if not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))]
            body[:] = kept or [ast.Pass()]
    return ast.unparse(tree)


class _Walk:
    def __init__(self, describe: Callable[[Any], Any], package: str) -> None:
        self.describe, self.package = describe, package
        self.pieces: list[str] = []
        self.files: dict[str, Path] = {}
        self.seen: set[object] = set()

    def first_visit(self, key: object) -> bool:
        new = key not in self.seen
        self.seen.add(key)
        return new

    def follows(self, module: str, file: str | None) -> bool:
        same_package = module.partition(".")[0] == self.package and not is_ours(module)
        return same_package or users_file(module, file) is not None

    def definition(self, definition: Any) -> None:
        if not self.first_visit(definition):
            return
        members = [*vars(definition).values()] if inspect.isclass(definition) else [definition]
        wrapped = (
            getattr(one, "fget", None) or getattr(one, "__func__", None) or getattr(one, "func", one) for one in members
        )
        functions = [
            member for member in wrapped if inspect.isfunction(member) and member.__module__ == definition.__module__
        ]
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(definition)))
        except (OSError, TypeError, SyntaxError):  # Typed at a prompt, or a lambda in the middle of a statement.
            self.pieces += [definition.__qualname__, *(_compiled(function.__code__) for function in functions)]
        else:
            self.code(tree, sys.modules.get(definition.__module__))
        for function in functions:  # Values that the text does not show: a factory's arguments, and defaults.
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
                self.value(name, cell.cell_contents, None)
            self.value("defaults", function.__defaults__, sys.modules.get(function.__module__))
        for base in getattr(definition, "__bases__", ()):
            self.value("base", base, None)

    def code(self, tree: ast.AST, module: ModuleType | None) -> None:
        self.pieces.append(_without_docstrings(tree))
        package = getattr(module, "__package__", None)
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and module and node.id in vars(module):
                if self.first_visit((module.__name__, node.id)):
                    self.value(node.id, vars(module)[node.id], module)
            else:
                self.imports(node, package)

    def imports(self, node: ast.AST, package: str | None) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                self.module(alias.name)
        elif isinstance(node, ast.ImportFrom):
            name = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for imported in (name, *(f"{name}.{alias.name}" for alias in node.names)):
                self.module(imported)

    def module(self, name: str) -> None:
        """A module of the user's that is used by name counts whole, with those that it imports."""
        top = name.partition(".")[0]
        if is_ours(name) or not self.first_visit(name):
            return
        try:
            root = importlib.util.find_spec(top)
            namespace = root is not None and root.origin is None
            spec = importlib.util.find_spec(name) if root and (namespace or self.follows(top, root.origin)) else None
        except (ImportError, ValueError):  # `from module import function` names no module.
            return
        if spec and spec.origin and spec.origin.endswith(".py") and self.follows(name, spec.origin):
            self.files[name] = Path(spec.origin)
            tree = ast.parse(self.files[name].read_bytes())
            self.pieces.append(_without_docstrings(tree))
            for node in ast.walk(tree):
                self.imports(node, spec.parent)

    def value(self, name: str, value: Any, module: ModuleType | None) -> None:
        if inspect.ismodule(value):
            self.module(value.__name__)
            for loaded in sorted(sys.modules) if self.follows(value.__name__, vars(value).get("__file__")) else ():
                if loaded.startswith(f"{value.__name__}.") and loaded.rpartition(".")[2] in vars(value):
                    self.module(loaded)
        elif inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)):
            value = value if inspect.isclass(value) else inspect.unwrap(value)
            if self.follows(value.__module__, getattr(sys.modules.get(value.__module__), "__file__", None)):
                self.definition(value)
            else:
                self.pieces.append(f"{name} = {value.__name__}")
        else:
            try:
                self.pieces.append(f"{name} = {self.describe(value)!r}")
            except TypeError as error:
                if module is None:
                    raise InputError(
                        f"Your code keeps `{name}`, which cannot enter a job's id: {error} Use a field."
                    ) from None
                self.statements(name, module)

    def statements(self, name: str, module: ModuleType | None) -> None:
        """An object such as a tensor is known by the top-level statements that make or change it."""
        file = getattr(module, "__file__", None)
        if module is None or not file or not self.follows(module.__name__, file):
            return
        for statement in ast.parse(Path(file).read_bytes()).body:
            if isinstance(statement, ast.ImportFrom):
                if any((alias.asname or alias.name) == name for alias in statement.names):
                    self.imports(statement, module.__package__)
            elif not isinstance(statement, ast.FunctionDef | ast.ClassDef) and any(
                isinstance(node, ast.Name) and node.id == name for node in ast.walk(statement)
            ):
                self.code(statement, module)


def _compiled(code: Any) -> str:
    constants = [_compiled(value) if inspect.iscode(value) else repr(value) for value in code.co_consts]
    return f"{code.co_code.hex()} {code.co_names} {constants}"
