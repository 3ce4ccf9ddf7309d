"""The control socket: one line of JSON as the request, and one as the answer."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import socket
from collections.abc import Callable
from typing import Any

from fakecluster.errors import FakeClusterError, InputError, Problem
from fakecluster.formats.values import printable, quoted
from fakecluster.tools.live.directory import Entry

Message = dict[str, Any]

_MAX_REQUEST_BYTES = 2**20
_CLIENT_PATIENCE_S = 60
_SERVER_PATIENCE_S = 2  # the cluster stands still meanwhile


class Unreachable(FakeClusterError):
    """A running cluster could not be reached."""


def ask(entry: Entry, action: str, **arguments: object) -> Message:
    """The cluster's answer. Its objections are raised as an InputError."""
    cluster = f"the cluster {quoted(entry.name)} (process {entry.pid})"
    request = json.dumps({"action": action, "arguments": arguments}).encode()
    if len(request) >= _MAX_REQUEST_BYTES:
        cause = "the request is larger than the limit of 1 MiB."
        raise InputError(Problem(printable(entry.name), cause, "Split it into several."))
    try:
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_CLIENT_PATIENCE_S)
            line.connect(entry.socket_path)
            line.sendall(request + b"\n")
            with line.makefile("rb") as stream:
                answer: Message = json.loads(stream.readline())
    except TimeoutError:
        raise Unreachable(f"{cluster} is suspended or busy, and did not answer.") from None
    except (OSError, ValueError):
        raise Unreachable(f"{cluster} has stopped.") from None
    if "problems" in answer:
        raise InputError(*(Problem(**problem) for problem in answer["problems"]))
    if "failure" in answer:
        raise FakeClusterError(f"{cluster} met an error of its own: {answer['failure']}")
    return answer


class ControlPort:
    """A cluster's end of the socket. Requests that come while it starts or computes wait there."""

    def __init__(self, entry: Entry) -> None:
        self._name = printable(entry.name)
        self._listener = socket.create_server(entry.socket_path, family=socket.AF_UNIX, backlog=128)
        os.chmod(entry.socket_path, 0o600)

    def close(self) -> None:
        self._listener.close()

    def serve_one(self, answer: Callable[..., Message], timeout_s: float) -> None:
        """Reply with `answer(action, **arguments)`, if a request comes in time."""
        self._listener.settimeout(timeout_s)
        with contextlib.suppress(OSError):  # no client, or one that hangs up or stays silent
            line, _ = self._listener.accept()
            line.settimeout(_SERVER_PATIENCE_S)
            with line, line.makefile("rb") as stream:
                reply = self._reply(answer, stream.readline(_MAX_REQUEST_BYTES))
                line.sendall(json.dumps(reply).encode() + b"\n")

    def _reply(self, answer: Callable[..., Message], text: bytes) -> Message:
        try:
            request = json.loads(text)
            return answer(request["action"], **request["arguments"])
        except InputError as error:
            problems = error.problems
        except (ValueError, FakeClusterError) as error:
            problems = (Problem(self._name, printable(str(error), 1000)),)
        except Exception as error:  # no request may end the cluster
            return {"failure": printable(f"{type(error).__name__}: {error}", 1000)}
        return {"problems": [dataclasses.asdict(problem) for problem in problems]}
