"""A blocking socket whose bytes travel in memory, and whose waits are on the virtual clock."""

from __future__ import annotations

import errno
import selectors
import socket
import weakref
from typing import Any, NoReturn

from fakecluster.rayside.libraries.network import Address, ConnectionEnd, Network
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Strand

PLAIN_SOCKET = socket.socket  # a test tool may later put another class under that name
frames.take_after_caller(__name__)


class _Inbox:
    """What has arrived for a socket. It is the protocol of that socket's end."""

    def __init__(self, kernel: Kernel) -> None:
        self.unread = bytearray()
        self.has_ended = False
        self.error: Exception | None = None
        self.end = ConnectionEnd(self, lambda function, *args: function(*args))
        self._kernel = kernel
        self._reader: Strand | None = None

    def data_received(self, data: bytes) -> None:
        self.unread += data
        if self._reader is not None:
            self._kernel.wake_from_anywhere(self._reader)

    def connection_lost(self, error: Exception | None) -> None:
        self.has_ended, self.error = True, error
        self.data_received(b"")

    def has_news(self) -> bool:
        return bool(self.unread) or self.has_ended

    def wait(self, timeout_s: float | None) -> None:
        if self.has_news():
            return
        self._kernel.check_caller()
        if timeout_s == 0:
            self._kernel.poll()
            raise BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")
        self._reader = self._kernel.current
        try:
            if not self._kernel.wait(self.has_news, "an HTTP response", timeout_s):
                raise TimeoutError("timed out")
        finally:
            self._reader = None


# Kept here, because a socket can change its class only to one that adds no attributes.
_inboxes: weakref.WeakKeyDictionary[socket.socket, _Inbox] = weakref.WeakKeyDictionary()


def connect(line: socket.socket, network: Network, address: Address) -> None:
    """Make a real socket a `MemorySocket`. It keeps its timeout and its options."""
    if type(line) is not PLAIN_SOCKET:
        raise refusal(f"Reaching a simulated server through {type(line).__name__}")
    inbox = _Inbox(network.kernel)
    network.connect(address, inbox.end)
    _inboxes[line], line.__class__ = inbox, MemorySocket


class MemorySocket(socket.socket):
    """A socket that is connected to a simulated server. Its descriptor is never used."""

    __slots__ = ()

    def send(self, data: Any, flags: int = 0) -> int:
        inbox = _inboxes[self]
        if inbox.has_ended:
            raise inbox.error or BrokenPipeError(errno.EPIPE, "Broken pipe")
        inbox.end.write(data)
        return memoryview(data).nbytes

    def sendall(self, data: Any, flags: int = 0) -> None:
        self.send(data)

    def recv(self, size: int, flags: int = 0) -> bytes:
        inbox = _inboxes[self]
        inbox.wait(0 if flags & socket.MSG_DONTWAIT else self.gettimeout())
        if inbox.error is not None:
            raise inbox.error
        data = bytes(inbox.unread[:size])
        if not flags & socket.MSG_PEEK:
            del inbox.unread[:size]
        return data

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        data = self.recv(nbytes or len(buffer), flags)
        buffer[: len(data)] = data
        return len(data)

    def has_news(self) -> bool:
        """Whether `recv` would return at once."""
        return _inboxes[self].has_news()

    def getsockname(self) -> Any:
        return _inboxes[self].end.get_extra_info("sockname")

    def getpeername(self) -> Any:
        return _inboxes[self].end.get_extra_info("peername")

    def shutdown(self, how: int) -> None:
        end = _inboxes[self].end
        (end.write_eof if how == socket.SHUT_WR else end.close)()

    def _real_close(self) -> None:
        """Hang up. Python calls this once the socket and its `makefile` files are all closed."""
        _inboxes[self].end.close()
        super()._real_close()  # type: ignore[misc]

    def fileno(self) -> NoReturn:
        raise refusal(
            "Using the descriptor of a connection to Ray Serve or to the dashboard,",
            "as select() and TLS do, is not simulated",
        )

    def __repr__(self) -> str:
        return "<socket to a simulated server>"


class Selector(selectors.DefaultSelector):
    """A selector that calls a `MemorySocket` ready at once. The caller then waits in `recv`."""

    _in_memory: selectors.SelectorKey | None = None

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        if not isinstance(fileobj, MemorySocket):
            return super().register(fileobj, events, data)
        self._in_memory = selectors.SelectorKey(fileobj, -1, events, data)
        return self._in_memory

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        key = self._in_memory
        return [(key, key.events)] if key else super().select(timeout)
