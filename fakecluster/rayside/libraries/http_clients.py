"""HTTP clients that dial a proxy's address get a connection in memory."""

from __future__ import annotations

import asyncio
import errno
import functools
import io
import socket
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.libraries.network import CLIENT, Address, End, Network, soon_on
from fakecluster.rayside.stand_ins import do_nothing, refusal
from fakecluster.rayside.takeover.guard.fakecluster_imports import when_imported
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.kernel.strand import Strand
from fakecluster.sim.patching.undo import Patches

if TYPE_CHECKING:
    pass

OVER_GRPC = "Ray Serve over gRPC"
frames.take_after_caller(__name__)


def install(kernel: Kernel, network: Network, patches: Patches) -> None:
    def dial_first(module: ModuleType) -> None:
        real = module.create_connection

        @functools.wraps(real)
        def create_connection(address: Address, *args: Any, **kwargs: Any) -> Any:
            if not network.is_proxy(address):
                return real(address, *args, **kwargs)
            line = _Socket(kernel, args[0] if args else kwargs.get("timeout"))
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


class _Socket(io.RawIOBase):
    """The blocking side, for http.client and httpcore. It is also its own end's protocol."""

    def __init__(self, kernel: Kernel, timeout: Any) -> None:
        self._kernel = kernel
        self._unread = bytearray()
        self._has_ended = False
        self._reader: Strand | None = None
        self._users = 1  # a response may be read after its connection is closed
        self.settimeout(timeout)
        self.end = End(self, lambda function, *args: function(*args), (CLIENT, CLIENT))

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


class _Stream:
    """httpcore's asynchronous network stream, and its own end's protocol."""

    def __init__(self) -> None:
        self._reader = asyncio.StreamReader()
        self.data_received = self._reader.feed_data
        self.end = End(self, soon_on(asyncio.get_running_loop()), (CLIENT, CLIENT))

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
        end = End(connector._factory(), soon_on(connector._loop), (CLIENT, address))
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
