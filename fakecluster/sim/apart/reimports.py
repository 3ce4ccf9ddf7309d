"""Loads the user's modules in a worker: without pytest's rewriting, and compiled only once."""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from fakecluster.errors import NotSimulated
from fakecluster.sim.apart import ownership
from fakecluster.sim.apart.own_modules import OwnModules
from fakecluster.sim.apart.ownership import package_of
from fakecluster.sim.kernel import frames

frames.take_after_caller(__name__)
_REGISTERED_TWICE = re.compile(r"already|duplicate|twice|same name|multiple times", re.IGNORECASE)


class Finder:
    """Goes first in `sys.meta_path`. `own` gives the modules of a worker, or None for a driver."""

    def __init__(self, own: Callable[[], OwnModules | None]) -> None:
        self._own = own

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        package, own = package_of(name), self._own()
        if own is None or package in ownership.ALWAYS_SHARED or package in ownership.shared_names:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or type(spec.loader) is not SourceFileLoader:
            return None
        if not ownership.is_users_file(name, spec.loader.path):
            return None
        spec.loader = _Loader(name, spec.loader.path, own)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, own: OwnModules) -> None:
        super().__init__(name, path)
        self._hide = own.hide

    def get_code(self, fullname: str) -> CodeType | None:
        status = os.stat(self.path)
        return _compiled(fullname, self.path, (status.st_mtime_ns, status.st_size))

    def exec_module(self, module: ModuleType) -> None:
        """Run the module. A library that has it registered by another process is imported anew."""
        before = dict(vars(module))
        try:
            return super().exec_module(module)
        except Exception as error:
            if not (libraries := _libraries_that_refused(error)):
                raise
            cause = error
        self._hide(libraries)
        if any(name in sys.modules for name in libraries - ownership.compiled) or (
            libraries <= ownership.compiled
        ):
            raise NotSimulated(
                f"Each worker imports {self.name} anew, but all share {min(libraries)}, which "
                f"refuses a second registration: {cause}\n  Register only if it is not there yet, "
                "or share the modules: share_modules=True, or --fakecluster-share-modules."
            ) from cause
        vars(module).clear()
        vars(module).update(before)
        return super().exec_module(module)

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        """Serve pickles a module by value, with its loader."""
        return SourceFileLoader, (self.name, self.path)


@functools.lru_cache(maxsize=4096)
def _compiled(name: str, path: str, _version: object) -> CodeType | None:
    return SourceFileLoader(name, path).get_code(name)


def _libraries_that_refused(error: Exception) -> set[str]:
    """The shared packages in which `error` arose, if it says that something is there already."""
    libraries: set[str] = set()
    if isinstance(error, NotSimulated) or not _REGISTERED_TWICE.search(str(error)):
        return libraries
    for frame, _ in traceback.walk_tb(error.__traceback__):
        libraries.add(package_of(frames.module_of(frame)))
    return (libraries & ownership.shared_names) - ownership.ALWAYS_SHARED
