"""Clients that dial Serve's proxies or the dashboard get a connection in memory."""

from __future__ import annotations

import asyncio
import selectors
import socket
import types
from collections.abc import Callable
from typing import Any

from fakecluster.rayside.libraries import sockets
from fakecluster.rayside.libraries.network import Address, ConnectionEnd, Network, soon_on
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.table import PatchTable

_OVER_TLS = "Reaching Ray Serve or the dashboard over TLS"
_SOCKET = f"{sockets.__name__}:PLAIN_SOCKET"
PATCHES = PatchTable()
frames.take_after_caller(__name__)


@PATCHES.function(f"{_SOCKET}.connect")
def _connect(line: socket.socket, address: Any, *, network: Network, original: Any) -> None:
    """Connect a socket in memory, if a simulated server has the address."""
    if line.type == socket.SOCK_STREAM and network.is_simulated(address):
        sockets.connect(line, network, address)
    else:
        original(line, address)


@PATCHES.function(f"{_SOCKET}.connect_ex")
def _connect_ex(line: socket.socket, address: Any, *, network: Network, original: Any) -> Any:
    """Connect as `_connect` does, but return the number of an error."""
    if not (line.type == socket.SOCK_STREAM and network.is_simulated(address)):
        return original(line, address)
    try:
        sockets.connect(line, network, address)
    except ConnectionRefusedError as error:
        return error.errno
    return 0


@PATCHES.function(f"{_SOCKET}.bind")
def _bind(line: socket.socket, address: Any, *, network: Network, original: Any) -> None:
    """Note the ports of the user's real servers, which are then not the dashboard's."""
    original(line, address)
    if isinstance(address, tuple) and line.type == socket.SOCK_STREAM:
        network.real_servers[line] = line.getsockname()[1]


@PATCHES.function("socket:create_connection", "urllib3.util.connection:create_connection")
def _create_connection(
    address: Address, *args: Any, network: Network, original: Any, **kwargs: Any
) -> Any:
    """Connect in memory without asking the system's resolver, which takes real time."""
    if not network.is_simulated(address):
        return original(address, *args, **kwargs)
    line = sockets.PLAIN_SOCKET()
    try:
        timeout = args[0] if args else kwargs.get("timeout", line.gettimeout())
        if isinstance(timeout, int | float | None):  # and not a mark that means the default
            line.settimeout(timeout)
        sockets.connect(line, network, address)
    except BaseException:
        line.close()
        raise
    return line


@PATCHES.function("urllib3.connection:wait_for_read", since=(2, 0))
@PATCHES.function("urllib3.util.connection:wait_for_read", before=(2, 0))
@PATCHES.function("httpcore._backends.sync:is_socket_readable", since=(0, 18))
def _is_readable(sock: Any, *args: Any, original: Any, **kwargs: Any) -> Any:
    """Tell a client whether an idle connection has been closed, without using its descriptor."""
    is_in_memory = isinstance(sock, sockets.MemorySocket)
    return sock.has_news() if is_in_memory else original(sock, *args, **kwargs)


PATCHES.value(
    "websockets.sync.connection:selectors",
    types.SimpleNamespace(**{**vars(selectors), "DefaultSelector": sockets.Selector}),
    "A connection in memory has no descriptor to select. Older releases wait in `recv`.",
    optional=True,
)


def _connect_protocol(
    network: Network, address: Address, new_protocol: Callable[[], Any]
) -> ConnectionEnd:
    end = ConnectionEnd(None, soon_on(asyncio.get_running_loop()))
    network.connect(address, end)
    end.protocol = new_protocol()
    end.protocol.connection_made(end)
    return end


@PATCHES.function("asyncio:BaseEventLoop.create_connection")
async def _dial_from_asyncio(
    loop: Any,
    protocol_factory: Any,
    host: Any = None,
    port: Any = None,
    *,
    network: Network,
    original: Any,
    **options: Any,
) -> Any:
    """Connect a protocol in memory, if a simulated server has the address."""
    if not network.is_simulated((host, port)):
        return await original(loop, protocol_factory, host, port, **options)
    if options.get("ssl"):
        raise refusal(_OVER_TLS)
    end = _connect_protocol(network, (host, port), protocol_factory)
    return end, end.protocol


class _Stream:
    """httpcore's asynchronous network stream, and its own end's protocol."""

    def __init__(self) -> None:
        self._reader = asyncio.StreamReader()
        self.data_received = self._reader.feed_data
        self.end = ConnectionEnd(self, soon_on(asyncio.get_running_loop()))

    def connection_lost(self, error: Exception | None) -> None:
        if error is None:
            self._reader.feed_eof()
        else:
            self._reader.set_exception(error)

    async def start_tls(self, *_: object, **__: object) -> None:
        raise refusal(_OVER_TLS)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        import httpcore

        try:
            return await asyncio.wait_for(self._reader.read(max_bytes), timeout)
        except asyncio.TimeoutError:
            raise httpcore.ReadTimeout from None

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self.end.write(buffer)

    async def aclose(self) -> None:
        self.end.close()

    def get_extra_info(self, info: str) -> Any:
        return self.end.is_closing() if info == "is_readable" else None


@PATCHES.function("httpcore._backends.auto:AutoBackend.connect_tcp", since=(0, 18))
async def _dial_from_httpcore(
    backend: Any, host: str, port: int, *args: Any, network: Network, original: Any, **options: Any
) -> Any:
    """Give httpx's asynchronous client a stream in memory, if the address is simulated."""
    import httpcore

    if not network.is_simulated((host, port)):
        return await original(backend, host, port, *args, **options)
    stream = _Stream()
    try:
        network.connect((host, port), stream.end)
    except ConnectionRefusedError as error:
        raise httpcore.ConnectError(str(error)) from None
    return stream


@PATCHES.function("aiohttp.connector:TCPConnector._create_connection")
async def _dial_from_aiohttp(
    connector: Any, request: Any, *args: Any, network: Network, original: Any, **kwargs: Any
) -> Any:
    """Connect aiohttp's client in memory. It would resolve the name and open a socket itself."""
    import aiohttp

    address = (request.url.raw_host, request.url.port)
    if request.proxy or not network.is_simulated(address):
        return await original(connector, request, *args, **kwargs)
    if request.is_ssl():
        raise refusal(_OVER_TLS)
    try:
        return _connect_protocol(network, address, connector._factory).protocol
    except ConnectionRefusedError as error:
        raise aiohttp.ClientConnectorError(request.connection_key, error) from error
