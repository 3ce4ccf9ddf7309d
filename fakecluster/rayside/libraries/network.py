"""Connections that never leave the process, from a client to Serve's proxies or the dashboard."""

from __future__ import annotations

import asyncio
import contextvars
import errno
import importlib.util
import re
import socket
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from fakecluster.rayside.core import addresses
from fakecluster.rayside.stand_ins import do_nothing, refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

Address = tuple[str, int]
_USUAL_DASHBOARD_PORT = 8265
_CLIENT = ("127.0.0.1", 1)
LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
_URL = re.compile(r"\b(?:http|ws)://([\w.]+):(\d+)")
frames.take_after_caller(__name__)


class ConnectionEnd(asyncio.Transport):
    """One end of a connection. What is written reaches the other end's protocol, on its loop."""

    def __init__(self, protocol: Any, call_soon: Callable[..., object]) -> None:
        self.addresses: dict[str, Address] = {}
        super().__init__()
        self.protocol, self.call_soon = protocol, call_soon
        self.other = self
        self._is_closing = False

    def write(self, data: Any) -> None:
        if not self._is_closing and data:
            self.other.call_soon(self.other._receive, bytes(data))

    def _receive(self, data: bytes) -> None:
        if not self._is_closing:
            self.protocol.data_received(data)

    def close(self, error: Exception | None = None) -> None:
        if not self._is_closing:
            self._is_closing = True
            self.call_soon(self.protocol.connection_lost, error)
            self.write_eof()

    def write_eof(self) -> None:
        """Close the other end: Ray's servers, like most clients, hang up at the end of input."""
        self.other.call_soon(self.other.close)

    def can_write_eof(self) -> bool:
        return True

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self.addresses.get(name, default)

    def is_closing(self) -> bool:
        return self._is_closing

    def get_write_buffer_size(self) -> int:
        return 0

    def set_protocol(self, protocol: Any) -> None:
        self.protocol = protocol

    abort = close
    pause_reading = resume_reading = set_write_buffer_limits = do_nothing


class Listener(NamedTuple):
    """A server: each connection gets a new protocol, which runs on the loop."""

    process: Process
    loop: asyncio.AbstractEventLoop
    new_protocol: Callable[[], Any]
    ends: list[ConnectionEnd]

    def hang_up(self) -> None:
        for end in self.ends:
            end.write_eof()


def listener_in(process: Process, loop: asyncio.AbstractEventLoop, new_protocol: Any) -> Listener:
    """Make a listener whose connections end when the process does."""
    listener = Listener(process, loop, new_protocol, [])
    process.children.append(listener.hang_up)
    return listener


def soon_on(loop: asyncio.AbstractEventLoop) -> Callable[..., object]:
    def call_soon(*call: Any) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(*call, context=contextvars.Context())

    return call_soon


class Network:
    """The ports at which the running cluster listens."""

    current: Network

    def __init__(self, host: Host, dashboard: Callable[[], Listener]) -> None:
        """`dashboard` gives the dashboard's listener, and starts it if nobody has called before."""
        self._host, self.kernel, self._dashboard = host, host.kernel, dashboard
        self._listeners: dict[Address, Listener] = {}
        self._dashboard_port: int | None = _USUAL_DASHBOARD_PORT
        self.real_servers: weakref.WeakKeyDictionary[socket.socket, int]  # and their ports
        self.real_servers = weakref.WeakKeyDictionary()
        self.grpc_ports: set[str] = set()
        host.on_stop += (self._listeners.clear, self.grpc_ports.clear, self.place_dashboard)

    def place_dashboard(self, is_included: bool | None = None, port: int | None = None) -> None:
        """Set the dashboard's port from the head's `include_dashboard` and `dashboard_port`."""
        self._dashboard_port = None if is_included is False else port or _USUAL_DASHBOARD_PORT

    def listen(self, port: int, loop: asyncio.AbstractEventLoop, new_protocol: Any) -> None:
        process = self._host.switch.current
        assert process.node is not None
        self._listeners[process.node.ip, port] = listener_in(process, loop, new_protocol)

    def is_simulated(self, address: Any) -> bool:
        """Whether a proxy or the dashboard has this address. Any other is dialled for real."""
        if not (isinstance(address, tuple) and self._host.session and self.kernel.inside()):
            return False
        proxies = {ip: each for (ip, port), each in self._listeners.items() if port == address[1]}
        is_proxy = bool(proxies) and (address[0] in LOOPBACK or address[0] in proxies)
        if is_proxy and any(each.process.alive for each in proxies.values()):
            return True
        return (is_proxy or self._is_dashboard(address)) and not self._is_users_port(address[1])

    def check_command(self, command: str) -> None:
        """Refuse a real child process that is given a URL at which only the simulation listens."""
        for url in _URL.finditer(command):
            if self.is_simulated((url[1], int(url[2]))) and "ray job " not in command:
                raise refusal(f"Reaching {url[0]} from a real child process")

    def _is_users_port(self, port: int) -> bool:
        servers = list(self.real_servers.items())
        return any(bound == port and line.fileno() != -1 for line, bound in servers)

    def _is_dashboard(self, address: Address) -> bool:
        ip, port = address[:2]
        is_its_port = port in (self._dashboard_port, addresses.DASHBOARD_PORT)
        # Without the packages of ray[default], Ray has no dashboard.
        return is_its_port and ip in LOOPBACK and bool(importlib.util.find_spec("aiohttp_cors"))

    def connect(self, address: Address, client: ConnectionEnd) -> None:
        node = self._host.switch.current.node or self._host.running_session().world.head
        listener = self._listeners.get(
            (node.ip if address[0] in LOOPBACK else address[0], address[1])
        )
        if listener is None and self._is_dashboard(address):
            listener = self._dashboard()
        if listener is None or not listener.process.alive:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        server = ConnectionEnd(None, soon_on(listener.loop))
        own = (listener.process.node or node).ip, address[1]
        server.addresses = {"sockname": own, "peername": _CLIENT}
        client.addresses = {"sockname": _CLIENT, "peername": own}
        server.other, client.other = client, server
        listener.ends[:] = [server, *(end for end in listener.ends if not end.is_closing())]

        def accept() -> None:
            server.protocol = listener.new_protocol()
            server.protocol.connection_made(server)

        server.call_soon(accept)
