"""How a command that runs until it is stopped comes to its end."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def until_signalled() -> Iterator[Callable[[], bool]]:
    """End the block quietly at Ctrl-C, SIGTERM or a hang-up. More of them do not cut that short.

    The block is given a way to ask, since code that it calls may swallow the KeyboardInterrupt.
    """
    pid, is_stopping = os.getpid(), False

    def stop(number: int, _: object) -> None:
        nonlocal is_stopping
        if os.getpid() != pid:  # a script's forked child must not clean up for us
            os._exit(128 + number)
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as handlers, contextlib.suppress(KeyboardInterrupt):
        for number in numbers:
            handlers.callback(signal.signal, number, signal.signal(number, stop))
        yield lambda: is_stopping
