"""Two short cuts with equal results, for libraries that pickle large classes again and again."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()


@PATCHES.computed("ray.cloudpickle.cloudpickle:_find_imported_submodules")
def _search_once(*, host: Host, original: Any) -> object:
    """Cache this search, which reads all of `sys.modules` for each package in a function."""
    found: dict[object, list[ModuleType]] = {}

    def search(code: CodeType, dependencies: Iterable[object]) -> list[ModuleType]:
        modules = tuple(each for each in dependencies if isinstance(each, ModuleType))
        key = (code, modules, len(sys.modules))
        if key not in found:
            found[key] = original(code, modules)
        return list(found[key])

    host.on_stop.append(found.clear)  # it may hold the modules of workers that have ended
    return search


@PATCHES.function("ray._private.function_manager:FunctionActorManager.compute_collision_identifier")
def _skip_identifier(*_: Any) -> bytes:
    """Skip an identifier that nothing reads, and for which Ray disassembles each class."""
    return b""
