"""A strand: ordinary blocking code that runs only while it holds the baton."""

from __future__ import annotations

import _thread
from collections.abc import Callable
from typing import Any


class Killed(BaseException):
    """Unwinds a strand whose process has died."""


def closed_gate() -> _thread.LockType:
    """A lock that a thread waits on until it is handed the baton."""
    gate = _thread.allocate_lock()
    gate.acquire()
    return gate


class Strand:
    """`owner` is the simulated process that it belongs to; the kernel only passes it on."""

    __slots__ = (
        "body",
        "done",
        "gate",
        "heeds_interrupts",
        "is_main_thread",
        "joiners",
        "kills_ignored",
        "name",
        "owner",
        "parked",
        "thread_state",
        "thrown",
        "waiting_for",
    )

    def __init__(self, name: str, owner: Any, body: Callable[[], object] | None = None) -> None:
        self.name = name
        self.owner = owner
        self.body = body
        self.is_main_thread = False  # of a worker, or of a second driver
        self.gate: _thread.LockType | None = None  # None until a thread carries it
        self.thread_state = 0  # that thread's, for `preemption`
        self.parked = False
        self.heeds_interrupts = False  # whether its present wait does
        self.done = False
        self.waiting_for = ""
        self.thrown: BaseException | None = None
        self.kills_ignored = 0
        self.joiners: list[Strand] = []
