"""Holds back Ctrl-C and timeouts while the simulator is in the middle of a change.

In Ray that work is C++, which a Python signal handler cannot enter. An exception there would leave
the books unbalanced, and in an ObjectRef's destructor it would be lost, or crash the process. In an
import of ours, libraries would turn it into an ImportError.
"""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
_real_signal, _real_getsignal = signal.signal, signal.getsignal
PATCHES = PatchTable()

Handler = Callable[[int, FrameType | None], object]


class Patient:
    """A signal handler that waits for a safe place."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        importing = frames.import_of_ours(frame)
        is_safe = importing is None and frames.is_safe_to_interrupt(frame)
        # A second signal, which finds the first still waiting, is not held back.
        if is_safe or sys.getprofile() is not None:
            self.handler(number, frame)
        else:
            self.call_later(number, importing)

    def call_later(self, number: int, after: FrameType | None = None) -> None:
        """At the next safe place, once the frame `after` has returned."""

        def watch(frame: FrameType, event: str, _: object) -> None:
            nonlocal after
            if after is not None:
                after = None if frame is after and event == "return" else after
            elif frames.is_safe_to_interrupt(frame):
                sys.setprofile(None)
                self.handler(number, frame)

        sys.setprofile(watch)


def _plain(handler: Any) -> Any:
    return handler.handler if isinstance(handler, Patient) else handler


def set_handler(number: int, handler: Any) -> Any:
    """`signal.signal`, for the main process."""
    is_held = number in _SIGNALS and callable(handler) and not isinstance(handler, Patient)
    return _plain(_real_signal(number, Patient(handler) if is_held else handler))


@PATCHES.function("signal:getsignal")
def _get_handler(number: int) -> Any:
    """A program must get back the handler that it has set."""
    return _plain(_real_getsignal(number))


def install(patches: Patches) -> None:
    def stop_holding_back(number: int) -> None:
        if callable(handler := _plain(_real_getsignal(number))):
            _real_signal(number, handler)

    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if not isinstance(handler := _real_getsignal(number), Patient):
                patches.callback(stop_holding_back, number)
                if callable(handler):
                    set_handler(number, handler)
        PATCHES.apply(patches)
