"""Connections that never leave the process, between a client and one of Serve's proxies."""

from __future__ import annotations

import asyncio
import contextvars
import errno
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fakecluster.rayside.stand_ins import do_nothing
from fakecluster.sim.kernel import frames
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

Address = tuple[str, int]
CLIENT = ("127.0.0.1", 1)
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
frames.take_after_caller(__name__)


class End(asyncio.Transport):
    """One end of a connection. What is written reaches the other end's protocol, on its loop."""

    def __init__(self, protocol: Any, call_soon: Callable[..., object], addresses: Any) -> None:
        super().__init__(dict(zip(("sockname", "peername"), addresses, strict=True)))
        self.protocol, self.call_soon = protocol, call_soon
        self.other = self
        self._is_closing = False

    def write(self, data: Any) -> None:
        if not self._is_closing and data:
            self.other.call_soon(self.other._receive, bytes(data))

    def _receive(self, data: bytes) -> None:
        if not self._is_closing:
            self.protocol.data_received(data)

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self.call_soon(self.protocol.connection_lost, None)
            self.other.call_soon(self.other.close)

    def is_closing(self) -> bool:
        return self._is_closing

    def get_write_buffer_size(self) -> int:
        return 0

    def set_protocol(self, protocol: Any) -> None:
        self.protocol = protocol

    abort = write_eof = close
    pause_reading = resume_reading = set_write_buffer_limits = do_nothing


class _Listener(NamedTuple):
    process: Process
    loop: asyncio.AbstractEventLoop
    new_protocol: Callable[[], Any]
    ends: list[End]


def soon_on(loop: asyncio.AbstractEventLoop) -> Callable[..., object]:
    def call_soon(*call: Any) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(*call, context=contextvars.Context())

    return call_soon


class Network:
    current: Network
    returns_server = True  # beside its task, as from some release on

    def __init__(self, host: Host) -> None:
        self._host = host
        self._listeners: dict[Address, _Listener] = {}
        self.grpc_ports: set[str] = set()
        host.on_stop += (self._listeners.clear, self.grpc_ports.clear)

    def listen(self, port: int, loop: asyncio.AbstractEventLoop, new_protocol: Any) -> None:
        process = self._host.switch.current
        assert process.node is not None
        listener = _Listener(process, loop, new_protocol, [])
        self._listeners[process.node.ip, port] = listener

        def hang_up() -> None:
            for end in listener.ends:
                end.other.call_soon(end.other.close)

        process.children.append(hang_up)

    def is_proxy(self, address: Any) -> bool:
        """Any other address is the user's own business."""
        if not (isinstance(address, tuple) and self._host.kernel.inside() and self._listeners):
            return False
        ips = {ip for ip, port in self._listeners if port == address[1]}
        return bool(ips) and (address[0] in _LOOPBACK or address[0] in ips)

    def connect(self, address: Address, client: End) -> None:
        node = self._host.switch.current.node or self._host.running_session().world.head
        address = (node.ip, address[1]) if address[0] in _LOOPBACK else address
        listener = self._listeners.get(address)
        if listener is None or not listener.process.alive:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "No Serve proxy listens there")
        server = End(None, soon_on(listener.loop), (address, CLIENT))
        server.other, client.other = client, server
        listener.ends[:] = [server, *(end for end in listener.ends if not end.is_closing())]

        def accept() -> None:
            server.protocol = listener.new_protocol()
            server.protocol.connection_made(server)

        server.call_soon(accept)
