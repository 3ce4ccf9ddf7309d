"""Spares v2 the work that it would repeat in every tick. Its own code still decides everything.

Each module says why its short cut changes no result. That holds for released Ray only, so they
are off for any other autoscaler, and with `exact`.
"""

from __future__ import annotations

import importlib

from fakecluster.rayside.autoscaler.short_cuts.detours import PATCHES, Detours
from fakecluster.sim.patching.undo import Patches


def install(patches: Patches, detours: Detours) -> None:
    """Install them all. They are imported only now, so that a cluster on v1 does not import v2."""
    for name in ("quick_copies", "equal_nodes", "instances", "long_queues"):
        importlib.import_module(f"{__name__}.{name}")
    PATCHES.apply(patches, detours=detours)
