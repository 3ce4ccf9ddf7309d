"""The one real thread of a simulation. It serves /metrics and the `ray` command."""

from __future__ import annotations

import contextlib
import selectors
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence

from fakecluster import loopback

_HEADERS = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}


def metrics_server(port: int, read: Callable[[], bytes]) -> loopback.Server:
    return loopback.Server(lambda *_: loopback.Reply(body=read(), headers=_HEADERS), port)


@contextlib.contextmanager
def serving(servers: Sequence[socketserver.BaseServer]) -> Iterator[None]:
    """Unlike `serve_forever`, this stops without waiting out a polling interval."""
    stop_reader, stop_writer = socket.socketpair()

    def serve() -> None:
        with selectors.DefaultSelector() as selector, stop_reader:
            selector.register(stop_reader, selectors.EVENT_READ)
            for server in servers:
                selector.register(server, selectors.EVENT_READ, server)  # type: ignore[arg-type]
            while (ready := selector.select()[0][0].data) is not None:
                ready.handle_request()

    thread = threading.Thread(target=serve, name="fakecluster servers", daemon=True)
    thread.start()
    try:
        yield
    finally:
        with stop_writer:
            stop_writer.send(b"x")  # closing is not enough if a forked child has a copy
        thread.join()
