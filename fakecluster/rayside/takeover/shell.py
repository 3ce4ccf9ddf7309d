"""The `ray` command of a simulation: a small program that asks over a private socket.

Ray's own command takes a second to import, and would look for a real cluster.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import functools
import marshal
import os
import shlex
import socketserver
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, NoReturn

from ray.core.generated.autoscaler_pb2 import DrainNodeReason

from fakecluster.errors import FakeClusterError
from fakecluster.rayside.autoscaler.status import status_text
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover import programs, ray_start
from fakecluster.rayside.takeover.command_lines import Step
from fakecluster.rayside.takeover.ray_start import Answer
from fakecluster.rayside.takeover.scripts import ScriptProcess
from fakecluster.sim.patching.clocks import wall_time_s

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_CLIENT = """
import _socket, marshal, os, sys
line = _socket.socket(_socket.AF_UNIX)
line.connect(sys.argv[1])
line.sendall(marshal.dumps((sys.argv[2:], dict(os.environ), os.getcwd())))
line.shutdown(_socket.SHUT_WR)
code, out, err = marshal.loads(b"".join(iter(lambda: line.recv(65536), b"")))
sys.stdout.buffer.write(out)
sys.stderr.buffer.write(err)
sys.exit(code)
"""


class _UsageError(Exception):
    pass


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise _UsageError(message)


def server(host: Host) -> socketserver.BaseServer:
    """Write the command into the host's private folder, and make the server that answers it."""
    socket_path, command = (os.path.join(host.folder, name) for name in ("socket", "ray"))
    client = shlex.join([sys.executable, "-ISc", _CLIENT, socket_path])
    with open(os.open(command, os.O_CREAT | os.O_WRONLY, 0o700), "w", encoding="utf-8") as file:
        file.write(f'#!/bin/sh\nexec {client} "$@"\n')

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            arguments, variables, folder = marshal.loads(self.rfile.read())
            if arguments[:1] == ["job"]:
                code, *texts = _job(host, arguments, variables, folder)
            else:
                with host.kernel.visit():  # the strand that ran the command waits for this answer
                    code, *texts = _answer(host, arguments or ["--help"], variables, folder)
            streams = (text.encode(errors="backslashreplace") for text in texts)
            self.wfile.write(marshal.dumps((code, *streams)))

    return socketserver.UnixStreamServer(socket_path, Handler)


def _answer(host: Host, arguments: list[str], variables: dict[str, str], folder: str) -> Answer:
    commands: dict[str, Callable[[Host, list[str]], Answer]] = {
        "start": functools.partial(ray_start.run, variables=variables, folder=folder),
        "status": _status,
        "memory": _memory,
        "drain-node": _drain_node,
        "stop": _stop,
    }
    try:
        if arguments[0] not in commands:
            raise refusal(f"The command `ray {arguments[0]}`")
        return commands[arguments[0]](host, arguments[1:])
    except _UsageError as error:
        return Answer(2, stderr=f"Error: {error}\n")
    except (FakeClusterError, ConnectionError) as error:
        return Answer(1, stderr=f"{type(error).__name__}: {error}\n")
    except Exception as error:
        host.on_error(error)
        return Answer(1, stderr=f"{error!r}\n")


def _job(host: Host, arguments: list[str], variables: dict[str, str], folder: str) -> Answer:
    """From a pipeline or a real script. It may wait for the job, so it needs a strand."""
    answer: Future[Answer] = Future()
    words, pipes = ["ray", *arguments], dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)

    def run() -> None:
        try:
            program = functools.partial(programs.run, host, [Step(words)])
            child = ScriptProcess.start(
                host, words, program, env=variables, cwd=folder, text=True, **pipes
            )
            texts = child.communicate()
            answer.set_result(Answer(child.wait(), *texts))
        finally:
            if not answer.done():
                answer.set_result(Answer(1, stderr="The simulation has ended.\n"))

    host.kernel.soon(lambda: host.kernel.spawn(run, "`ray job`", host.main))
    while not (concurrent.futures.wait([answer], 0.1).done or host.kernel.is_closed):
        pass
    return answer.result() if answer.done() else Answer(1)


def _parser() -> _Parser:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--address")
    return parser


def _status(host: Host, arguments: list[str]) -> Answer:
    parser = _parser()
    parser.add_argument("-v", "--verbose", action="store_true")
    verbose = parser.parse_args(arguments).verbose
    return Answer(0, status_text(host.running_session().address, verbose))


def _memory(host: Host, arguments: list[str]) -> Answer:
    from ray._private.internal_api import memory_summary

    parser = _parser()
    parser.add_argument("--group-by", choices=("NODE_ADDRESS", "STACK_TRACE"))
    parser.add_argument("--sort-by", choices=("PID", "OBJECT_SIZE", "REFERENCE_TYPE"))
    parser.add_argument("--units", choices=("B", "KB", "MB", "GB"))
    parser.add_argument("--no-format", dest="line_wrap", action="store_false")
    parser.add_argument("--stats-only", action="store_true")
    parser.add_argument("--num-entries", "--n", type=int)
    given = {name: x for name, x in vars(parser.parse_args(arguments)).items() if x is not None}
    summary = memory_summary(**given | {"address": host.running_session().address})
    return Answer(0, f"{'=' * 8} Object references status {'=' * 8}\n{summary}\n")


def _drain_node(host: Host, arguments: list[str]) -> Answer:
    parser = _parser()
    parser.add_argument("--node-id", required=True)
    parser.add_argument("--reason", required=True, choices=DrainNodeReason.keys()[1:])
    parser.add_argument("--reason-message", required=True)
    parser.add_argument("--deadline-remaining-seconds", type=int)
    asked = parser.parse_args(arguments)
    remaining_s, deadline_ms = asked.deadline_remaining_seconds, 0
    if remaining_s is not None:
        if remaining_s < 0:
            parser.error(f"--deadline-remaining-seconds cannot be negative, got {remaining_s}")
        deadline_ms = int((wall_time_s(host.kernel) + remaining_s) * 1000)
    if len(asked.node_id) != len(host.running_session().world.head.id):
        parser.error(f"Invalid hex ID of a Ray node, got {asked.node_id}")
    accepted, objection = GcsClient(host.running_session()).drain_node(
        asked.node_id, DrainNodeReason.Value(asked.reason), asked.reason_message, deadline_ms
    )
    if not accepted:
        return Answer(1, stderr=f"Error: The drain request is not accepted: {objection}\n")
    return Answer(0)


def _stop(host: Host, arguments: list[str]) -> Answer:
    """Fixtures often run this to clean up. It ends the simulated cluster and nothing else."""
    host.stop(host.session)
    return Answer(0)
