"""Event loops wait on the kernel: ours, and those that are older than the simulation."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import select
import selectors
import signal
import socket
import weakref
from _thread import get_ident
from typing import Any

from fakecluster.real_time import real
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Killed, Released, Strand
from fakecluster.sim.kernel.wait_causes import Awaited
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.clocks import UPTIME_S
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

_REAL_SLICE_S = 0.005  # outside a simulation, since nothing can wake a loop without a pipe
_Selector: Any = getattr(selectors, "PollSelector", selectors.SelectSelector)  # needs no descriptor
_Loop: Any = asyncio.selector_events.BaseSelectorEventLoop
_real_run_once, _real_write_to_self = _Loop._run_once, _Loop._write_to_self
_PARKING = "_fakecluster_parking"
short_lived: tuple[str, ...] = ()  # packages whose loops end with the cluster, even the driver's
PATCHES = PatchTable()
frames.take_after_caller(__name__)


class _Parking:
    """Stands around a loop's selector."""

    def __init__(self, selector: selectors.BaseSelector, own_pipes: int) -> None:
        self.selector = selector
        self.waiting_for = "an asyncio event"
        self.kernel: Kernel | None = None  # whose clock the loop's timers are on
        self._own_pipes = own_pipes
        self._waiter: Strand | None = None
        self._woken = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.selector, name)

    def select(self, timeout: float | None = None) -> Any:
        if (kernel := self.kernel) is None:
            slice_s = _REAL_SLICE_S if timeout is None else min(timeout, _REAL_SLICE_S)
            return self.selector.select(timeout if self._own_pipes else slice_s)
        has_files = bool(self.selector.get_map())
        events = self.selector.select(0) if has_files else []
        if events or timeout == 0:
            kernel.poll()
            return events
        with contextlib.suppress(Released):
            self._park(kernel, timeout and max(timeout, 1e-9))
        return self.selector.select(0) if has_files else []

    def wake(self) -> None:
        self._woken = True
        if self.kernel is not None and (waiter := self._waiter) is not None:
            self.kernel.wake_from_anywhere(waiter)

    def _park(self, kernel: Kernel, timeout: float | None) -> None:
        keys = list(self.selector.get_map().values())[self._own_pipes :]
        self._waiter = kernel.current
        try:
            if not keys:
                kernel.wait(lambda: self._woken, self.waiting_for, timeout)
                return
            files = select.poll()  # the watchdog's own, as one is not for two threads
            for key in keys:
                reads, writes = (
                    key.events & selectors.EVENT_READ,
                    key.events & selectors.EVENT_WRITE,
                )
                files.register(key.fd, (reads and select.POLLIN) | (writes and select.POLLOUT))

            def has_news() -> bool:
                with contextlib.suppress(RuntimeError):  # another thread is asking
                    self._woken = self._woken or bool(files.poll(0))
                return self._woken

            awaited = max((_awaited_on(key.fd) for key in keys), key=list(Awaited).index)
            with kernel.real_waits.watching(kernel.current, has_news, awaited):
                kernel.wait(lambda: self._woken, self.waiting_for, timeout)
        finally:
            self._waiter, self._woken = None, False


def _awaited_on(descriptor: int) -> Awaited:
    try:
        view = socket.socket(fileno=descriptor)
    except OSError:  # a pipe
        return Awaited.CHILD
    try:
        is_listening = view.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        return Awaited.NOTHING if is_listening else Awaited.MESSAGE
    finally:
        view.detach()


def _parking(loop: Any) -> _Parking:
    if _PARKING not in vars(loop):
        vars(loop)[_PARKING] = _Parking(loop._selector, own_pipes=loop._internal_fds)
    parking: _Parking = vars(loop)[_PARKING]
    return parking


def _now_s(kernel: Kernel | None) -> float:
    return real.monotonic() if kernel is None else UPTIME_S + kernel.clock.now


def _move_to(loop: Any, kernel: Kernel | None) -> None:
    """Its timers keep the time that they have left."""
    parking = _parking(loop)
    shift_s = _now_s(kernel) - _now_s(parking.kernel)
    for timer in loop._scheduled:
        timer._when += shift_s
    parking.kernel, loop._clock_resolution = kernel, 1e-7  # floats are coarse, far from zero
    if kernel is not None:
        _simulated_loops.add(loop)


def _time(loop: Any) -> float:
    """A loop is on the clock of the thread that runs it."""
    kernel = callers.active
    if loop._thread_id in (None, get_ident()):
        kernel = kernel if kernel is not None and kernel.inside() else None
        if _parking(loop).kernel is not kernel:
            _move_to(loop, kernel)
    return _now_s(_parking(loop).kernel)


def _run_once(loop: Any) -> None:
    callers.rejoin()
    loop.time()
    selector, loop._selector = loop._selector, _parking(loop)
    try:
        _real_run_once(loop)
    except Killed:
        # Whoever runs it until something is complete will also end its coroutines.
        if not any(f.f_code.co_name == "run_until_complete" for f in frames.stack(frames.caller())):
            _end_coroutines(loop)
        raise
    finally:
        loop._selector = selector


def _end_coroutines(loop: Any) -> None:
    """Left to the garbage collector, their finally blocks would run in another process."""
    for coroutine in asyncio.all_tasks(loop):
        coroutine._log_destroy_pending = False  # type: ignore[attr-defined]
        with contextlib.suppress(BaseException):
            coroutine.get_coro().close()


def _write_to_self(loop: Any) -> None:
    if _PARKING in vars(loop):
        _parking(loop).wake()
    _real_write_to_self(loop)


_simulated_loops: weakref.WeakSet[Any] = weakref.WeakSet()


class VirtualLoop(asyncio.SelectorEventLoop):
    """The stock loop on virtual time. It opens no descriptor, so async actors are cheap."""

    def __init__(self) -> None:
        self._replaced_handlers: dict[int, Any] = {}
        super().__init__(_Selector())
        _parking(self)

    time, _run_once = _time, _run_once

    def serve_until_killed(self) -> None:
        """As the loop of a process. A deadlock's report leaves out its wait for work."""
        _parking(self).waiting_for = ""
        asyncio.set_event_loop(self)
        try:
            self.run_forever()
        finally:
            _end_coroutines(self)
            asyncio.set_event_loop(None)
            self.close()
            # A task that is collected during a later test would report its exception there.
            self.set_exception_handler(lambda *_: None)

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not isinstance(context.get("exception"), Killed):  # a dead process says nothing
            super().call_exception_handler(context)

    def add_signal_handler(self, sig: int, callback: Any, *args: Any) -> None:  # type: ignore[override]
        kernel = callers.active
        if kernel and kernel.current is not kernel.main and not kernel.current.is_main_thread:
            raise RuntimeError("set_wakeup_fd only works in main thread of the main interpreter")
        previous = signal.signal(sig, lambda *_: self.call_soon_threadsafe(callback, *args))
        self._replaced_handlers.setdefault(sig, previous)

    def remove_signal_handler(self, sig: int) -> bool:
        if is_ours := sig in self._replaced_handlers:
            signal.signal(sig, self._replaced_handlers.pop(sig))
        return is_ours

    def close(self) -> None:
        super().close()
        for sig in list(self._replaced_handlers):
            self.remove_signal_handler(sig)

    def __del__(self) -> None:
        """There is nothing to close, and a worker's loop ends with its process."""

    def _write_to_self(self) -> None:
        _parking(self).wake()

    def _make_self_pipe(self) -> None:
        """Other threads wake the loop through the kernel instead."""

    def _close_self_pipe(self) -> None:
        """There is none."""


def install(kernel: Kernel, patches: Patches) -> None:
    def return_loops_to_real_time() -> None:
        for loop in list(_simulated_loops):
            if _parking(loop).kernel is kernel and not loop.is_closed():
                _move_to(loop, None)
        _simulated_loops.clear()

    patches.callback(return_loops_to_real_time)
    PATCHES.apply(patches, kernel=kernel)


_LOOP = "asyncio.selector_events:BaseSelectorEventLoop"
PATCHES.value(f"{_LOOP}.time", _time, "A simulated loop's timers are on the virtual clock.")
PATCHES.value(f"{_LOOP}._run_once", _run_once, "A simulated loop waits on the kernel.")
PATCHES.value(f"{_LOOP}._write_to_self", _write_to_self, "The kernel wakes such a loop.")


@PATCHES.on_import("asyncio:get_event_loop_policy")
def _make_virtual_loops(*, original: Any, kernel: Kernel, patches: Patches) -> None:
    """A worker's loop needs no descriptors. Whichever class of policy is in force is patched."""
    policy = type(original())
    real_new = policy.new_event_loop

    def new_event_loop(self: asyncio.AbstractEventLoopPolicy) -> asyncio.AbstractEventLoop:
        # The driver's may outlive the simulation, so it gets the stock loop.
        is_workers = kernel.on_strand() and kernel.current.owner is not kernel.main.owner
        askers = map(frames.module_of, itertools.islice(frames.stack(frames.caller(1)), 2))
        is_short_lived = kernel.on_strand() and any(m.startswith(short_lived) for m in askers)
        return VirtualLoop() if is_workers or is_short_lived else real_new(self)

    patches.attribute(policy, "new_event_loop", new_event_loop)


@PATCHES.on_import("asyncio:get_event_loop_policy")
def _give_each_process_a_loop(*, original: Any, patches: Patches) -> None:
    """A worker's code runs on its main thread in Ray, where Python makes a loop on demand."""
    policy = type(original())
    real_get, real_set = policy.get_event_loop, policy.set_event_loop
    loops: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    def process() -> object | None:
        kernel = callers.active
        strand = kernel.current if kernel and kernel.on_strand() else None
        return strand.owner if strand and strand.is_main_thread else None

    def get_event_loop(self: Any) -> Any:
        if (owner := process()) is None:
            return real_get(self)
        if owner not in loops:
            loops[owner] = VirtualLoop()
        if loops[owner] is None:
            raise RuntimeError("There is no current event loop in thread 'MainThread'.")
        return loops[owner]

    def set_event_loop(self: Any, loop: Any) -> None:
        if (owner := process()) is None:
            real_set(self, loop)
        else:
            loops[owner] = loop

    patches.attribute(policy, "get_event_loop", get_event_loop)
    patches.attribute(policy, "set_event_loop", set_event_loop)
