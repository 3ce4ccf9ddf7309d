"""Tells whether the autoscaler that runs is a release whose timers we know.

It may differ on disk, have been changed as it was imported, or be monkeypatched at any time.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import operator
import os
import re
import sys
from collections.abc import Mapping, Set
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import ray.autoscaler
from ray.autoscaler._private import constants

from fakecluster.rayside import versions
from fakecluster.rayside.autoscaler.seams import autoscaler_modules
from fakecluster.sim.kernel import frames

# Protobuf's classes live in `src`. Mocks and partials are Python's, but always somebody's patch.
_TRUSTED = {*sys.stdlib_module_names, "ray", "src", frames.OUR_PACKAGE} - {"unittest", "functools"}
# The command line and the clouds, which tests often mock.
_TAKES_NO_PART = re.compile(
    r"ray\.autoscaler\.(sdk|_private\.(cli_logger|command|cluster_dump|aws|gcp|_azure|fake_multi))"
)
_code_of = operator.attrgetter("__code__")
# Hashing code is slow, so this is by id. `_compiled` keeps every key alive.
_definitions_by_id: dict[int, dict[str, list[CodeType]]] = {}


def digest(folder: Path) -> str:
    """Of the Python files in a copy of `ray/autoscaler`."""
    paths = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.py"))
    sources = (path.encode() + (folder / path).read_bytes() for path in paths)
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


@functools.cache
def _difference_on_disk() -> str:
    folder = Path(ray.autoscaler.__file__).parent
    is_known = digest(folder) in versions.AUTOSCALER_DIGESTS
    return "" if is_known else f"its files in {folder} are not those of a release that we know"


class _Bindings:
    """What the names of some modules and classes are bound to at one moment."""

    def __init__(self, namespaces: list[Mapping[str, Any]], functions: list[FunctionType]) -> None:
        self.namespaces, self.functions = namespaces, functions
        self._copies = [dict(namespace) for namespace in namespaces]
        self._codes = [*map(_code_of, functions)]

    @classmethod
    def of_all(cls, parts: list[_Bindings]) -> _Bindings:
        namespaces = [namespace for part in parts for namespace in part.namespaces]
        return cls(namespaces, [function for part in parts for function in part.functions])

    def have_changed(self) -> bool:
        return self.namespaces != self._copies or self._codes != [*map(_code_of, self.functions)]


_verified: dict[object, _Bindings] = {}  # modules and classes, as they were when found unchanged


class CodeWatch:
    def __init__(self) -> None:
        self._modules: list[ModuleType] = []
        self._seen = _Bindings([], [])

    def difference(self) -> str:
        """How the autoscaler differs from a known release; empty if it does not."""
        if on_disk := _difference_on_disk():
            return on_disk
        if os.environ.get(constants.AUTOSCALER_UTILIZATION_SCORER_KEY):
            return f"{constants.AUTOSCALER_UTILIZATION_SCORER_KEY} names a scorer of your own"
        bodies = {
            module: _compiled(module.__name__, module.__file__)
            for module in autoscaler_modules()
            if module.__file__ and not _TAKES_NO_PART.match(module.__name__)
        }
        importable = set[str]().union(*map(_definitions, bodies.values()))
        for module, body in bodies.items():
            if name := _replaced(module, body, vars(module), importable):
                return f"{module.__name__}.{name} has been replaced"
        self._modules = list(bodies)
        return ""

    def remember(self) -> None:
        self._seen = _Bindings.of_all([_verified[module] for module in self._modules])

    def has_moved(self) -> bool:
        """Whether any name, even of a constant, was bound anew since `remember`. It is quick."""
        return self._seen.have_changed()


def _replaced(
    owner: object, bodies: list[CodeType], home: dict[str, Any], names: Set[str]
) -> str | None:
    """A name in a module or a class that is not as one of its `bodies` defines it.

    `names` may hold no code but Ray's, wherever that is defined.
    """
    if owner in _verified and not _verified[owner].have_changed():
        return None
    namespace = vars(owner)
    if foreign := [name for name in names & namespace.keys() if _is_foreign(namespace[name])]:
        return min(foreign)
    functions, classes = [], []
    for name, codes in _definitions(bodies).items():
        value = _unwrapped(namespace.get(name))
        if isinstance(value, FunctionType) and value.__globals__ is home:
            if value.__code__ not in codes:
                return name
            functions.append(value)
        elif isinstance(value, type) and value.__module__ == home["__name__"]:
            if member := _replaced(value, codes, home, vars(value).keys()):
                return f"{name}.{member}"
            classes.append(_verified[value])
    _verified[owner] = _Bindings.of_all([_Bindings([namespace], functions), *classes])
    return None


@functools.cache
def _compiled(module: str, path: str) -> list[CodeType]:
    code = SourceFileLoader(module, path).get_code(module)
    assert code is not None
    return [code]


def _definitions(bodies: list[CodeType]) -> dict[str, list[CodeType]]:
    """The functions and classes that they define. A name may be defined in two branches."""
    if id(bodies) not in _definitions_by_id:
        found = _definitions_by_id[id(bodies)] = {}
        for body in bodies:
            for code in filter(inspect.iscode, body.co_consts):
                found.setdefault(code.co_name, []).append(code)
    return _definitions_by_id[id(bodies)]


def _unwrapped(value: Any) -> Any:
    if isinstance(value, property):
        return value.fget
    return value.__func__ if isinstance(value, staticmethod | classmethod) else value


def _is_foreign(value: Any) -> bool:
    """By its globals, since `functools.wraps` gives a wrapper the module of what it wraps."""
    if not callable(value := _unwrapped(value)):
        return False
    home = getattr(value, "__globals__", None)
    module = getattr(value, "__module__", None) if home is None else home.get("__name__", "")
    package = module.partition(".")[0] if isinstance(module, str) else "builtins"
    return package not in _TRUSTED and not package.startswith("namedtuple_")
