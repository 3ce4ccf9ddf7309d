"""The `__del__` methods of the user's classes, of which each process has its own copies."""

from __future__ import annotations

from collections.abc import MutableMapping
from types import FunctionType
from typing import Any

from fakecluster.sim.apart import ownership


def run_in(namespace: MutableMapping[str, Any]) -> None:
    """Drop the globals that have one, as Python does when it exits."""
    for name in list(namespace):
        if any(map(_has_finalizer, type(namespace.get(name)).__mro__)):
            del namespace[name]


def disarm_in(namespace: MutableMapping[str, Any]) -> None:
    """Take the method from each class, so that it never runs."""
    for value in list(namespace.values()):
        if issubclass(type(value), type) and _has_finalizer(value):
            type.__setattr__(value, "__del__", lambda _: None)


def _has_finalizer(cls: type) -> bool:
    method = vars(cls).get("__del__")
    if type(method) is not FunctionType:
        return False
    return ownership.is_users_code(method.__module__ or "", method.__code__.co_filename)
