"""A seam adapts one module of a library to the simulation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING

from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

# Ray pickles some classes with the globals that they name. So what a seam puts into a module must
# be importable, or hold no host.
Seams = Mapping[str, Callable[["Host", Patches, ModuleType], None]]
