"""Each process imports the user's modules anew, and does not see another's copies."""

from __future__ import annotations

import importlib
import itertools
import os
import pkgutil
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from fakecluster.sim.apart import ownership
from fakecluster.sim.apart.ownership import package_of

_modules: dict[str, Any] = sys.modules
# A module that waits while it is imported holds its lock, which must not stop another's import.
_import_locks: dict[str, Any] = vars(importlib._bootstrap)["_module_locks"]


class OwnModules:
    """The entries of `sys.modules` that one process has to itself."""

    def __init__(self) -> None:
        self._own: dict[str, Any] = {}
        self._locks: dict[str, Any] = {}
        self._hidden_packages: set[str] = set()  # libraries of which it has a copy of its own
        self._hidden_names: list[str] = []
        self._shared_count = 0  # when those names were listed
        self._covered: dict[str, Any] = {}  # the shared modules that it does not see
        self._entered = (0, "")  # the count of modules, and the newest

    def enter(self) -> None:
        if self._own or self._hidden_packages:
            covered = (self._own.keys() | self._names_to_hide()) & _modules.keys()
            self._covered = {name: _modules.pop(name) for name in covered}
            _modules.update(self._own)
            _import_locks.update(self._locks)
        self._entered = len(_modules), next(reversed(_modules))

    def leave(self) -> None:
        names: Iterable[str] = self._own
        if self._entered != (len(_modules), next(reversed(_modules))):
            names = self._find_own()
        if names or self._covered:
            self._own = {name: _modules.pop(name) for name in names if name in _modules}
            self._locks = {n: _import_locks.pop(n) for n in _import_locks.keys() & self._own.keys()}
            _modules.update(self._covered)
            self._covered = {}

    def namespaces(self) -> list[dict[str, Any]]:
        """The globals of its modules and of its `__main__`. For the running process."""
        modules = map(_modules.get, (*self._find_own(), "__main__"))
        return [vars(module) for module in modules if type(module) is ModuleType]

    def put_first(self, folders: Iterable[str]) -> None:
        """Import from `folders` first, even what is installed too. For the running process."""
        for folder in reversed(list(folders)):
            sys.path.insert(0, folder)
            self.hide(module.name for module in pkgutil.iter_modules([folder]))

    def hide(self, packages: Iterable[str]) -> None:
        """Have the running process import these libraries anew, if one Python can."""
        self.leave()
        libraries = ownership.shared_names.intersection(packages)
        self._hidden_packages |= libraries - ownership.ALWAYS_SHARED - ownership.compiled
        self._shared_count = 0
        self.enter()

    def _find_own(self) -> list[str]:
        names = list(ownership.users_modules(self._candidates()))
        if self._hidden_packages:
            names += [name for name in _modules if package_of(name) in self._hidden_packages]
        return names

    def _candidates(self) -> list[str] | None:
        """Its own modules and the new ones, which come last. None if one has also been removed."""
        count, newest = self._entered
        last = list(itertools.islice(reversed(_modules), max(0, len(_modules) - count + 1)))
        return [*self._own, *last] if last[-1:] == [newest] else None

    def _names_to_hide(self) -> list[str]:
        if self._hidden_packages and self._shared_count != len(_modules):
            self._shared_count = len(_modules)
            self._hidden_names = [n for n in _modules if package_of(n) in self._hidden_packages]
        return self._hidden_names


class ShippedModules(OwnModules):
    """For a process that shares the driver's modules: only what its own folders add is its own."""

    def __init__(self) -> None:
        super().__init__()
        self._folders: tuple[str, ...] = ()

    def put_first(self, folders: Iterable[str]) -> None:
        folders = list(folders)
        self._folders += tuple(os.path.join(os.path.abspath(folder), "") for folder in folders)
        super().put_first(folders)

    def _find_own(self) -> list[str]:
        def is_shipped(name: str) -> bool:
            places = ownership.places_of(_modules.get(name))
            return any(place.startswith(self._folders) for place in places)

        found = super()._find_own() if self._folders else []
        return [n for n in found if package_of(n) in self._hidden_packages or is_shipped(n)]
