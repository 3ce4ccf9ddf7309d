"""Stops the clock while threads of compiled code work, though no strand is blocked on them.

An event loop that awaits such work looks idle, so the clock would jump to the next timeout.
"""

from __future__ import annotations

import _thread
import math
import os
import threading
from collections.abc import Callable, Iterable

from fakecluster.real_time import real
from fakecluster.sim.kernel import activity, frames
from fakecluster.sim.kernel.strand import Strand

_THREADS = "/proc/self/task"
_SLICE_S, _LONG_SLICE_S = 0.0005, 0.01
_QUIET_LOOKS = 2  # one look may miss work that passes from thread to thread
_LONG_JUMP_S = 1.0
_SHORT_GRACE_S, _LONG_GRACE_S = 0.25, 2.0  # for a thread that sleeps on a timer of its own
_BUSY_PATIENCES = 4


class NativeWork:
    def __init__(self, strands: Iterable[Strand], watchdog_id: Callable[[], int]) -> None:
        self._watchdog_id = watchdog_id
        self._strands = strands
        self.forget()

    def forget(self) -> None:
        self.takes_part = False  # whether such a thread has used the simulation in this run
        self._checked_turn = -1
        self._restless: set[int] = set()  # the native ids of those that never came to rest

    def has_strand_of(self, owner: object) -> bool:
        """Whether such a thread of this process has, or waits for, the baton."""
        strands = list(self._strands) if self.takes_part else []
        return any(s.owner is owner and is_native(s.thread) for s in strands)

    def is_worth_a_look(self, gap_s: float, timeout_s: float, turn: int) -> bool:
        """Whether to wait before the clock jumps by `gap_s`. Each look at the threads takes time.

        `timeout_s` is that of the driver's wait in Ray, if the jump ends that wait, and else zero.
        """
        if not self.takes_part and max(gap_s, timeout_s) < _LONG_JUMP_S:
            return False
        is_new, self._checked_turn = turn != self._checked_turn, turn
        return (is_new or timeout_s > 0) and (self.takes_part or _count() > 0)

    def wait(self, has_news: Callable[[], object], patience_s: float, timeout_s: float) -> None:
        """Wait until the threads rest, or bring news."""
        grace_s = self._grace_s(patience_s, timeout_s)
        started_s = busy_s = real.monotonic()
        quiet_looks = 0
        while not has_news():
            now_s = real.monotonic()
            if not (working := self._working()):
                quiet_looks += 1
                if quiet_looks >= _QUIET_LOOKS and now_s - busy_s >= grace_s:
                    return
            elif now_s - started_s > _BUSY_PATIENCES * patience_s:
                self._restless |= working
            else:
                quiet_looks, busy_s = 0, now_s
            slice_s = min(_LONG_SLICE_S, _SLICE_S + (now_s - started_s) / 10)  # leave them the CPU
            real.sleep(slice_s if working or grace_s else 0)
        self._checked_turn = -1

    def _grace_s(self, patience_s: float, timeout_s: float) -> float:
        """How long resting threads get to wake by themselves, before the driver's wait fails."""
        if timeout_s >= _LONG_JUMP_S and self._is_one_in_users_code():
            return min(timeout_s, patience_s)
        if self.takes_part:
            return min(timeout_s, patience_s, _LONG_GRACE_S)
        return _SHORT_GRACE_S if timeout_s == math.inf else 0

    def _is_one_in_users_code(self) -> bool:
        known = {thread.ident for thread in threading.enumerate() if not is_native(thread)}
        known |= {strand.thread_id for strand in list(self._strands)}
        innermost = (
            frame for ident, frame in frames.of_all_threads().items() if ident not in known
        )
        return any(frames.is_users(each) for frame in innermost for each in frames.stack(frame))

    def _working(self) -> set[int]:
        if not _count():
            return set()
        known = {thread.native_id for thread in threading.enumerate() if not is_native(thread)}
        known |= {self._watchdog_id(), *(strand.native_id for strand in list(self._strands))}
        others = set(map(int, os.listdir(_THREADS))) - self._restless
        return {each for each in others if each not in known and not activity.is_asleep(each)}


def is_native(thread: threading.Thread | None) -> bool:
    return isinstance(thread, threading._DummyThread)


def _count() -> int:
    """How many threads Python did not start. Zero where the system does not tell."""
    try:
        all_threads = os.stat(_THREADS).st_nlink - 2  # a folder has two links of its own
    except OSError:
        return 0
    return max(0, all_threads - 1 - _thread._count())
