"""A simulation, which runs one cluster at a time. `opening.py` turns Ray towards it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession
from fakecluster.rayside.autoscaler.status import forget_autoscaler_version
from fakecluster.rayside.core.session import Origin
from fakecluster.rayside.process_switch import ProcessSwitch
from fakecluster.rayside.settings import with_environment
from fakecluster.rayside.stand_ins import do_nothing, refusal
from fakecluster.sim.apart import environment
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import FIRST_PID, Death, Process
from fakecluster.spec.pools import ClusterSpec


class Settings(Protocol):
    """Read whenever a cluster starts."""

    seed: int  # for clusters that Ray's own entry points start
    exact: bool
    share_modules: bool  # whether workers have the driver's modules and mocks
    delays: Mapping[str, float]  # for clusters that do not state their own


class Host:
    """The kernel, its processes and the one cluster that may run on it."""

    def __init__(
        self, settings: Settings, on_error: Callable[[Exception], None], folder: str
    ) -> None:
        self.settings = settings
        self.on_error = on_error
        self.folder = folder  # for sockets and scratch files
        self.session: MonitoredSession | None = None
        self.on_start: Callable[[MonitoredSession], object] = do_nothing
        self.before_start: list[Callable[[ClusterSpec], object]] = []
        self.on_stop: list[Callable[[], object]] = []  # after each cluster
        # Called with a library that is about to use the cluster, and its actor's variables.
        self.admit: Callable[[str, Mapping[str, str] | None], object] = do_nothing
        self.drivers: dict[int, Process] = {}  # besides the main one
        self.inherited_python_path: list[str] = []
        self.kernel = Kernel()
        self.main = self.kernel.main.owner = Process(environment.current())
        self.switch = ProcessSwitch(self.main)

    def start(self, spec: ClusterSpec, seed: int, origin: Origin | None = None) -> MonitoredSession:
        self.kernel.check_caller()
        if self.session is not None:
            if any(job.ended_ns is None for job in self.session.runtime.jobs):
                raise refusal("A second cluster, while a driver is connected to the first,")
            self.stop(self.session)
        # Start on a whole second, so that Ray's float stamps are the same for every cluster.
        self.kernel.round_trip(-self.kernel.clock.now_ns % NS_PER_S / NS_PER_S)
        with Patches() as patches:
            for name, value in origin.variables.items() if origin else ():
                patches.item(os.environ, name, value)
            spec = with_environment(spec.with_defaults(**self.settings.delays))
            session = MonitoredSession(
                self.kernel, self.switch, spec, seed, self.on_error, origin, self.folder
            )
        self.session, session.admit = session, self.admit
        session.world.head_loss.on_loss.append(self._kill_drivers_on_head)
        forget_autoscaler_version()
        try:
            for prepare in self.before_start:
                prepare(spec)
            self.on_start(session)
            session.start(self.settings.exact)
        except BaseException:
            self.stop(session)
            raise
        return session

    def stop(self, session: MonitoredSession | None) -> None:
        if session is None or session is not self.session:
            return
        for driver in list(self.drivers.values()):
            if driver is not self.switch.current and driver.job is not None:
                self.kill(driver, Death("Its cluster was stopped."))
        try:
            session.stop()
        finally:
            self.session = None
            forget_autoscaler_version()
            for forget in self.on_stop:
                forget()

    def _kill_drivers_on_head(self) -> None:
        for driver in list(self.drivers.values()):
            if driver.job is not None and driver.node is not None and driver.node.is_head:
                self.kill(driver, Death("The head has been lost."))

    def running_session(self) -> MonitoredSession:
        if self.session is None:
            raise ConnectionError("Could not find any running Ray instance in this simulation.")
        return self.session

    def system_config(self) -> Mapping[str, Any]:
        return self.session.world.spec.system_config if self.session else {}

    def metrics(self) -> bytes:
        """The autoscaler's registry in Prometheus's text format. Safe in any thread."""
        from prometheus_client import generate_latest

        autoscaler = self.session.autoscaler if self.session else None
        if autoscaler is None or (monitor := autoscaler.monitor) is None:
            return b""
        autoscaler.catch_up()
        return generate_latest(monitor.registry)

    def add_driver(self, process: Process) -> None:
        """Give a second driver its pid, which does not depend on earlier clusters."""
        used = self.session.runtime.driver_pids if self.session else set()
        free = (pid for pid in itertools.count(FIRST_PID + 1) if pid not in used)
        process.pid = next(pid for pid in free if pid not in self.drivers)
        used.add(process.pid)
        self.drivers[process.pid] = process

    def process(self, pid: int) -> Process | None:
        workers = self.session.runtime.workers.by_pid if self.session else {}
        return self.drivers.get(pid) or workers.get(pid)

    def kill(self, process: Process, death: Death) -> None:
        if process.is_worker:
            self.running_session().runtime.workers.kill(process, death)
        elif self.drivers.pop(process.pid, None):
            process.alive = False
            self.kernel.kill_strands(process)
            while process.children:
                process.children.pop()()
            if self.session is not None and process.job is not None:
                self.session.runtime.end_job(process.job)
            if process.on_death is not None:
                process.on_death(death)
