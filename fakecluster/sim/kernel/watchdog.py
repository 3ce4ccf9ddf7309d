"""Watches the baton's holder from a thread of its own: has it blocked, ended, or begun to spin?"""

from __future__ import annotations

import _thread
import ctypes
import sys
from types import FrameType
from typing import TYPE_CHECKING

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.activity import is_asleep
from fakecluster.sim.kernel.strand import Killed, Strand, closed_gate
from fakecluster.sim.kernel.wait_causes import WaitCause, cause_of, place_of

if TYPE_CHECKING:
    from fakecluster.sim.kernel.kernel import Kernel

_LOOK_S, _QUICK_LOOK_S = 0.02, 0.002  # before and after a strand has had to give way
_QUIET_LOOKS = 2  # one look may miss work that passes from thread to thread
_IMPORT_GRACE_S = 2.0  # its lock would stop the others for real


class Watchdog:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._stop, self._stopped = closed_gate(), closed_gate()
        self._turn = -1
        self._place: object = None
        self._looked_s = self._cpu_s = 0.0
        # How long the holder has computed in this turn, and has been blocked while nothing
        # worked, and while another thread or a child did.
        self._computed_s = self._quiet_s = self._busy_s = 0.0
        self._quiet_looks = 0
        _thread.start_new_thread(self._watch, ())

    def close(self) -> None:
        self._stop.release()
        self._stopped.acquire()

    def _watch(self) -> None:
        waits = self._kernel.real_waits
        waits.watchdog_id = _thread.get_native_id()
        try:
            while not self._stop.acquire(timeout=_QUICK_LOOK_S if waits.are_frequent else _LOOK_S):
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
            self._turn, self._place = turn if strand else -1, None
            self._computed_s = self._quiet_s = self._busy_s = self._quiet_looks = 0
            return
        frame = frames.of_thread(strand.thread_id)
        if frame is None:
            kernel.take_baton(strand, turn, None)
            return
        previous, self._place = self._place, (frame.f_code, frame.f_lasti)
        if previous not in (None, self._place) or not is_asleep(strand.native_id):
            self._computed_s += min(used_s, passed_s)
            self._quiet_looks = 0
            kernel.on_long_turn(strand, self._computed_s)
        elif cause := self._cause_to_give_way(strand, frame, passed_s):
            cause.place, cause.quiet_s, cause.busy_s = place_of(frame), self._quiet_s, self._busy_s
            kernel.take_baton(strand, turn, frame, cause)

    def _cause_to_give_way(
        self, strand: Strand, frame: FrameType, passed_s: float
    ) -> WaitCause | None:
        """What the blocked holder waits for, if it has kept the others waiting long enough."""
        waits = self._kernel.real_waits
        stack = list(frames.stack(frame))
        is_simulated = frames.verdict_on(frame, frames.is_simulated)
        if not is_simulated or any(map(frames.is_debugger, stack)):
            return None
        if waits.is_own_command_running():  # however slowly it starts
            return None
        if waits.does_anything_work():
            self._busy_s, self._quiet_looks = self._busy_s + passed_s, 0
        else:
            self._quiet_looks += 1
            self._quiet_s += passed_s if self._quiet_looks >= _QUIET_LOOKS else 0
        if self._quiet_s < _IMPORT_GRACE_S and any(map(frames.is_import, stack)):
            return None
        cause = cause_of(strand, frame)
        return None if waits.keeps_baton(strand, cause, self._quiet_s, self._busy_s) else cause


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
