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
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_OPEN_FILES = Path("/proc/self/fd")
frames.take_after_caller(__name__)


def install(host: Host, patches: Patches, group_class: Any) -> None:
    """`group_class` is torch's ProcessGroupGloo, which would listen at this machine's name."""
    construct = group_class.__init__

    def construct_on_loopback(
        group: Any, store: Any, rank: int, size: int, *args: Any, **kwargs: Any
    ) -> Any:
        timeout = args[0] if args else kwargs.get("timeout")
        if not (isinstance(timeout, timedelta) and host.session and host.kernel.on_strand()):
            return construct(group, store, rank, size, *args, **kwargs)
        options = group_class._Options()
        older = set(_pollers())
        options._devices = [group_class.create_device(hostname="127.0.0.1")]
        options._timeout = timeout
        links = _Links(options._devices, set(_pollers()) - older)
        if (process := host.switch.current) is not host.main:
            process.children.append(links.hang_up)
        return construct(group, store, rank, size, options)

    patches.attribute(group_class, "__init__", construct_on_loopback)


class _Links:
    """One member's sockets. Gloo hides them, but Linux lists those that its device polls."""

    def __init__(self, devices: list[Any], pollers: set[str]) -> None:
        self._devices = devices  # while they live, no other file gets a poller's number
        self._pollers = pollers

    def hang_up(self) -> None:
        """As the end of a real process does, so that a peer's wait ends in gloo's own error."""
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
    """The descriptor stays open, since it is gloo's to close."""
    with contextlib.suppress(OSError):
        view = socket.socket(fileno=descriptor)
        try:
            view.getpeername()  # an error for the listener, whose loop would never rest again
            view.shutdown(socket.SHUT_RDWR)
        finally:
            view.detach()
