"""A live cluster's status as a page, once or again and again."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from fakecluster.formats.values import printable
from fakecluster.spec.units import format_clock
from fakecluster.tools.live.control import Message, ask
from fakecluster.tools.live.directory import Entry

_INTERVAL_S = 1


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
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    def safe(text: str) -> str:
        return "\n".join(printable(line.expandtabs(), 10_000) for line in text.split("\n"))

    console = Console(file=sys.stdout)
    if not sys.stdout.isatty() or console.is_dumb_terminal:
        yield lambda text: print(safe(text), end="\n\n", flush=True)
        return
    with Live(console=console, screen=True, auto_refresh=False) as live:
        yield lambda text: live.update(Text(safe(text)), refresh=True)
