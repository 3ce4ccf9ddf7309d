"""Puts this process on a kernel, and takes it off again."""

from __future__ import annotations

import os

from fakecluster.real_time import real
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching import (
    callers,
    clocks,
    copies,
    interrupts,
    locks,
    loops,
    ordered_waits,
    polls,
    spins,
    threads,
)
from fakecluster.sim.patching.table import Pairs
from fakecluster.sim.patching.undo import Patches


def install(kernel: Kernel, patches: Patches, replaced: Pairs) -> None:
    """Modules' copies of what has been `replaced` are rebound, along with clocks and locks."""
    pairs = [*replaced, *((getattr(real, name), fake) for name, fake in clocks.FAKES.items())]
    clocks.PATCHES.apply(patches)
    pairs += locks.FACTORIES.apply(patches)
    locks.PATCHES.apply(patches)
    threads.install(patches)
    interrupts.install(patches)
    ordered_waits.PATCHES.apply(patches)
    loops.install(kernel, patches)
    polls.PATCHES.apply(patches, kernel=kernel, repeats=polls.Repeats())
    kernel.on_long_turn = spins.Spins(kernel).look
    kernel.after_release = callers.rejoin
    patches.callback(copies.rebind, pairs, is_start=False)
    copies.rebind(pairs, is_start=True)
    patches.attribute(callers, "active", kernel)


def _leave_simulation_in_child() -> None:
    if callers.active is not None:
        callers.active.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_simulation_in_child)
