"""How a command that runs until it is stopped comes to its end."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator

_GRACE_S = 2.0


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

    def stop(number: int, _: object) -> None:
        nonlocal is_stopping
        if os.getpid() != pid:  # a script's forked child must not clean up for us
            os._exit(128 + number)
        if is_stopping:
            return
        is_stopping = True
        if not has_asked:
            raise KeyboardInterrupt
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
