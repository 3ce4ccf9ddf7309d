"""Names whose value each process has to itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Values = list[Any]  # one process's, in the order in which the names were added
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
    def __init__(self) -> None:
        self.drivers: Values = []
        self._places: list[tuple[Any, str]] = []
        self._fresh: list[Fresh] = []

    def keep_apart(self, owner: Any, name: str, fresh: Fresh) -> None:
        """`owner` is a module, class, object or dict. The running process keeps its value."""
        if isinstance(owner, type):
            namespace: Any = _Attributes(owner)
        else:
            namespace = owner if isinstance(owner, dict) else vars(owner)
        namespace[name]  # an error now, and not at the next switch
        self._places.append((namespace, name))
        self._fresh.append(fresh)

    def exchange(self, outgoing: Values, incoming: Values) -> None:
        places = self._places
        outgoing[:] = [namespace[name] for namespace, name in places]
        for index in range(len(incoming), len(places)):
            model = self.drivers if index < len(self.drivers) else outgoing
            incoming.append(self._fresh[index](model[index]))
        for (namespace, name), old, new in zip(places, outgoing, incoming, strict=True):
            if new is not old:
                namespace[name] = new


def same(drivers: Any) -> Any:
    return drivers


def constant(value: Any) -> Fresh:
    return lambda _: value
