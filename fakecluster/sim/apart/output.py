"""A process's own `sys.stdout` and `sys.stderr`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

Streams = tuple[Any, Any]  # stdout and stderr


class DriversOutput:
    def __init__(self) -> None:
        self.streams: Streams = (sys.stdout, sys.stderr)  # as the driver last left them

    def enter(self) -> None:
        sys.stdout, sys.stderr = self.streams

    def leave(self) -> None:
        self.streams = (sys.stdout, sys.stderr)


class OwnOutput:
    """`given` is asked at each turn, since pytest gives the driver new streams for each test."""

    def __init__(self, given: Callable[[], Streams]) -> None:
        self._given = given
        self._entered: Streams = (None, None)
        self._redirection: tuple[Streams, Streams] | None = None  # before it, and after

    def enter(self) -> None:
        # It may have wrapped a stream that pytest has closed since.
        if self._redirection and any(getattr(s, "closed", False) for s in self._redirection[0]):
            self._redirection = None
        self._entered = self._given()
        sys.stdout, sys.stderr = self._redirection[1] if self._redirection else self._entered

    def leave(self) -> None:
        streams = (sys.stdout, sys.stderr)
        if streams == self._entered:
            self._redirection = None
        else:
            before = self._redirection[0] if self._redirection else self._entered
            self._redirection = before, streams
