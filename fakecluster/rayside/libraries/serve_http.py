"""Serve's proxies listen in memory, where uvicorn's own protocol reads the bytes of HTTP.

A client that connects to a proxy's address gets a socket or a stream that never leaves the process.
"""

from __future__ import annotations

import asyncio
import contextvars
import errno
import functools
import io
import socket
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from fakecluster.rayside.stand_ins import do_nothing, refusal
from fakecluster.rayside.takeover.guard.fakecluster_imports import when_imported
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

Address = tuple[str, int]
_LOOPBACK = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
OVER_GRPC = "Ray Serve over gRPC"
_CLIENT = ("127.0.0.1", 1)
frames.take_after_caller(__name__)


class _End(asyncio.Transport):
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


class _Socket(io.RawIOBase):
    """The blocking side, for http.client and httpcore. It is also its own end's protocol."""

    def __init__(self, kernel: Kernel, timeout: Any) -> None:
        self._kernel = kernel
        self._unread = bytearray()
        self._has_ended = False
        self._reader: Strand | None = None
        self._users = 1  # a response may be read after its connection is closed
        self.settimeout(timeout)
        self.end = _End(self, lambda function, *args: function(*args), (_CLIENT, _CLIENT))

    def data_received(self, data: bytes) -> None:
        self._unread += data
        if self._reader is not None:
            self._kernel.wake_from_anywhere(self._reader)

    def connection_lost(self, _: object) -> None:
        self._has_ended = True
        self.data_received(b"")

    def settimeout(self, timeout: Any) -> None:
        self._timeout_s = timeout if isinstance(timeout, int | float) else None

    def send(self, data: Any) -> int:
        if self._has_ended:
            raise BrokenPipeError(errno.EPIPE, "The Serve proxy has closed the connection")
        self.end.write(data)
        return len(data)

    def has_news(self) -> bool:
        return bool(self._unread) or self._has_ended

    def recv(self, size: int) -> bytes:
        self._kernel.check_caller()
        self._reader = self._kernel.current
        if not self._kernel.wait(self.has_news, "an HTTP response", self._timeout_s):
            raise TimeoutError("timed out")
        data, self._unread = bytes(self._unread[:size]), self._unread[size:]
        return data

    def makefile(self, *_: object) -> io.BufferedReader:
        self._users += 1
        return io.BufferedReader(_Reader(self))

    def close(self) -> None:
        self._users -= 1
        if not self._users:
            self.end.close()

    sendall = send
    setsockopt = shutdown = do_nothing


class _Reader(io.RawIOBase):
    def __init__(self, source: _Socket) -> None:
        self._source = source

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._source.recv(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._source.close()


class _Listener(NamedTuple):
    process: Process
    loop: asyncio.AbstractEventLoop
    new_protocol: Callable[[], Any]
    ends: list[_End]


def _soon_on(loop: asyncio.AbstractEventLoop) -> Callable[..., object]:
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

    def connect(self, address: Address, client: _End) -> None:
        node = self._host.switch.current.node or self._host.running_session().world.head
        address = (node.ip, address[1]) if address[0] in _LOOPBACK else address
        listener = self._listeners.get(address)
        if listener is None or not listener.process.alive:
            raise ConnectionRefusedError(errno.ECONNREFUSED, "No Serve proxy listens there")
        server = _End(None, _soon_on(listener.loop), (address, _CLIENT))
        server.other, client.other = client, server
        listener.ends[:] = [server, *(end for end in listener.ends if not end.is_closing())]

        def accept() -> None:
            server.protocol = listener.new_protocol()
            server.protocol.connection_made(server)

        server.call_soon(accept)


async def _start_server(app: Any, options: Any, *, event_loop: Any, **_: object) -> Any:
    """In place of Serve's `start_asgi_http_server`."""
    import uvicorn
    from ray.serve._private.http_util import _apply_middlewares

    if options.ssl_certfile:
        raise refusal("Ray Serve over HTTPS")
    config = uvicorn.Config(
        lambda: _apply_middlewares(app, options.middlewares),
        factory=True,
        root_path=options.root_path,
        timeout_keep_alive=options.keep_alive_timeout_s,
        lifespan="off",
        access_log=False,
        log_config=None,
    )
    config.load()
    server = uvicorn.Server(config)
    protocol: Any = config.http_protocol_class
    new_protocol = functools.partial(protocol, config, server.server_state, {})
    Network.current.listen(options.port, event_loop, new_protocol)
    serving = event_loop.create_future()
    return (serving, server) if Network.returns_server else serving


async def hold_grpc_port(_: object, options: Any, *, event_loop: Any, **__: object) -> Any:
    """In place of Serve's `start_grpc_server`. Only a client that dials it is refused."""
    Network.current.grpc_ports.add(str(options.port))
    serving = event_loop.create_future()
    return (serving, None) if Network.returns_server else serving


def install(host: Host, patches: Patches, proxy: ModuleType) -> None:
    network = Network.current = Network(host)
    patches.callback(delattr, Network, "current")
    returned = str(proxy.start_asgi_http_server.__annotations__["return"])
    Network.returns_server = "uvicorn" in returned
    patches.attribute(proxy, "start_asgi_http_server", _start_server)

    def dial_first(module: ModuleType) -> None:
        real = module.create_connection

        @functools.wraps(real)
        def create_connection(address: Address, *args: Any, **kwargs: Any) -> Any:
            if not network.is_proxy(address):
                return real(address, *args, **kwargs)
            line = _Socket(host.kernel, args[0] if args else kwargs.get("timeout"))
            network.connect(address, line.end)
            return line

        patches.attribute(module, "create_connection", create_connection)

    def ask_our_sockets(name: str, module: ModuleType) -> None:
        """Whether an idle connection has been closed. The real way needs a descriptor."""
        real = getattr(module, name)

        def is_readable(line: Any, *args: Any, **kwargs: Any) -> Any:
            return line.has_news() if isinstance(line, _Socket) else real(line, *args, **kwargs)

        patches.attribute(module, name, is_readable)

    dial_first(socket)
    for name, patch in (
        ("urllib3.util.connection", dial_first),
        ("urllib3.connection", functools.partial(ask_our_sockets, "wait_for_read")),
        ("httpcore._backends.sync", functools.partial(ask_our_sockets, "is_socket_readable")),
        ("aiohttp.connector", functools.partial(_dial_from_aiohttp, network, patches)),
        ("httpcore._backends.auto", functools.partial(_dial_from_httpcore, network, patches)),
    ):
        patches.callback(when_imported(name, patch))
    _refuse_other_clients(network, patches)


class _Stream:
    """httpcore's asynchronous network stream, and its own end's protocol."""

    def __init__(self) -> None:
        self._reader = asyncio.StreamReader()
        self.data_received = self._reader.feed_data
        self.end = _End(self, _soon_on(asyncio.get_running_loop()), (_CLIENT, _CLIENT))

    def connection_lost(self, _: object) -> None:
        self._reader.feed_eof()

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

        if not network.is_proxy((host, port)):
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
        if not network.is_proxy(address):
            return await real(connector, request, *args, **kwargs)
        end = _End(connector._factory(), _soon_on(connector._loop), (_CLIENT, address))
        network.connect(address, end)
        end.protocol.connection_made(end)
        return end.protocol

    patches.attribute(module.TCPConnector, "_create_connection", create_connection)


def _refuse_other_clients(network: Network, patches: Patches) -> None:
    import grpc

    connect = socket.socket.connect

    def unless_to_a_proxy(open_channel: Callable[..., Any]) -> Callable[..., Any]:
        def open_elsewhere(target: str, *args: Any, **kwargs: Any) -> Any:
            if target.rpartition(":")[2] in network.grpc_ports:
                raise refusal(OVER_GRPC)
            return open_channel(target, *args, **kwargs)

        return open_elsewhere

    for module in (grpc, grpc.aio):
        patches.attribute(module, "insecure_channel", unless_to_a_proxy(module.insecure_channel))

    def connect_elsewhere(line: socket.socket, address: Any) -> None:
        if network.is_proxy(address):
            raise refusal(
                "Reaching Ray Serve other than through requests, httpx, aiohttp or urllib"
            )
        connect(line, address)

    patches.attribute(socket.socket, "connect", connect_elsewhere)
