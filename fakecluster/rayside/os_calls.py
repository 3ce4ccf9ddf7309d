"""`os._exit`, `os.getpid` and `os.kill`, as they act on a simulated process and not on pytest."""

from __future__ import annotations

import functools
import os
import signal
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from fakecluster.kernel.strand import Killed
from fakecluster.patching.callers import is_user_code, kernel_for
from fakecluster.rayside import raylets
from fakecluster.rayside.ducks import refusal
from fakecluster.runtime.processes import FIRST_PID, Death, Process

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

_FATAL_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGABRT", "SIGSEGV", "SIGQUIT", "SIGBUS")


def fakes(host: Host) -> list[tuple[Any, str, Any]]:
    real_getpid, real_kill = os.getpid, os.kill

    def simulated_caller() -> Process | None:
        process = host.switch.current
        return process if host.kernel.on_strand() and process is not host.main else None

    def ending(real: Any) -> Any:
        @functools.wraps(real)
        def end_process(*args: int) -> None:
            if (process := simulated_caller()) is None:
                return real(*args)  # type: ignore[no-any-return]
            host.kill(process, Death(f"It called os.{real.__name__}().", exit_code=(*args, 1)[0]))
            raise Killed

        return end_process

    @functools.wraps(real_getpid)
    def getpid() -> int:
        process = simulated_caller()
        return process.pid if process and _is_the_programs_own(sys._getframe(1)) else real_getpid()

    @functools.wraps(real_kill)
    def kill(pid: int, signal_number: int) -> None:
        caller = simulated_caller()
        if caller is not None and pid == real_getpid():
            pid = caller.pid
        if pid < FIRST_PID or not host.kernel.on_strand():
            return real_kill(pid, signal_number)
        process, node = host.process(pid), raylets.with_pid(host, pid)
        if process is None and node is None:
            raise ProcessLookupError(pid)
        if not signal_number:
            return None
        name = signal.Signals(signal_number).name
        if name not in _FATAL_SIGNALS:
            raise refusal(f"Sending {name} to a Ray process")
        if process is not None:
            host.kill(process, Death(f"It received {name}.", exit_code=-signal_number))
        elif node is not None:
            raylets.end(host, node, graceful=name == "SIGTERM")
        return host.kernel.check_caller()

    return [
        (os, "_exit", ending(os._exit)),
        (os, "abort", ending(os.abort)),
        (os, "getpid", getpid),
        (os, "kill", kill),
    ]


def _is_the_programs_own(frame: FrameType) -> bool:
    """Libraries use the pid to notice a fork, or to read /proc: they get the real one."""
    module = frame.f_globals.get("__name__") or ""
    if is_user_code(module, frame.f_code.co_filename):
        return True
    return not module.startswith("ray.") and kernel_for(frame) is not None
