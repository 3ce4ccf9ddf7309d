"""A strand: ordinary blocking code that runs only while it holds the baton."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class Killed(BaseException):
    """Unwinds a strand whose process has died."""


def closed_gate() -> _thread.LockType:
    """A lock that a thread waits on until it is handed the baton."""
    gate = _thread.allocate_lock()
    gate.acquire()
    return gate


@dataclass(slots=True, eq=False, repr=False)
class Strand:
    """A thread of simulated code. `owner` is its process, which the kernel only passes on."""

    name: str
    owner: Any
    body: Callable[[], object] | None = None
    is_main_thread: bool = False  # of a worker, or of a second driver
    gate: _thread.LockType | None = None  # None until a thread carries it
    thread_state: int = 0  # that thread's, for `preemption`
    parked: bool = False
    heeds_interrupts: bool = False  # whether its present wait does
    done: bool = False
    waiting_for: str = ""
    thrown: BaseException | None = None
    kills_ignored: int = 0
    joiners: list[Strand] = field(default_factory=list)
