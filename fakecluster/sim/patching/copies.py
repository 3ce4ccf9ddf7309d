"""`from time import sleep` makes a copy that a patch of `time` misses. These are rebound."""

from __future__ import annotations

import _thread
import contextlib
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching import default_arguments, locks
from fakecluster.sim.patching.undo import Patches

_RealRLock = type(_thread.RLock())
_LOCK_TYPES = (_thread.LockType, _RealRLock, locks.VirtualLock, locks.VirtualRLock)
_SOURCES = {"_queue", *sys.builtin_module_names}  # of the real things, which our fakes call
# The names under which each library holds a copy. Only a user's module is searched every time.
_holders: weakref.WeakKeyDictionary[ModuleType, list[str]] = weakref.WeakKeyDictionary()


class _Unsearched:
    """The imported modules that have not been ticked off. It is quick while there is no new one."""

    def __init__(self) -> None:
        self._done: dict[str, int] = {}  # the id of the module that each name had
        self._imported: list[object] = []
        self._left: dict[str, ModuleType] = {}

    def items(self) -> list[tuple[str, ModuleType]]:
        imported = dict(sys.modules)
        is_same = len(imported) == len(self._imported)
        if not (is_same and all(map(operator.is_, imported.values(), self._imported))):
            self._imported = list(imported.values())
            self._left = {name: x for name, x in imported.items() if self._done.get(name) != id(x)}
        return list(self._left.items())

    def tick_off(self, name: str) -> None:
        self._done[name] = id(self._left.pop(name, None))


_unsearched = _Unsearched()


def rebind(pairs: Sequence[tuple[object, object]], is_start: bool) -> None:
    """Turn each copy of a pair's first into its second, or back at the end."""
    known = {id(each) for pair in pairs for each in pair}
    new_for = {id(old): new for old, new in (pair if is_start else pair[::-1] for pair in pairs)}
    for module in _new_libraries():
        namespace = namespace_of(module)
        if not known.isdisjoint(map(id, list(namespace.values()))):
            _holders[module] = [name for name, value in namespace.items() if id(value) in known]
    for module, names in list(_holders.items()):
        namespace = namespace_of(module)
        for name in names:
            if (new := new_for.get(id(namespace.get(name)))) is not None:
                namespace[name] = new
    lock_for = _wrapped_lock if is_start else _unwrapped_lock
    _rebind_for_users(lambda value: new_for.get(id(value)) or lock_for(value))


def modules_in(package: str) -> list[ModuleType]:
    """The imported modules of a package, or the user's own if `package` is empty."""
    if not package:
        return list(_user_modules())
    return [module for name, module in list(sys.modules.items()) if name.startswith(f"{package}.")]


def rebind_in(package: str, pairs: Sequence[tuple[object, object]], patches: Patches) -> None:
    """Turn each copy of a pair's first into its second, in one package alone."""
    new_for = {id(old): new for old, new in pairs}
    for namespace in map(namespace_of, modules_in(package)):
        for name in [name for name, value in namespace.items() if id(value) in new_for]:
            patches.item(namespace, name, new_for[id(namespace[name])])


def rebind_constant(package: str, name: str, value: object, patches: Patches) -> None:
    """Set a constant in each module that has it. A copy of a number is known only by its name."""
    for namespace in map(namespace_of, modules_in(package)):
        if name in namespace:
            patches.item(namespace, name, value)


def _user_modules() -> Iterator[ModuleType]:
    return (module for name, module in _unsearched.items() if _is_users(name, module))


def _new_libraries() -> Iterator[ModuleType]:
    for name, module in _unsearched.items():
        if not _is_users(name, module):
            _unsearched.tick_off(name)
            is_source = name in _SOURCES or frames.is_ours(name)
            if issubclass(type(module), ModuleType) and not is_source:
                yield module


def namespace_of(module: object) -> dict[str, Any]:
    is_module = issubclass(type(module), ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}  # wakes no lazy one


def _is_users(name: str, module: object) -> bool:
    path = namespace_of(module).get("__file__")
    return name == "__main__" or (isinstance(path, str) and frames.is_user_code(name, path))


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


def _rebind_for_users(replacement_for: Callable[[object], object | None]) -> None:
    for module in _user_modules():
        if namespace := namespace_of(module):
            default_arguments.hold_virtual_clocks(module)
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
