"""A strand: ordinary blocking code that runs only while it holds the baton."""

from __future__ import annotations

import _thread
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fakecluster.sim.kernel.clock import Timer


class Killed(BaseException):
    """Unwinds a strand whose process has died."""


class Released(Killed):
    """The simulation has ended, and this thread lives on. A wait that can go on for real does."""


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
    is_driver: bool = False  # the thread that made the kernel
    is_main_thread: bool = False  # of a worker, or of a second driver
    thread: threading.Thread | None = None  # if simulated code started it as one
    starter: str = ""  # the module that did
    is_daemon: bool = False
    gate: _thread.LockType | None = None  # None until a thread carries it
    thread_id: int = 0  # that thread's, for Python, for the system, and for `preemption`
    native_id: int = 0
    thread_state: int = 0
    tracer: Any = None
    parked: bool = False
    alarm: Timer | None = None  # that ends its present wait
    is_blocked: bool = False  # in a real wait, without the baton
    # How long its latest real waits have held the clock while nothing worked, and while work did.
    quiet_s: float = 0
    busy_s: float = 0
    reads_for_free: bool = False  # its looks at the clock do not move it
    real_wait_ended_ns: int = 0
    timeout_s: float = 0  # of its latest wait in Ray
    resumed_turn: int = -1  # when it last went on with a loop that was made to give way
    computed_until_ns: int = 0  # where the clock would be, had that loop taken its real time
    heeds_interrupts: bool = False  # whether its present wait does
    done: bool = False
    waiting_for: str = ""
    thrown: BaseException | None = None
    kills_ignored: int = 0
    joiners: list[Strand] = field(default_factory=list)
