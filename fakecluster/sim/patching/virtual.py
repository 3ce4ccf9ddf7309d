"""Puts this process on a kernel, and takes it off again."""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching import (
    callers,
    clocks,
    interrupts,
    locks,
    loops,
    polls,
    spins,
    threads,
)
from fakecluster.sim.patching.undo import Patches

_RealRLock = type(_thread.RLock())
_LOCK_TYPES = (_thread.LockType, _RealRLock, locks.VirtualLock, locks.VirtualRLock)


def install(kernel: Kernel, patches: Patches, fakes: Sequence[tuple[Any, str, Any]]) -> None:
    """`fakes` are more (module, name, fake) to patch, also where users have imported them."""
    pairs = [(getattr(module, name), fake) for module, name, fake in (*fakes, *locks.FAKES)]
    pairs += [(getattr(time, name), fake) for name, fake in clocks.FAKES.items()]
    for module, name, fake in fakes:
        patches.attribute(module, name, fake)
    for part in (clocks, locks, threads, loops, interrupts):
        part.install(patches)
    polls.install(kernel, patches)
    kernel.on_long_turn = spins.Spins(kernel).look

    # `from time import sleep` made copies. Modules imported meanwhile copy the fakes instead.
    to_fake = {id(real): fake for real, fake in pairs}
    to_real = {id(fake): real for real, fake in pairs}
    patches.callback(_rebind, lambda value: to_real.get(id(value)) or _unwrapped_lock(value))
    _rebind(lambda value: to_fake.get(id(value)) or _wrapped_lock(value))
    patches.attribute(callers, "active", kernel)


def _wrapped_lock(value: object) -> object | None:
    """A lock of a user's module or class is older than the simulation, and would block for real."""
    if type(value) is _thread.LockType:
        return locks.VirtualLock(value)
    if type(value) is _RealRLock and "unlocked" in repr(value):
        return locks.VirtualRLock()
    return None


def _unwrapped_lock(value: object) -> object | None:
    if type(value) is locks.VirtualRLock and "unlocked" in repr(value):
        return _thread.RLock()
    return value.real if type(value) is locks.VirtualLock else None


def _rebind(replacement_for: Callable[[object], object | None]) -> None:
    for namespace in user_namespaces():
        namespace.update(_replacements(namespace, replacement_for))
        for value in list(namespace.values()):
            if issubclass(type(value), type) and value.__module__ == namespace.get("__name__"):
                for name, lock in _replacements(vars(value), replacement_for).items():
                    if type(lock) in _LOCK_TYPES:
                        with contextlib.suppress(Exception):  # a metaclass may forbid it
                            setattr(value, name, lock)


def _replacements(
    namespace: Mapping[str, Any], replacement_for: Callable[[object], object | None]
) -> dict[str, object]:
    items = list(namespace.items())
    found = {name: new for name, old in items if (new := replacement_for(old)) is not None}
    # An RLock is replaced and not wrapped, which would part it from its Condition.
    shared = [vars(c)["_lock"] for _, c in items if type(c) is threading.Condition] if found else []
    rlocks = {id(lock) for lock in shared if type(lock) in (_RealRLock, locks.VirtualRLock)}
    return {name: new for name, new in found.items() if id(namespace[name]) not in rlocks}


def user_namespaces() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        namespace = getattr(module, "__dict__", None) if name not in _libraries else None
        if namespace is not None:
            path = namespace.get("__file__")
            if isinstance(path, str) and frames.is_user_code(name, path):
                yield namespace
            elif name != "__main__":
                _libraries.add(name)


_libraries: set[str] = set()  # most modules, remembered so that each sweep is short


def _leave_simulation_in_child() -> None:
    if callers.active is not None:
        callers.active.forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_simulation_in_child)
