"""A live cluster's status as a page, once or again and again."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator

from fakecluster.formats.values import printable
from fakecluster.spec.units import format_clock
from fakecluster.tools.live.control import Message, ask
from fakecluster.tools.live.directory import Entry

_INTERVAL_S = 1
_OPEN_SCREEN, _CLEAR, _CLOSE_SCREEN = "\x1b[?1049h", "\x1b[H\x1b[J", "\x1b[?1049l"


def page(answer: Message) -> str:
    """A heading, what `ray status` prints, and why things are as they are."""
    status = answer["status"]
    heading = (
        f"{status['name']} at {format_clock(status['time_s'])}: "
        f"autoscaler {status['autoscaler'] or 'off'}, speed {status['speed']:g}"
    )
    return "\n\n".join(filter(None, (heading, status["text"].strip(), answer["explanation"])))


def answers(entry: Entry, verbose: bool) -> Iterator[Message]:
    while True:
        yield ask(entry, "status", verbose=verbose)
        time.sleep(_INTERVAL_S)


@contextlib.contextmanager
def screen() -> Iterator[Callable[[str], None]]:
    """Shows each page in place of the last on a terminal, and after it anywhere else."""

    def lines_of(text: str) -> list[str]:
        return [printable(line.expandtabs(), 10_000) for line in text.split("\n")]

    def redraw(text: str) -> None:
        columns, rows = shutil.get_terminal_size()
        lines = [part for line in lines_of(text) for part in textwrap.wrap(line, columns) or [""]]
        print(_CLEAR + "\n".join(lines[:rows]), end="", flush=True)

    if not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
        yield lambda text: print(*lines_of(text), sep="\n", end="\n\n", flush=True)
        return
    print(_OPEN_SCREEN, end="")
    try:
        yield redraw
    finally:
        print(_CLOSE_SCREEN, end="", flush=True)
