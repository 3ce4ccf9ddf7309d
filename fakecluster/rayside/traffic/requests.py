"""What a request asks of the stand-ins, and who is told of its fate."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class Request(NamedTuple):
    """A replica works on it for `latency_s`, and then makes its calls."""

    deployment: str
    latency_s: float
    timeout_s: float | None
    calls: tuple[tuple[Request, ...], ...]  # step after step; those of one step all at once


class Meter(Protocol):
    """Watches the requests to one deployment."""

    def note_arrival(self) -> float:
        """Returns the time, for `note_answer`."""

    def note_answer(self, arrived_s: float, succeeded: bool) -> None: ...

    def note_replicas(self, count: int) -> None:
        """How many take requests from now on."""
