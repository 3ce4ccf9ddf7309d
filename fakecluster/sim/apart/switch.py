"""Puts one process's state in force in place of another's.

Each kind of state is a class of `Part`, and each process has one part of every kind.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar


class Part(Protocol):
    """One process's share of one kind of state."""

    def enter(self) -> None:
        """Put it in force, since its process is about to run."""

    def leave(self) -> None:
        """Keep what the process has changed, since another is about to run."""


class Owner(Protocol):
    parts: list[Any]  # one for each kind, in order. It is empty until the process has run


P = TypeVar("P", bound=Owner)


class Switch(Generic[P]):
    """Knows which process is running. It starts with `main`, the driver."""

    def __init__(self, main: P) -> None:
        self.current = self.main = main
        self._makers: list[Callable[[P], Part | None]] = []

    def add(self, drivers: Part, make: Callable[[P], Part | None]) -> Callable[[], Any]:
        """Keep one more kind of state apart, and return a getter of the running process's part.

        `drivers` holds what is in force now. `make` gives another process its part when that
        first runs, or None if it shares the driver's. Kinds are entered in the order of adding.
        """
        index = len(self._makers)
        self._makers.append(make)
        self.main.parts.append(drivers)
        if (own := self._parts_of(self.current)[index]) is not drivers:
            drivers.leave()
            own.enter()
        return lambda: self.current.parts[index]

    def to(self, process: P) -> None:
        if process is self.current:
            return
        old, new = self.current.parts, self._parts_of(process)
        differs = [*map(operator.is_not, old, new)]
        for outgoing in reversed([*itertools.compress(old, differs)]):
            outgoing.leave()
        self.current = process
        for incoming in itertools.compress(new, differs):
            incoming.enter()

    @contextlib.contextmanager
    def acting_as(self, process: P) -> Iterator[None]:
        previous = self.current
        self.to(process)
        try:
            yield
        finally:
            self.to(previous)

    def _parts_of(self, process: P) -> list[Any]:
        parts = process.parts
        for index in range(len(parts), len(self._makers)):
            parts.append(self._makers[index](process) or self.main.parts[index])
        return parts


class Unchanged:
    """The driver's part of a kind whose other parts lie on top of the driver's state."""

    def enter(self) -> None:
        pass

    leave = enter


class Setting:
    """The part for a value that is read and written through functions, such as `gc.isenabled`."""

    __slots__ = ("_read", "_value", "_write")

    def __init__(
        self, read: Callable[[], Any], write: Callable[[Any], object], value: Any = None
    ) -> None:
        self._read, self._write, self._value = read, write, value

    def enter(self) -> None:
        self._write(self._value)

    def leave(self) -> None:
        self._value = self._read()
