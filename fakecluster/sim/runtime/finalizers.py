"""The `__del__` methods of a process's objects. It has its own copies of the user's classes."""

from __future__ import annotations

import gc
import weakref
from collections.abc import MutableMapping
from types import FunctionType, ModuleType
from typing import Any

from fakecluster.sim.apart import ownership

_MOST_OBJECTS_LOOKED_AT = 100


def run_in(namespace: MutableMapping[str, Any]) -> None:
    """Drop the globals that have one, as Python does when it exits."""
    for name in list(namespace):
        if any(map(_has_finalizer, type(namespace.get(name)).__mro__)):
            del namespace[name]


def disarm_in(namespace: MutableMapping[str, Any]) -> None:
    """Take the method from each class, so that it never runs."""
    for value in list(namespace.values()):
        if issubclass(type(value), type) and _has_finalizer(value):
            type.__setattr__(value, "__del__", disarmed)


def disarmed(_: object) -> None:
    """A `__del__` that does nothing."""


def might_run_for(*objects: object) -> bool:
    """Whether dropping these might run a finalizer. True also if they hold too much to tell."""
    found = list(objects)
    for each in found:
        kind = type(each)
        if kind is FunctionType:
            if _is_users(each):  # it has globals and a closure
                return True
        elif not issubclass(kind, type | ModuleType):
            found += gc.get_referents(each)
            is_watched = getattr(kind, "__del__", disarmed) is not disarmed
            if is_watched or weakref.getweakrefcount(each) or len(found) > _MOST_OBJECTS_LOOKED_AT:
                return True
    return False


def _has_finalizer(cls: type) -> bool:
    method = vars(cls).get("__del__")
    return type(method) is FunctionType and _is_users(method)


def _is_users(function: Any) -> bool:
    return ownership.is_users_code(function.__module__ or "", function.__code__.co_filename)
