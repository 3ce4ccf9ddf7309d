"""What a process imports from folders of its own is hidden from the others."""

from __future__ import annotations

import os
import pkgutil
import sys
from collections.abc import Iterable
from importlib.machinery import EXTENSION_SUFFIXES
from types import ModuleType

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.copies import namespace_of

_ALWAYS_SHARED = {"ray", "__main__", frames.OUR_PACKAGE, *sys.stdlib_module_names}


class OwnImports:
    """Of one process, which starts with `path` as its `sys.path`."""

    def __init__(self, path: list[str]) -> None:
        self._common_path = list(path)
        self._hiding: set[str] = set()  # top-level names whose shared modules it does not see
        self._own: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}
        self._shared_count = self._entered_count = len(sys.modules)

    def put_first(self, folders: Iterable[str]) -> None:
        """While the process runs. What they hold is imported anew, even if the driver has it."""
        self.leave([])
        for folder in reversed(list(folders)):
            sys.path.insert(0, folder)
            found = {module.name for module in pkgutil.iter_modules([folder])}
            found |= {name for name in _listed(folder) if _is_namespace(sys.modules.get(name))}
            self._hiding |= found - _ALWAYS_SHARED - _compiled(sys.modules)
        self._shared_count = -1
        self.enter()

    def enter(self) -> None:
        if self._hiding:
            if len(sys.modules) != self._shared_count:
                names = [name for name in sys.modules if _top(name) in self._hiding]
            else:
                names = [name for name in self._hidden if name in sys.modules]
            self._shared_count = len(sys.modules)
            self._hidden = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(self._own)
        self._entered_count = len(sys.modules)

    def leave(self, drivers_path: list[str]) -> None:
        if sys.path != self._common_path and len(sys.modules) != self._entered_count:
            self._claim_new_modules(drivers_path)
        if self._hiding:
            own = (name for name in self._own if name in sys.modules)
            self._own = {name: sys.modules.pop(name) for name in own}
            sys.modules.update(self._hidden)

    def _claim_new_modules(self, drivers_path: list[str]) -> None:
        added = [os.fspath(entry) for entry in sys.path if entry not in self._common_path]
        # A library that extends the path does so once, at an import that all processes share.
        drivers_path += [e for e in added if frames.is_installed(e) and e not in drivers_path]
        folders = {os.path.abspath(entry) for entry in added if entry not in drivers_path}
        tops = {name for name, m in list(sys.modules.items()) if _folder_of(m) in folders}
        fresh = {top for top in tops if "." not in top} - _ALWAYS_SHARED - _compiled(sys.modules)
        if fresh - self._hiding:
            self._hiding, self._shared_count = self._hiding | fresh, -1
        self._own = {name: m for name, m in sys.modules.items() if _top(name) in self._hiding}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _spec(module: object) -> object:
    return namespace_of(module).get("__spec__")


def _folder_of(module: object) -> str | None:
    """The entry of the path in which a top-level module was found."""
    spec = _spec(module)
    if "." in getattr(spec, "name", "."):
        return None
    places = getattr(spec, "submodule_search_locations", None) or [getattr(spec, "origin", None)]
    place = next(iter(places))
    return os.path.dirname(os.path.abspath(place)) if place else None


def _is_namespace(module: object) -> bool:
    return _spec(module) is not None and getattr(_spec(module), "origin", None) is None


def _listed(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _compiled(modules: dict[str, ModuleType]) -> set[str]:
    """Packages with an extension module, which one Python cannot load twice."""
    origins = ((name, getattr(_spec(m), "origin", None) or "") for name, m in list(modules.items()))
    return {_top(name) for name, origin in origins if origin.endswith(tuple(EXTENSION_SUFFIXES))}
