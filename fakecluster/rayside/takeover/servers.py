"""The one real thread of a simulation. It serves /metrics and the `ray` command."""

from __future__ import annotations

import contextlib
import selectors
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Sequence
from http.server import BaseHTTPRequestHandler

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _MetricsServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def handle_error(self, request: object, client_address: object) -> None:
        """A scraper that hangs up is no concern of the test."""


def metrics_server(port: int, read: Callable[[], bytes]) -> socketserver.BaseServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            body = read()
            self.send_response(200)
            self.send_header("Content-Type", _CONTENT_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    return _MetricsServer(("127.0.0.1", port), Handler)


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
