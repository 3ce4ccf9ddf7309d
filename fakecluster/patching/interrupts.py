"""Holds back Ctrl-C and timeouts while the simulator is in the middle of a change.

In Ray that work is C++, which a Python signal handler cannot enter. An exception there would leave
the books unbalanced, and in an ObjectRef's destructor it would be lost, or crash the process.
"""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from fakecluster.patching.callers import is_user_code
from fakecluster.patching.undo import Patches

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
_CORE = tuple(f"fakecluster.{package}." for package in ("kernel", "world", "runtime", "rayside"))
# Where the core may stay for long: the kernel's wait, and a tick of Ray's autoscaler.
_OPENINGS = ("let_signals_in", "_run_once")

_real_signal, _real_getsignal = signal.signal, signal.getsignal


class _Patient:
    """A signal handler that waits for a safe place."""

    def __init__(self, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: FrameType | None) -> None:
        def watch(frame: FrameType, *_: object) -> None:
            if _is_safe(frame):
                sys.setprofile(None)
                self.handler(number, frame)

        # A second signal, which finds the first still waiting, is not held back.
        if _is_safe(frame) or sys.getprofile() is not None:
            self.handler(number, frame)
        else:
            sys.setprofile(watch)


def _is_safe(frame: FrameType | None) -> bool:
    while frame is not None:
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if module.startswith(_CORE):
            return code.co_name in _OPENINGS
        if is_user_code(module, code.co_filename):
            break
        if code.co_name == "__del__":  # such as an actor handle's: Python drops what it raises
            return False
        frame = frame.f_back
    return True


def _plain(handler: Any) -> Any:
    return handler.handler if isinstance(handler, _Patient) else handler


def set_handler(number: int, handler: Any) -> Any:
    """`signal.signal`, for the main process."""
    is_held = number in _SIGNALS and callable(handler)
    return _plain(_real_signal(number, _Patient(handler) if is_held else handler))


def install(patches: Patches) -> None:
    def set_again(setter: Callable[[int, Any], object]) -> None:
        for number in _SIGNALS:
            if callable(handler := _plain(_real_getsignal(number))):
                setter(number, handler)

    if threading.current_thread() is threading.main_thread():
        patches.callback(set_again, _real_signal)
        set_again(set_handler)
        patches.attribute(signal, "getsignal", lambda number: _plain(_real_getsignal(number)))
