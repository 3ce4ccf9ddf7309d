"""A thread that compiled code starts in a worker belongs to that worker.

Python does not tell when such a thread enters it. So the thread joins its process when it calls
Ray, or when the user's code on it uses the clock, a lock, the pid or the environment variables.
"""

from __future__ import annotations

import ctypes
import threading
from types import FrameType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.stand_ins import refusal
from fakecluster.real_time import real
from fakecluster.sim.apart.thread_marks import ThreadMarks, native_name
from fakecluster.sim.kernel import activity, frames
from fakecluster.sim.kernel.native_work import is_native
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

# A library's pool serves all workers here, whichever started it. By the start of its threads'
# names: the class of the actors whose work it does.
_KNOWN_POOLS = {"Daft-Scheduler": "RemoteFlotillaRunner", "DAFT": "RaySwordfishActor"}
_LOOKS, _STILL_S = 50, 0.005
PATCHES = PatchTable()
frames.take_after_caller(__name__)


class NativeThreads:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._kernel = host.kernel
        self._marks = ThreadMarks(host.main)

    def install(self, patches: Patches) -> None:
        kernel, switch, put_mark_on = self._kernel, self._kernel.on_switch, self._marks.put_on

        def mark_and_switch(process: Process) -> None:
            put_mark_on(process)
            switch(process)

        kernel.on_switch, kernel.on_bystander = mark_and_switch, self.join_for_users_code
        PATCHES.apply(patches, threads=self)

    def join_in(self) -> None:
        """Make the calling thread, which is about to use Ray, a strand of the process it serves."""
        if not _is_native():
            return self._kernel.join_in(self._busy_owner())
        owner = self._busy_owner() or self._blocked_process() or self._marks.read()
        if owner is None and not self._marks.are_readable:
            owner = self._host.main
        if owner is None or not owner.alive:
            raise refusal("Calling Ray on a thread of compiled code whose worker has ended")
        return self._join(owner)

    def join_its_worker(self) -> None:
        if not self._kernel.inside() and _is_native():
            owner = self._busy_owner() or self._blocked_process()
            if owner is not None and owner is not self._host.main:
                self._join(owner)

    def join_for_users_code(self, frame: FrameType | None = None) -> None:
        """A library's own callbacks, such as Arrow's reads of a file, need no turn."""
        if not self._kernel.inside() and frames.verdict_on(frame or frames.caller(1), _is_users):
            self.join_its_worker()

    def _join(self, owner: Process) -> None:
        if self._kernel.inside():  # Python makes a lock for a thread when it is first asked for it
            return
        # Python would free the thread's state whenever it returns to compiled code, but the
        # watchdog keeps a pointer to that.
        ctypes.pythonapi.PyGILState_Ensure()
        waits = self._kernel.real_waits
        waits.native_work.takes_part = waits.are_frequent = True
        self._kernel.join_in(owner)

    def _busy_owner(self) -> Process | None:
        """The process that the calling thread belongs to, if that can have given it work."""
        name, session = native_name(), self._host.session
        kind = next((kind for start, kind in _KNOWN_POOLS.items() if name.startswith(start)), "")
        for worker in list(session.runtime.workers.by_pid.values()) if kind and session else ():
            if worker.actor and worker.actor.class_name.endswith(kind):
                return worker
        creator: Process | None = self._marks.read()
        if creator is None or not creator.alive:
            return None
        return creator if creator.actor or creator.task or not creator.is_worker else None

    def _blocked_process(self) -> Process | None:
        """A pool outlives the task that started it, and then serves whoever waits for it."""
        kernel = self._kernel
        for _ in range(_LOOKS):  # it may still be on its way from giving the work to waiting
            if (holder := kernel.running()) is None:
                break
            place = _place_of(holder.thread_id)
            real.sleep(_STILL_S)
            is_still = place == _place_of(holder.thread_id) and kernel.running() is holder
            if is_still and activity.is_asleep(holder.native_id):
                blocked: Process = holder.owner
                return blocked
        owners = {wait.strand.owner for wait in kernel.real_waits.holders()}
        return owners.pop() if len(owners) == 1 else None


@PATCHES.function("ray._private.client_mode_hook:client_mode_should_convert")
def _join_for_ray(*args: Any, original: Any, threads: NativeThreads, **kwargs: Any) -> Any:
    """Ray's functions ask this first, also those that never start a cluster."""
    threads.join_its_worker()
    return original(*args, **kwargs)


@PATCHES.function("os:environ.encodekey", optional=True)  # a test may have put a dict in its place
def _join_for_variable(key: str, *, original: Any, threads: NativeThreads) -> Any:
    """Each use of an environment variable begins here."""
    threads.join_for_users_code()
    return original(key)


def _is_native() -> bool:
    return is_native(threading.current_thread())


def _is_users(module: str, path: str) -> bool | None:
    return frames.is_simulated(module, path) and frames.is_user_code(module, path)


def _place_of(thread_id: int) -> object:
    frame = frames.of_thread(thread_id)
    return frame and (frame, frame.f_lasti)
