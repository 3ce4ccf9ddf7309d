"""The ways in which Ray's own tests end a raylet: by its pid, or with `kill_raylet`."""

from __future__ import annotations

import functools
import os
import re
import shlex
import signal
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.runtime.processes import FIRST_PID
from fakecluster.sim.world.cloud import CRASHED, TERMINATED
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()
_LISTING = re.compile(r"\s*ps\s+(?:aux|-ef)\w*\s*(?=\|)")
_KILL = re.compile(r"\s*kill(?:\s+-(?:SIG)?(9|15|KILL|TERM|STOP|CONT))?((?:\s+\d+)+)\s*")


def with_pid(host: Host, pid: int) -> Node | None:
    return next((node for node in _with_pid(host, pid) if node.has_raylet), None)


def has_died(host: Host, pid: int) -> bool:
    return any(not node.has_raylet for node in _with_pid(host, pid))


def _with_pid(host: Host, pid: int) -> list[Node]:
    world = host.session.world if host.session else None
    nodes = (*world.nodes.values(), *world.dead_nodes) if world else ()
    return [node for node in nodes if node.raylet_pid == pid]


def end(host: Host, node: Node, graceful: bool) -> None:
    """Only the raylet. Without an autoscaler to lose, the GCS outlives the head's."""
    session = host.running_session()
    if node.is_head and session.world.spec.autoscaler:
        host.stop(session)
    elif node.is_head:
        session.world.remove(node, TERMINATED if graceful else CRASHED)
    elif machine := session.world.cloud.machines.get(node.name):
        destroy = functools.partial(session.world.cloud.destroy, machine)
        if not node.alive or (graceful and node.silence is None):
            destroy(TERMINATED)
        else:  # it cannot tell the GCS, which has to find out
            session.world.health.kill_raylet(node, lambda: destroy(CRASHED))


def stop_or_continue(host: Host, node: Node, number: int) -> None:
    """SIGSTOP and SIGCONT reach the raylet alone, so its workers run on."""
    health = host.running_session().world.health
    if node.is_head:
        raise refusal("Stopping the head's raylet")
    if number == signal.SIGSTOP:
        health.freeze(node, with_workers=False)
    else:
        health.thaw(node)


class RayletProcess:
    """What Ray's Node keeps of the Popen that started a raylet."""

    def __init__(self, host: Host, node: Node) -> None:
        self._host = host
        self._node = node
        self.pid = node.raylet_pid

    def kill(self) -> None:
        end(self._host, self._node, graceful=False)

    def terminate(self) -> None:
        end(self._host, self._node, graceful=True)

    def send_signal(self, number: int) -> None:
        os.kill(self.pid, number)

    def poll(self) -> int | None:
        return None if self._node.has_raylet else 1

    def wait(self, timeout: float | None = None) -> int | None:
        return self.poll()


@PATCHES.function("ray._private.test_utils:kill_raylet")
def _kill_raylet(raylet: Mapping[str, Any], graceful: bool = False, *, host: Host) -> None:
    """Ray's helper would send its request to a real port."""
    end(host, host.running_session().world.find_node(raylet["NodeID"]), graceful)


def command_to_run(host: Host, command: Any, kill: Callable[[int, int], None]) -> Any:
    """Lets `ps aux | grep NODE_ID` find a simulated raylet, and `kill PID` a simulated process."""
    if host.session is None or not isinstance(command, str | list | tuple):
        return command
    text = command if isinstance(command, str) else " ".join(map(str, command))
    if isinstance(command, str) and (listing := _LISTING.match(text)):
        nodes = [
            node
            for node in host.session.world.nodes.values()
            if node.id in text and node.has_raylet
        ]
        lines = [f"ray {node.raylet_pid} raylet --node_id={node.id}" for node in nodes]
        return shlex.join(["printf", r"%s\n", *lines]) + text[listing.end() :] if lines else command
    order = _KILL.fullmatch(text)
    if order is None or min(pids := list(map(int, order[2].split()))) < FIRST_PID:
        return command
    name = order[1] or "TERM"
    try:
        for pid in pids:
            kill(pid, int(name) if name.isdecimal() else signal.Signals[f"SIG{name}"])
    except ProcessLookupError:
        return "false"
    return "true"
