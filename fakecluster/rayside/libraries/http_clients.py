"""Clients that dial Serve's proxies or the dashboard get a connection in memory."""

from __future__ import annotations

import asyncio
import functools
import selectors
import socket
import types
from collections.abc import Callable
from types import ModuleType
from typing import Any

from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.rayside.libraries import sockets
from fakecluster.rayside.libraries.network import Address, ConnectionEnd, Network, soon_on
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.kernel import frames
from fakecluster.sim.patching.undo import Patches

OVER_GRPC = "Ray Serve over gRPC"
_OVER_TLS = "Reaching Ray Serve or the dashboard over TLS"
frames.take_after_caller(__name__)


def install(network: Network, patches: Patches) -> None:
    _dial_from_sockets(network, patches)
    _dial_from_asyncio(network, patches)
    for name, patch in (
        ("socket", _dial_from_create_connection),
        ("urllib3.util.connection", _dial_from_create_connection),
        ("urllib3.connection", functools.partial(_ask_without_descriptor, "wait_for_read")),
        (
            "httpcore._backends.sync",
            functools.partial(_ask_without_descriptor, "is_socket_readable"),
        ),
        ("httpcore._backends.auto", _dial_from_httpcore),
        ("aiohttp.connector", _dial_from_aiohttp),
        ("websockets.sync.connection", _select_without_descriptor),
    ):
        patches.callback(when_imported(name, functools.partial(patch, network, patches)))


def _dial_from_sockets(network: Network, patches: Patches) -> None:
    real_connect, real_connect_ex = socket.socket.connect, socket.socket.connect_ex
    real_bind = socket.socket.bind

    def is_simulated(line: socket.socket, address: Any) -> bool:
        return line.type == socket.SOCK_STREAM and network.is_simulated(address)

    def connect(line: socket.socket, address: Any) -> None:
        if is_simulated(line, address):
            return sockets.connect(line, network, address)
        return real_connect(line, address)

    def connect_ex(line: socket.socket, address: Any) -> int | None:
        if not is_simulated(line, address):
            return real_connect_ex(line, address)
        try:
            sockets.connect(line, network, address)
        except ConnectionRefusedError as error:
            return error.errno
        return 0

    def bind(line: socket.socket, address: Any) -> None:
        real_bind(line, address)
        if isinstance(address, tuple) and line.type == socket.SOCK_STREAM:
            network.real_servers[line] = line.getsockname()[1]

    patches.attribute(sockets.PLAIN_SOCKET, "bind", bind)
    patches.attribute(sockets.PLAIN_SOCKET, "connect", connect)
    patches.attribute(sockets.PLAIN_SOCKET, "connect_ex", connect_ex)


def _dial_from_create_connection(network: Network, patches: Patches, module: ModuleType) -> None:
    """The real function would first ask the system's resolver, which takes real time."""
    real = module.create_connection

    @functools.wraps(real)
    def create_connection(address: Address, *args: Any, **kwargs: Any) -> Any:
        if not network.is_simulated(address):
            return real(address, *args, **kwargs)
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

    patches.attribute(module, "create_connection", create_connection)


def _ask_without_descriptor(name: str, _: Network, patches: Patches, module: ModuleType) -> None:
    """With this function, a client asks whether an idle connection has been closed."""
    real = getattr(module, name)

    def is_readable(line: Any, *args: Any, **kwargs: Any) -> Any:
        is_in_memory = isinstance(line, sockets.MemorySocket)
        return line.has_news() if is_in_memory else real(line, *args, **kwargs)

    patches.attribute(module, name, is_readable)


def _select_without_descriptor(_: Network, patches: Patches, module: ModuleType) -> None:
    if "selectors" in vars(module):  # older releases of websockets wait in `recv`
        names = {**vars(selectors), "DefaultSelector": sockets.Selector}
        patches.attribute(module, "selectors", types.SimpleNamespace(**names))


def _connect_protocol(
    network: Network, address: Address, new_protocol: Callable[[], Any]
) -> ConnectionEnd:
    end = ConnectionEnd(None, soon_on(asyncio.get_running_loop()))
    network.connect(address, end)
    end.protocol = new_protocol()
    end.protocol.connection_made(end)
    return end


def _dial_from_asyncio(network: Network, patches: Patches) -> None:
    real: Any = asyncio.BaseEventLoop.create_connection

    @functools.wraps(real)
    async def create_connection(
        loop: Any, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        if not network.is_simulated((host, port)):
            return await real(loop, protocol_factory, host, port, **options)
        if options.get("ssl"):
            raise refusal(_OVER_TLS)
        end = _connect_protocol(network, (host, port), protocol_factory)
        return end, end.protocol

    patches.attribute(asyncio.BaseEventLoop, "create_connection", create_connection)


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


def _dial_from_httpcore(network: Network, patches: Patches, module: ModuleType) -> None:
    real = module.AutoBackend.connect_tcp

    async def connect_tcp(backend: Any, host: str, port: int, **options: Any) -> Any:
        import httpcore

        if not network.is_simulated((host, port)):
            return await real(backend, host, port, **options)
        stream = _Stream()
        try:
            network.connect((host, port), stream.end)
        except ConnectionRefusedError as error:
            raise httpcore.ConnectError(str(error)) from None
        return stream

    patches.attribute(module.AutoBackend, "connect_tcp", connect_tcp)


def _dial_from_aiohttp(network: Network, patches: Patches, module: ModuleType) -> None:
    real = module.TCPConnector._create_connection

    async def create_connection(connector: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        address = (request.url.raw_host, request.url.port)
        if request.proxy or not network.is_simulated(address):
            return await real(connector, request, *args, **kwargs)
        if request.is_ssl():
            raise refusal(_OVER_TLS)
        try:
            return _connect_protocol(network, address, connector._factory).protocol
        except ConnectionRefusedError as error:
            raise module.ClientConnectorError(request.connection_key, error) from error

    patches.attribute(module.TCPConnector, "_create_connection", create_connection)


def refuse_grpc(network: Network, patches: Patches) -> None:
    """Refuse a channel to the gRPC port of one of Serve's proxies."""
    import grpc

    def unless_to_a_proxy(open_channel: Callable[..., Any]) -> Callable[..., Any]:
        def open_elsewhere(target: str, *args: Any, **kwargs: Any) -> Any:
            if target.rpartition(":")[2] in network.grpc_ports:
                raise refusal(OVER_GRPC)
            return open_channel(target, *args, **kwargs)

        return open_elsewhere

    for module in (grpc, grpc.aio):
        patches.attribute(module, "insecure_channel", unless_to_a_proxy(module.insecure_channel))
