"""Gloo's real connections between workers: on loopback only, and closed when a worker dies."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_OPEN_FILES = Path("/proc/self/fd")
PATCHES = PatchTable()
frames.take_after_caller(__name__)


@PATCHES.function("torch.distributed.distributed_c10d:ProcessGroupGloo.__init__")
def _construct_on_loopback(
    group: Any,
    store: Any,
    rank: int,
    size: int,
    *args: Any,
    host: Host,
    original: Any,
    **kwargs: Any,
) -> Any:
    """Make a group listen on loopback, and not at this machine's name."""
    timeout = args[0] if args else kwargs.get("timeout")
    if not (isinstance(timeout, timedelta) and host.session and host.kernel.on_strand()):
        return original(group, store, rank, size, *args, **kwargs)
    options = type(group)._Options()
    older = set(_pollers())
    options._devices = [type(group).create_device(hostname="127.0.0.1")]
    options._timeout = timeout
    links = _Links(options._devices, set(_pollers()) - older)
    if (process := host.switch.current) is not host.main:
        process.children.append(links.hang_up)
    return original(group, store, rank, size, options)


class _Links:
    """One member's sockets. Gloo hides them, but Linux lists those that its device polls."""

    def __init__(self, devices: list[Any], pollers: set[str]) -> None:
        self._devices = devices  # while they live, no other file gets a poller's number
        self._pollers = pollers

    def hang_up(self) -> None:
        """Shut the sockets down, as a process's end does. Peers then get gloo's own error."""
        for poller in self._pollers:
            with contextlib.suppress(OSError):
                polled = (_OPEN_FILES.with_name("fdinfo") / poller).read_text()
                for descriptor in re.findall(r"^tfd: *(\d+)", polled, re.MULTILINE):
                    _shut_down(int(descriptor))


def _pollers() -> Iterator[str]:
    for file in _OPEN_FILES.glob("*"):
        with contextlib.suppress(OSError):
            if "eventpoll" in os.readlink(file):
                yield file.name


def _shut_down(descriptor: int) -> None:
    """End a connection, but leave its descriptor open for gloo to close."""
    with contextlib.suppress(OSError):
        view = socket.socket(fileno=descriptor)
        try:
            view.getpeername()  # an error for the listener, whose loop would never rest again
            view.shutdown(socket.SHUT_RDWR)
        finally:
            view.detach()
