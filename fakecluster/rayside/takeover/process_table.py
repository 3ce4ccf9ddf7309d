"""What `psutil` finds when it is given the pid of a simulated process."""

from __future__ import annotations

import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.stand_ins import StandIn
from fakecluster.rayside.takeover import raylets
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.runtime.processes import FIRST_PID

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()
_WAIT_STEP_S = 0.04  # psutil's longest


@PATCHES.function("psutil:pid_exists")
def _pid_exists(pid: int, *, host: Host, original: Any) -> bool:
    """The machine does not know the pids of simulated processes."""
    if pid < FIRST_PID:
        return bool(original(pid))
    host.kernel.round_trip(RPC_S)
    return bool(host.process(pid) or raylets.with_pid(host, pid))


@PATCHES.function("psutil:Process.__init__")
def _construct_either(process: Any, pid: int | None = None, *, host: Host, original: Any) -> None:
    """Make the object a stand-in if the pid is that of another simulated process."""
    psutil = sys.modules["psutil"]
    if pid is None or pid == host.switch.current.pid:  # its memory and CPU are pytest's
        original(process)
    elif pid < FIRST_PID:
        original(process, pid)
    elif psutil.pid_exists(pid) or raylets.has_died(host, pid):
        process.__class__ = Process
        vars(process).update(pid=pid, _psutil=psutil, _host=host)
    else:
        raise psutil.NoSuchProcess(pid)


class Process(StandIn):
    """Another worker, a second driver or a raylet. It can be watched and signalled."""

    pid: int
    _psutil: Any
    _host: Host

    def is_running(self) -> bool:
        return bool(self._psutil.pid_exists(self.pid))

    def status(self) -> str:
        if raylets.has_died(self._host, self.pid):  # a child of the test, which has not waited
            return "zombie"
        self._check_running()
        return "running"

    def children(self, recursive: bool = False) -> list[Process]:
        """A raylet's are the workers of its node."""
        self._check_running()
        if (node := raylets.with_pid(self._host, self.pid)) is None:
            return []
        workers = self._host.running_session().runtime.workers.by_pid.values()
        return [self._psutil.Process(each.pid) for each in list(workers) if each.node is node]

    def send_signal(self, number: int) -> None:
        self._check_running()
        os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def suspend(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def wait(self, timeout: float | None = None) -> None:
        clock = self._host.kernel.clock
        started_s = clock.now
        while self.is_running():
            if timeout is not None and clock.now - started_s >= timeout:
                raise self._psutil.TimeoutExpired(timeout, self.pid)
            self._host.kernel.sleep(_WAIT_STEP_S, f"the end of process {self.pid}")

    def _check_running(self) -> None:
        if not self.is_running():
            raise self._psutil.NoSuchProcess(self.pid)
