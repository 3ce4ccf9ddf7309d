"""Two short cuts with equal results, for libraries that pickle large classes again and again."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import CodeType, ModuleType
from typing import Any

from ray._private.function_manager import FunctionActorManager
from ray.cloudpickle import cloudpickle

from fakecluster.sim.patching.undo import Patches


def install(patches: Patches) -> Callable[[], None]:
    """Returns a function that forgets the modules, which may be those of ended workers."""
    search = cloudpickle._find_imported_submodules
    found: dict[object, list[ModuleType]] = {}

    def search_once(code: CodeType, dependencies: Iterable[object]) -> list[ModuleType]:
        """It reads all of `sys.modules` for each package that a function names."""
        modules = tuple(each for each in dependencies if isinstance(each, ModuleType))
        key = (code, modules, len(sys.modules))
        if key not in found:
            found[key] = search(code, modules)
        return list(found[key])

    patches.attribute(cloudpickle, "_find_imported_submodules", search_once)
    patches.attribute(FunctionActorManager, "compute_collision_identifier", _unread_identifier)
    return found.clear


def _unread_identifier(*_: Any) -> bytes:
    """Ray disassembles each class for it, and stores it where nothing looks."""
    return b""
