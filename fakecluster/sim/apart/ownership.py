"""Tells the user's modules, which each process imports anew, from the libraries that all share."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
import json
import os
import site
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path, PurePath
from types import ModuleType
from urllib.parse import unquote, urlsplit

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.copies import namespace_of

ALWAYS_SHARED = {"ray", "__main__", "__mp_main__", frames.OUR_PACKAGE, *sys.stdlib_module_names}
ALWAYS_SHARED |= {"sitecustomize", "usercustomize"}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages", "thirdparty_files"}
_EXTENSIONS = tuple(EXTENSION_SUFFIXES)
SITES = (*site.getsitepackages(), site.getusersitepackages())
_PYTHONS_OWN = tuple(
    os.path.join(prefix, lib, "python")
    for prefix in (sys.base_prefix, sys.base_exec_prefix)
    for lib in ("lib", sys.platlibdir)
)

shared_names: set[str] = set()  # of the imported modules that are known to be shared
compiled: set[str] = set()  # packages with an extension module, which one Python cannot load twice


def package_of(name: str) -> str:
    return name.partition(".")[0]


def users_modules(among: Iterable[str] | None = None) -> dict[str, object]:
    """The user's modules that are imported now. It looks at each library's module only once."""
    names = itertools.filterfalse(shared_names.__contains__, among or list(sys.modules))
    modules = {name: sys.modules[name] for name in names if name in sys.modules}
    for name, module in modules.items():
        if str(namespace_of(module).get("__file__")).endswith(_EXTENSIONS):
            compiled.add(package_of(name))
    found: dict[str, object] = {}
    for name in sorted(modules):  # a package comes before its modules
        if _is_users(name, modules[name], found):
            found[name] = modules[name]
        elif package_of(name) in ALWAYS_SHARED or places_of(modules[name]) or "." in name:
            shared_names.add(name)
    return found


def _is_users(name: str, module: object, found: dict[str, object]) -> bool:
    package = package_of(name)
    if package in ALWAYS_SHARED or package in compiled:
        return False
    if places := places_of(module):
        return all(is_users_file(name, place) for place in places)
    if "." in name:
        return name.rpartition(".")[0] in found
    # A stub that a test has put there. Cython and SWIG keep their tables in such modules too.
    is_stub = type(module) is ModuleType or "mock" in type(module).__module__ or module is None
    return is_stub and not name.startswith("_") and "_runtime" not in name


def places_of(module: object) -> list[str]:
    """A module's file, or the folders of a namespace package."""
    namespace = namespace_of(module)
    if isinstance(file := namespace.get("__file__"), str):
        return [file]
    folders = namespace.get("__path__") or ()
    return list(getattr(folders, "_path", folders))  # iterating one would search sys.path again


@functools.lru_cache(maxsize=4096)
def is_users_file(name: str, path: str) -> bool:
    if frames.is_simulated(name, path) is False:  # a test tool or a debugger
        return False
    if is_library_folder(path):
        return package_of(name) in _installed_from_source()
    return True


def is_users_code(module: str, path: str) -> bool:
    """Whether a function is of the user's program, which may be installed or be `__main__`."""
    if module == "__main__":
        return not is_library_folder(path)
    is_generated = path.startswith("<")  # as the methods of any library's dataclass are
    if is_generated or package_of(module) in ALWAYS_SHARED:
        return False
    return is_users_file(module, path)


def is_library_folder(path: str) -> bool:
    return path.startswith(_PYTHONS_OWN) or not _LIBRARY_FOLDERS.isdisjoint(path.split(os.sep))


@functools.cache
def _installed_from_source() -> set[str]:
    """The pure Python packages that `pip install .` or tox has installed from this machine."""
    packages = set()
    for record in (r for folder in SITES for r in Path(folder).glob("*/direct_url.json")):
        origin = json.loads(record.read_bytes())
        source = Path(unquote(urlsplit(origin["url"]).path))
        is_project = source.is_dir() and not origin.get("dir_info", {}).get("editable")
        if is_project or ".tox" in source.parts:
            files = importlib.metadata.PathDistribution(record.parent).files or ()
            if not any(file.name.endswith(_EXTENSIONS) for file in files):
                packages |= {PurePath(file.parts[0]).stem for file in files}
    return packages
