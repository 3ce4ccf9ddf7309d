"""Locks whose waiters give up the baton. Event, Semaphore, Queue and Future are built on them."""

from __future__ import annotations

import _thread
import functools
import queue
import threading
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Released, Strand
from fakecluster.sim.patching.callers import kernel_for_caller, rejoin
from fakecluster.sim.patching.table import PatchTable

_RealSimpleQueue = queue.SimpleQueue
PATCHES = PatchTable()
FACTORIES = PatchTable()  # apart, since modules' copies of these are rebound too
frames.take_after_caller(__name__)


class VirtualLock:
    """Wraps a real lock, so it still works for real threads and after the simulation."""

    def __init__(self, real: _thread.LockType | None = None) -> None:
        self.real = real or _thread.allocate_lock()
        self._waiters: list[tuple[Kernel, Strand]] = []

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        __tracebackhide__ = True
        if self.real.acquire(False):
            return True
        kernel = kernel_for_caller(to_wait=True)
        if kernel is None:
            return self._acquire_for_real(blocking, timeout)
        if not blocking:
            kernel.poll()
            return False
        waiter, started_s = (kernel, kernel.current), kernel.clock.now
        self._waiters.append(waiter)
        try:
            take = functools.partial(self.real.acquire, False)
            return kernel.wait(take, "a lock or event", None if timeout < 0 else timeout)
        except Released:
            left_s = max(0, started_s + timeout - kernel.clock.now)
        finally:
            self._waiters.remove(waiter)
        return self._acquire_for_real(True, left_s if timeout >= 0 else -1)

    def _acquire_for_real(self, blocking: bool, timeout: float) -> bool:
        is_taken = self.real.acquire(blocking, timeout)
        if is_taken:  # it may have been given work; one that only times out stays outside
            rejoin()
        return is_taken

    def release(self) -> None:
        self.real.release()
        for kernel, strand in list(self._waiters):
            kernel.wake_from_anywhere(strand)

    def locked(self) -> bool:
        return self.real.locked()

    def _at_fork_reinit(self) -> None:
        self.real = _thread.allocate_lock()
        self._waiters = []

    __enter__ = acquire_lock = acquire
    release_lock, locked_lock = release, locked

    def __exit__(self, *_: object) -> None:
        self.release()


class VirtualRLock(threading._PyRLock):  # type: ignore[name-defined,misc]
    def __init__(self) -> None:
        super().__init__()
        self._block = VirtualLock()


KINDS = ((_thread.LockType, VirtualLock), (type(_thread.RLock()), VirtualRLock))


def _factory(module: str, name: str, real: Any, virtual: type) -> type:
    """Stands in for a class: makes the virtual kind for simulated callers, else the real kind."""
    kinds = (type(real()), virtual)

    class Factory(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not stand_in:  # a subclass
                return super().__call__(*args, **kwargs)
            return virtual() if kernel_for_caller(to_wait=True) else real()

        def __instancecheck__(cls, instance: object) -> bool:
            if cls is stand_in:
                return isinstance(instance, kinds)
            return super().__instancecheck__(instance)

    stand_in = Factory(name, (virtual,), {"__module__": module})
    return stand_in


_Lock = _factory("threading", "Lock", _thread.allocate_lock, VirtualLock)
_RLock = _factory("threading", "RLock", threading.RLock, VirtualRLock)
_SimpleQueue = _factory("queue", "SimpleQueue", _RealSimpleQueue, vars(queue)["_PySimpleQueue"])
_GIVES_WAY = "A strand that waits for it must give up the baton."
FACTORIES.value("threading:Lock", _Lock, _GIVES_WAY)
FACTORIES.value("threading:RLock", _RLock, _GIVES_WAY)
FACTORIES.value("queue:SimpleQueue", _SimpleQueue, _GIVES_WAY)
PATCHES.value("threading:_allocate_lock", _Lock, "Older conditions make their waiters through it.")


@PATCHES.function("functools:cached_property.__get__", before=(3, 12))
def _get_without_lock(cached: Any, instance: Any, owner: Any = None, *, original: Any) -> Any:
    """As from Python 3.12 on. Before, one real lock served every instance, in every process."""
    if instance is None or cached.attrname is None or not hasattr(instance, "__dict__"):
        return original(cached, instance, owner)
    if cached.attrname not in vars(instance):
        vars(instance)[cached.attrname] = cached.func(instance)
    return vars(instance)[cached.attrname]
