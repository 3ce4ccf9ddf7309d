"""Tells whether the autoscaler that runs is a release whose timers we know.

It may differ on disk, have been changed as it was imported, or be monkeypatched at any time.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import operator
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Set
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import ray.autoscaler
from ray.autoscaler._private import constants

from fakecluster.rayside import versions
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.copies import modules_in

# Protobuf's classes live in `src`. Mocks and partials are Python's, but always somebody's patch.
_TRUSTED = {*sys.stdlib_module_names, "ray", "src", frames.OUR_PACKAGE} - {"unittest", "functools"}
# The clouds' providers are in other folders, and never run here.
_FOLDERS = (".", "_private", "_private/kuberay", "_private/readonly", "v2/**")
_NEVER_TICKS = r"launch_and|v2/tests|_private/(cli_|command|cluster_dump|kuberay/run_)"
_TAKES_NO_PART = {
    "v1": rf"{_NEVER_TICKS}|v2/(autoscaler|event_|instance_|monitor|metrics|scheduler)",
    "v2": rf"{_NEVER_TICKS}|_private/(autoscaler|load_metrics|node_launcher|node_tracker)\.py",
}
_INSTALLED = Path(ray.autoscaler.__file__).parent
_code_of = operator.attrgetter("__code__")
# Hashing code is slow, so this is by id. `_compiled` keeps every key alive.
_definitions_by_id: dict[int, dict[str, list[CodeType]]] = {}


@functools.cache
def _files(folder: Path, version: str) -> list[Path]:
    """The files in a copy of `ray/autoscaler` whose code takes part in the ticks of v1 or v2."""
    paths = (path for each in _FOLDERS for path in folder.glob(f"{each}/*.py"))
    names = sorted(path.relative_to(folder).as_posix() for path in paths)
    return [folder / name for name in names if not re.match(_TAKES_NO_PART[version], name)]


def _without_prose(node: object) -> object:
    """A syntax tree as lists, without docstrings and the empty parts that differ by Python."""
    match node:
        case ast.Expr(ast.Constant()):
            return []
        case ast.JoinedStr([*parts, ast.Constant("")]):  # early Python 3.12 adds it
            return _without_prose(ast.JoinedStr(parts))
        case ast.AST():
            fields = ((name, _without_prose(value)) for name, value in ast.iter_fields(node))
            return [type(node).__name__, *(each for each in fields if each[1] not in (None, []))]
        case list():
            return [each for each in map(_without_prose, node) if each != []]
    return node


def digests(folder: Path, version: str) -> Iterator[str]:
    """Yield a digest of the files' bytes, which is quick, and then one of their code alone."""
    sources = [path.read_bytes() for path in _files(folder, version)]
    yield hashlib.sha256(b"".join(sources)).hexdigest()[:12]
    trees = [_without_prose(ast.parse(source)) for source in sources]
    yield hashlib.sha256(ascii(trees).encode()).hexdigest()[:12]


@functools.cache
def _is_known_on_disk(version: str) -> bool:
    known = " ".join(versions.AUTOSCALER_DIGESTS.values())
    return any(digest in known for digest in digests(_INSTALLED, version))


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
    """Watches the code of v1 or v2. Unless `is_quiet`, it warns when it finds a change."""

    def __init__(self, version: str, is_quiet: bool) -> None:
        self._version, self._is_quiet = version, is_quiet
        self._modules: list[ModuleType] = []
        self._seen = _Bindings([], [])

    def is_as_released(self) -> bool:
        if not _is_known_on_disk(self._version):
            warn: Callable[[str], object] = versions.warn_once
            change = f"its files in {_INSTALLED} are not those of a release that we know"
        else:
            warn, change = warnings.warn, self._change_in_memory()
        if change and not self._is_quiet:
            warn(
                f"Ray's autoscaler has been changed: {change}. "
                "fakecluster runs every tick of it, as with exact=True."
            )
        return not change

    def _change_in_memory(self) -> str:
        """What has been patched or configured away; empty if nothing has."""
        if os.environ.get(constants.AUTOSCALER_UTILIZATION_SCORER_KEY):
            return f"{constants.AUTOSCALER_UTILIZATION_SCORER_KEY} names a scorer of your own"
        files = set(map(str, _files(_INSTALLED, self._version)))
        bodies = {
            module: _compiled(module.__name__, module.__file__)
            for module in modules_in(ray.autoscaler.__name__)
            if module.__file__ in files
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
    """Whether it is a callable from outside Ray. Its globals tell, since `wraps` copies names."""
    if not callable(value := _unwrapped(value)):
        return False
    home = getattr(value, "__globals__", None)
    module = getattr(value, "__module__", None) if home is None else home.get("__name__", "")
    package = module.partition(".")[0] if isinstance(module, str) else "builtins"
    return package not in _TRUSTED and not package.startswith("namedtuple_")
