"""Tells from a blocked thread's stack what it waits for."""

from __future__ import annotations

import enum
import math
import socket
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.strand import Strand

_LOWEST = {"selectors.select", "socket.readinto", "ssl.read", "ssl.recv_into"}
_WAITS_FOR_WORK = {
    "socket.accept",
    "socketserver.serve_forever",
    "socketserver.handle_request",
    "http.server.handle_one_request",
    "concurrent.futures.thread._worker",
}
_DOES_WORK = {
    "concurrent.futures.thread.run",
    "multiprocessing.pool.worker",
    "asyncio.unix_events._do_waitpid",
}
_WAITS_FOR_CHILD = ("subprocess.", "multiprocessing.process.join", "asyncio.unix_events._do_wait")
_WAITS_FOR_MESSAGE = ("socket.", "ssl.", "selectors.", "multiprocessing.", "threading.", "queue.")
_WAITS_FOR_PEERS = ("torch.distributed", "torch.nn.", "torch.autograd", "xgboost.", "lightgbm.")
# Compiled functions have no frame. Their names are among those that the calling code uses.
_CHILD_CALLS = {"system", "waitpid"}
_MESSAGE_CALLS = {"recv", "recv_into", "recvfrom", "sendall", "poll"}
_FILE_LOCK_CALLS = {"flock", "lockf"}


class Awaited(enum.Enum):
    NOTHING = "a server or a pool is idle"
    PEERS = "other workers, in a collective operation of compiled code"
    SIMULATION = "simulated code, through a socket or a lock"
    MESSAGE = "a message, from simulated code or from outside"
    WORK = "a file, compiled code or something unknown"
    CHILD = "a child process"


@dataclass(eq=False)
class WaitCause:
    """Why a strand waits for real."""

    awaited: Awaited
    place: str = ""  # as it is shown to the user
    site: object = None  # equal for all waits at the same instruction
    timeout_s: float = math.inf  # of the wait itself, which runs in real time
    quiet_s: float = 0  # for which the strand kept the baton while nothing worked
    busy_s: float = 0  # or while something did
    is_users: bool = True  # whether the user's code led to it
    is_background: bool = False  # a daemon thread, which may never end
    is_wanted: Callable[[], object] | None = None  # whether an idle strand has been given work


def cause_of(strand: Strand, frame: FrameType) -> WaitCause:
    stack = [each for each in frames.stack(frame) if not frames.is_ours(frames.module_of(each))]
    names = [frames.name_of(each) for each in stack]
    is_working = _DOES_WORK.intersection(names) or strand.starter.startswith("ray.")
    cause = WaitCause(
        _awaited(stack[0] if stack else frame, names),
        site=(frame.f_code, frame.f_lasti),
        timeout_s=max(filter(None, map(_timeout_s, stack)), default=math.inf),
        is_users=any(map(frames.is_users, stack)),
        is_background=strand.is_daemon and not is_working,
    )
    # A process pool's threads, in concurrent.futures and loky, and in multiprocessing.
    jobs = getattr(strand.thread, "pending_work_items", None)
    if "multiprocessing.pool._handle_results" in names:
        jobs = stack[names.index("multiprocessing.pool._handle_results")].f_locals["cache"]
    outer = next((index for index, name in enumerate(names) if name not in _LOWEST), 0)
    if jobs is not None:
        cause.awaited, cause.is_wanted = Awaited.NOTHING, lambda: jobs
    elif stack and not strand.is_driver and names[outer] in _WAITS_FOR_WORK:
        server = stack[outer].f_locals.get("self")
        cause.awaited = Awaited.NOTHING
        cause.is_wanted = lambda: getattr(server, "_BaseServer__shutdown_request", False)
    elif strand.is_daemon and not cause.is_users and cause.awaited is Awaited.MESSAGE:
        cause.awaited = Awaited.MESSAGE if is_working else Awaited.NOTHING
    return cause


def place_of(frame: FrameType) -> str:
    """Where a thread blocks, and the user's line that led there."""
    own = next(filter(frames.is_users, frames.stack(frame)), frame)
    shown = [(each, each.f_lineno) for each in dict.fromkeys((own, frame))]
    return "".join(traceback.StackSummary.extract(iter(shown)).format())


def _awaited(innermost: FrameType, names: list[str]) -> Awaited:
    top, calls = frames.name_of(innermost), innermost.f_code.co_names
    if top.startswith(_WAITS_FOR_PEERS):
        return Awaited.PEERS
    if any(name.startswith(_WAITS_FOR_CHILD) for name in names):
        return Awaited.CHILD
    if _FILE_LOCK_CALLS.intersection(calls):
        return Awaited.SIMULATION
    is_select = "select" in calls and "select" in innermost.f_globals  # and not a table's method
    if is_select or top.startswith(_WAITS_FOR_MESSAGE) or _MESSAGE_CALLS.intersection(calls):
        return Awaited.MESSAGE
    return Awaited.CHILD if _CHILD_CALLS.intersection(calls) else Awaited.WORK


def _timeout_s(frame: FrameType) -> float | None:
    """The timeout that a function of Python's own library was given, or that its socket has."""
    if frames.module_of(frame).partition(".")[0] not in sys.stdlib_module_names:
        return None
    if frames.name_of(frame).startswith(("asyncio.", "concurrent.")):  # theirs are virtual
        return None
    variables = frame.f_locals
    line = getattr(variables.get("self"), "__dict__", {}).get("_sock")
    timeout = line.gettimeout() if isinstance(line, socket.socket) else variables.get("timeout")
    return timeout if isinstance(timeout, int | float) and timeout > 0 else None
