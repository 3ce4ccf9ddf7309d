"""A line on stderr that says how far a long command has come."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator

_QUIET_S = 2  # a command that is quicker shows nothing
_TERMINAL_INTERVAL_S = 0.25
_LOG_INTERVAL_S = 10
_ERASE_LINE = "\r\x1b[K"


@contextlib.contextmanager
def showing_progress(describe: Callable[[], str]) -> Iterator[None]:
    """Call `describe` now and then from a thread. Enter it outside the simulation."""
    stream, finished = sys.stderr, threading.Event()
    redraw = stream.isatty()

    def show() -> None:
        delay_s: float = _QUIET_S
        with contextlib.suppress(OSError):  # losing the progress line must not end the run
            while not finished.wait(delay_s):
                delay_s = _TERMINAL_INTERVAL_S if redraw else _LOG_INTERVAL_S
                if text := describe():
                    stream.write(f"{_ERASE_LINE}{text}" if redraw else f"{text}\n")
                    stream.flush()
            if redraw and delay_s != _QUIET_S:
                stream.write(_ERASE_LINE)
                stream.flush()

    thread = threading.Thread(target=show, name="progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
