"""Sends calls of Ray's functions through ours, for as long as short cuts are wanted."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from fakecluster.rayside.core.left_out import LeftOut
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.world.world import World

PATCHES = PatchTable()
SCHEDULER = "ray.autoscaler.v2.scheduler"
Rays = Callable[..., Any]  # Ray's own function


class Detours:
    """What the short cuts of one cluster share, and keep from call to call."""

    def __init__(self, is_wanted: Callable[[], bool], world: World) -> None:
        self.is_wanted = is_wanted
        self.world = world
        self.left_out = LeftOut()
        self.choice: Any = None
        self.table: Any = None  # of the running autoscaler's instances

    def around(self, quick: Callable[..., Any], rays: Rays) -> Rays:
        def call(*args: Any, **kwargs: Any) -> Any:
            return quick(self, rays, *args, **kwargs) if self.is_wanted() else rays(*args, **kwargs)

        return call


def detour(target: str, **limits: Any) -> Callable[[Callable[..., Any]], object]:
    """Declare a short cut. It is given the `Detours`, Ray's function, and then the arguments."""

    def declare(quick: Callable[..., Any]) -> object:
        @functools.wraps(quick)
        def make(*, original: Rays, detours: Detours) -> Rays:
            return detours.around(quick, original)

        return PATCHES.computed(target, **limits)(make)

    return declare
