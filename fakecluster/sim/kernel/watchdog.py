"""Watches the baton's holder from a thread of its own: has it blocked, ended, or begun to spin?"""

from __future__ import annotations

import _thread
import ctypes
import sys
from types import FrameType
from typing import TYPE_CHECKING

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.real_waits import is_asleep
from fakecluster.sim.kernel.strand import Killed, Strand, closed_gate

if TYPE_CHECKING:
    from fakecluster.sim.kernel.kernel import Kernel

_LOOK_S, _QUICK_LOOK_S = 0.02, 0.002  # before and after a run's first real wait
# A wait this short keeps the baton, so that a run which calls `git` or `ray status` still repeats.
_GRACE_S = 0.25
_LONG_GRACE_S = 2.0  # in an import, or while C threads compute, perhaps for the holder
_IDLE_CPU_SHARE = 0.1
_SPIN_LOOK_S = 0.1


class Watchdog:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._stop, self._stopped = closed_gate(), closed_gate()
        self._turn = -1
        self._place: object = None
        self._looked_s = self._cpu_s = self._turn_cpu_s = self._spin_look_s = 0.0
        self._blocked_s = self._still_s = 0.0  # in this turn
        _thread.start_new_thread(self._watch, ())

    def close(self) -> None:
        self._stop.release()
        self._stopped.acquire()

    def _watch(self) -> None:
        waits = self._kernel.real_waits
        try:
            while not self._stop.acquire(timeout=_QUICK_LOOK_S if waits.first else _LOOK_S):
                waits.look_at_sockets()
                self._look()
        finally:
            self._stopped.release()

    def _look(self) -> None:
        kernel = self._kernel
        strand, turn = kernel.running(), kernel.turns
        now_s, cpu_s = real.monotonic(), real.process_time() - real.thread_time()
        passed_s, used_s = now_s - self._looked_s, cpu_s - self._cpu_s
        self._looked_s, self._cpu_s = now_s, cpu_s
        if strand is None or turn != self._turn:
            self._turn, self._turn_cpu_s, self._place = turn if strand else -1, cpu_s, None
            self._blocked_s = self._still_s = 0
            return
        frame = frames.of_thread(strand.thread_id)
        if frame is None:
            kernel.take_baton(strand, turn, None)
            return
        previous, self._place = self._place, (frame.f_code, frame.f_lasti)
        is_idle = used_s < _IDLE_CPU_SHARE * passed_s
        is_still = previous == self._place or (previous is None and is_idle)
        if is_still and is_asleep(strand.native_id):
            self._still_s += passed_s
            self._blocked_s += passed_s if is_idle else 0
            if self._has_waited_enough(strand, frame):
                kernel.take_baton(strand, turn, frame)
        elif now_s > self._spin_look_s:
            self._spin_look_s = now_s + _SPIN_LOOK_S
            kernel.on_long_turn(strand, cpu_s - self._turn_cpu_s)

    def _has_waited_enough(self, strand: Strand, frame: FrameType) -> bool:
        if self._kernel.real_waits.is_own_command_running():  # however slowly it starts
            self._blocked_s = self._still_s = 0
            return False
        is_quick = strand.thread is not None or self._kernel.real_waits.first
        if self._blocked_s <= (0 if is_quick else _GRACE_S) and self._still_s < _LONG_GRACE_S:
            return False
        stack = list(frames.stack(frame))
        if not frames.verdict_on(frame, frames.is_simulated) or any(map(frames.is_debugger, stack)):
            self._blocked_s = self._still_s = 0
            return False
        return self._still_s >= _LONG_GRACE_S or not any(map(frames.is_import, stack))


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
