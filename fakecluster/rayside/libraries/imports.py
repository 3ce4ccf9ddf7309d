"""Calls back for each module of Ray's libraries, now or once it is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType

from fakecluster.rayside.catalog import PACKAGES, library_of
from fakecluster.sim.patching.undo import Patches


def for_each_module(patches: Patches, callback: Callable[[ModuleType], object]) -> None:
    if not PACKAGES.keys().isdisjoint(sys.modules):
        for name, module in list(sys.modules.items()):
            if library_of(name) and getattr(module, "__name__", None) == name:
                callback(module)
    patches.imports.after_each(library_of, callback)
