"""Puts this process on a kernel, and takes it off again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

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
from fakecluster.sim.patching.undo import Patches


def install(kernel: Kernel, patches: Patches, fakes: Sequence[tuple[Any, str, Any]]) -> None:
    """`fakes` are more (module, name, fake) to patch, also where modules have imported them."""
    named = [*fakes, *locks.FAKES]
    pairs = [(getattr(module, name), fake) for module, name, fake in named]
    pairs += [(getattr(real, name), fake) for name, fake in clocks.FAKES.items()]
    for module, name, fake in fakes:
        patches.attribute(module, name, fake)
    for part in (clocks, locks, threads, interrupts, ordered_waits):
        part.install(patches)
    loops.install(kernel, patches)
    polls.install(kernel, patches)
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
