"""A small HTTP server on a loopback port, and a client that no proxy setting diverts."""

from __future__ import annotations

import contextlib
import http.client
import http.server
import socketserver
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

HOST = "127.0.0.1"
_TIMEOUT_S = 30


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


class Server(socketserver.ThreadingTCPServer):
    """Answers each request with `answer(path, body)`. Port 0 is a free one."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, answer: Callable[[str, bytes], Reply], port: int = 0) -> None:
        super().__init__((HOST, port), _Handler)
        self.answer = answer
        self.address = f"{HOST}:{self.server_address[1]}"

    def in_a_thread(self) -> Server:
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Server
    timeout = _TIMEOUT_S

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.answer(self.path, body)
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_GET

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the client has gone
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def fetch(address: str, path: str, body: bytes | None = None) -> Reply:
    connection = http.client.HTTPConnection(address, timeout=_TIMEOUT_S)
    with contextlib.closing(connection):
        connection.request("GET" if body is None else "POST", path, body)
        response = connection.getresponse()
        return Reply(response.status, response.read())
