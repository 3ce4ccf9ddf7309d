"""Calls back for each module of Ray's libraries, now or once it is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from fakecluster.rayside.catalog import PACKAGES, library_of
from fakecluster.rayside.guard.fakecluster_imports import call_back_once_run
from fakecluster.sim.patching.undo import Patches


class _Finder:
    def __init__(self, callback: Callable[[ModuleType], object]) -> None:
        self._callback = callback

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if library_of(name) else None
        if spec is not None and spec.has_location:
            call_back_once_run(spec, self._callback)
        return spec


def for_each_module(patches: Patches, callback: Callable[[ModuleType], object]) -> None:
    if not PACKAGES.keys().isdisjoint(sys.modules):
        for name, module in list(sys.modules.items()):
            if library_of(name) and getattr(module, "__name__", None) == name:
                callback(module)
    finder: Any = _Finder(callback)
    sys.meta_path.insert(0, finder)
    patches.callback(sys.meta_path.remove, finder)
