"""Names whose value each process has to itself."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any

Fresh = Callable[[Any], Any]  # a new process's value, given the driver's


class _Attributes:
    """For a class, whose `vars` cannot be written."""

    def __init__(self, owner: type) -> None:
        self._owner = owner

    def __getitem__(self, name: str) -> Any:
        return vars(self._owner)[name]

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)


class Names:
    """The list of names that are kept apart. `OwnValues` has one process's values of them."""

    def __init__(self) -> None:
        self.namespaces: list[Any] = []
        self.keys: list[str] = []
        self.fresh: list[Fresh] = []
        self.last_left: list[Any] = []  # during a switch: the values of the process that left
        self.drivers = OwnValues(self)

    def keep_apart(self, owner: Any, name: str, fresh: Fresh) -> None:
        """`owner` is a module, class, object or dict. The running process keeps its value."""
        if isinstance(owner, type):
            namespace: Any = _Attributes(owner)
        else:
            namespace = owner if isinstance(owner, dict) else vars(owner)
        namespace[name]  # an error now, and not at the next switch
        self.namespaces.append(namespace)
        self.keys.append(name)
        self.fresh.append(fresh)


class OwnValues:
    """One process's value of each name that is kept apart."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self.values: list[Any] = []

    def enter(self) -> None:
        names, values = self._names, self.values
        if (known := len(values)) < len(names.keys):
            # The driver lacks a name that was added while another process ran.
            models = names.drivers.values + names.last_left[len(names.drivers.values) :]
            values += [
                make(had) for make, had in zip(names.fresh[known:], models[known:], strict=True)
            ]
        differs = map(operator.is_not, values, names.last_left)
        for index in itertools.compress(itertools.count(), differs):
            names.namespaces[index][names.keys[index]] = values[index]
        names.last_left = []

    def leave(self) -> None:
        names = self._names
        self.values = names.last_left = list(map(operator.getitem, names.namespaces, names.keys))


def same(drivers: Any) -> Any:
    return drivers


def constant(value: Any) -> Fresh:
    return lambda _: value
