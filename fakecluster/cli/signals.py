"""How Ctrl-C and SIGTERM bring a command to its end."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from types import FrameType

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.interrupts import Patient

_GRACE_S = 2.0


class Interrupt(KeyboardInterrupt):
    """Unwinds a command, so that its temporary files and its children go too."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raise an Interrupt at Ctrl-C or SIGTERM, at a place where it cannot get lost."""
    previous_hook = sys.unraisablehook

    def raise_again(lost: sys.UnraisableHookArgs) -> None:
        if isinstance(lost.exc_value, Interrupt):  # Python drops what a finalizer raises
            _interrupt.call_later(lost.exc_value.number, after=frames.caller(0))
        else:
            previous_hook(lost)

    numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is in a background job
        numbers.append(signal.SIGINT)
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, sys, "unraisablehook", previous_hook)
        sys.unraisablehook = raise_again
        for number in numbers:
            undo.callback(signal.signal, number, signal.signal(number, _interrupt))
        yield


@contextlib.contextmanager
def until_signalled() -> Iterator[Callable[[], bool]]:
    """End the block quietly at Ctrl-C, SIGTERM or a hang-up. More of them do not cut that short.

    The block is given a way to ask. One that has asked before gets a moment to ask again and stop
    by itself, since a KeyboardInterrupt can arrive in the middle of a switch between strands.
    """
    pid, is_stopping, has_asked = os.getpid(), False, False

    def ask() -> bool:
        nonlocal has_asked
        has_asked = True
        if not is_stopping:
            return False
        signal.setitimer(signal.ITIMER_REAL, 0)
        return True

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal is_stopping
        if os.getpid() != pid:  # a script's forked child must not clean up for us
            os._exit(128 + number)
        if is_stopping:
            return
        is_stopping = True
        if not has_asked:
            return _interrupt(number, frame)
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        handlers.callback(signal.signal, signal.SIGALRM, previous)
        handlers.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        signal.setitimer(signal.ITIMER_REAL, _GRACE_S)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as handlers, contextlib.suppress(KeyboardInterrupt):
        for number in numbers:
            handlers.callback(signal.signal, number, signal.signal(number, stop))
        yield ask


@Patient
def _interrupt(number: int, _: FrameType | None) -> None:
    raise Interrupt(number)
