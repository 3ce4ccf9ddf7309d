"""An asyncio event loop that waits on the kernel."""

from __future__ import annotations

import asyncio
import selectors
import signal
import weakref
from time import monotonic
from typing import Any

from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching import callers
from fakecluster.sim.patching.undo import Patches

_REAL_IO_SLICE_S = 0.005
_Selector: Any = getattr(selectors, "PollSelector", selectors.SelectSelector)  # needs no descriptor


class _ParkingSelector(_Selector):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._waiter: Strand | None = None
        self._woken = False
        self.waiting_for = "an asyncio event"

    def select(self, timeout: float | None = None) -> Any:
        kernel = callers.active
        if kernel is None or not kernel.on_strand():
            return super().select(_real_slice(timeout))
        if self.get_map():
            # Real sockets: virtual time keeps step with real time while they are open.
            events = super().select(_real_slice(timeout))
            kernel.sleep(0 if events else _real_slice(timeout))
            return events
        if timeout == 0:
            kernel.poll()
            return []
        self._waiter = kernel.current
        try:
            kernel.wait(lambda: self._woken, self.waiting_for, timeout and max(timeout, 1e-9))
        finally:
            self._waiter, self._woken = None, False
        return []

    def wake(self) -> None:
        self._woken = True
        if callers.active is not None and (waiter := self._waiter) is not None:
            callers.active.wake_from_anywhere(waiter)


def _real_slice(timeout: float | None) -> float:
    return _REAL_IO_SLICE_S if timeout is None else min(timeout, _REAL_IO_SLICE_S)


class VirtualLoop(asyncio.SelectorEventLoop):
    """The stock loop on virtual time. It opens no descriptor, so async actors are cheap."""

    def __init__(self) -> None:
        self._replaced_handlers: dict[int, Any] = {}
        self._parking = _ParkingSelector()
        super().__init__(self._parking)
        self._clock_resolution = 1e-7  # far from zero, floats are coarser than a nanosecond

    def time(self) -> float:
        kernel = callers.active
        return kernel.clock.now if kernel is not None and kernel.inside() else monotonic()

    def name_idle_wait(self, what: str) -> None:
        """What a deadlock report says that the idle loop waits for; empty leaves it out."""
        self._parking.waiting_for = what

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
        self._parking.wake()

    def _make_self_pipe(self) -> None:
        """Other threads wake the loop through the kernel instead."""

    def _close_self_pipe(self) -> None:
        """There is none."""


def install(patches: Patches) -> None:
    policy = type(asyncio.get_event_loop_policy())
    real = policy.new_event_loop

    def new_event_loop(self: asyncio.AbstractEventLoopPolicy) -> asyncio.AbstractEventLoop:
        # Whoever asks: the loop that pytest-asyncio makes will run the user's coroutines.
        on_strand = callers.active is not None and callers.active.on_strand()
        return VirtualLoop() if on_strand else real(self)

    patches.attribute(policy, "new_event_loop", new_event_loop)
    patches.attribute(asyncio.get_event_loop_policy(), "_local", policy._Local())  # type: ignore[attr-defined]
    _give_each_process_a_loop(policy, patches)


def _give_each_process_a_loop(policy: Any, patches: Patches) -> None:
    """A worker's code runs on its main thread in Ray, where Python makes a loop on demand."""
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
