"""Notices a strand that holds the baton while it blocks on something real."""

from __future__ import annotations

import ctypes
import sys
import traceback
from time import monotonic, process_time

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.strand import Killed

DEFAULT_PATIENCE_S = 15.0
_BUSY_CPU_SHARE = 0.05
_DEBUGGERS = ("pdb", "bdb", "_pydevd", "pydevd", "debugpy")


class Watchdog:
    """Tells, while the driver waits, whether a strand blocks. Computing and debugging do not."""

    def __init__(self, patience_s: float) -> None:
        self._patience_s = patience_s
        self._turn = -1
        self._since_s = self._cpu_s = self._turn_cpu_s = 0.0

    def turn_cpu_s(self) -> float:
        """How long the present turn has computed, since `blocked_stack` first saw it."""
        return process_time() - self._turn_cpu_s

    def blocked_stack(self, turn: int, thread_id: int | None) -> str | None:
        """Where the thread is, if it has been idle all through one long turn."""
        waited_s = monotonic() - self._since_s
        if turn != self._turn:
            self._turn_cpu_s = process_time()
        if turn != self._turn or process_time() - self._cpu_s > _BUSY_CPU_SHARE * self._patience_s:
            self._turn, self._since_s, self._cpu_s = turn, monotonic(), process_time()
            return None
        frame = frames.of_thread(thread_id)
        if frame is None or waited_s < self._patience_s:
            return None
        if any(frames.module_of(each).startswith(_DEBUGGERS) for each in frames.stack(frame)):
            self._turn = -1
            return None
        return "".join(traceback.format_stack(frame, limit=3))


def kill_thread(thread_id: int, only_if_safe: bool) -> bool:
    """Raise Killed in a thread as soon as it next runs Python code. Whether it will be."""
    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1)  # so that the thread cannot move on between the look and the kill
    try:
        if only_if_safe and not frames.is_safe_to_interrupt(frames.of_thread(thread_id)):
            return False
        thread, error = ctypes.c_ulong(thread_id), ctypes.py_object(Killed)
        return bool(ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error))
    finally:
        sys.setswitchinterval(interval_s)
