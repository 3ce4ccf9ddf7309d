"""A simulation: this process with Ray patched, able to run one cluster at a time."""

from __future__ import annotations

import gc
import itertools
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, Protocol

import ray
from ray._private import worker

from fakecluster.errors import FakeClusterError
from fakecluster.rayside.autoscaler.status import forget_autoscaler_version
from fakecluster.rayside.core import codec, serializers
from fakecluster.rayside.core.session import Origin, Session
from fakecluster.rayside.guard.fakecluster_imports import when_imported
from fakecluster.rayside.libraries.adoption import Libraries
from fakecluster.rayside.settings import with_environment
from fakecluster.rayside.stand_ins import refusal
from fakecluster.rayside.takeover import (
    children,
    entry_points,
    frozen_clocks,
    os_calls,
    process_globals,
    servers,
    shell,
)
from fakecluster.rayside.takeover.process_globals import ProcessSwitch
from fakecluster.scratch import socket_folder
from fakecluster.sim.apart import environment
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.kernel.kernel import Kernel
from fakecluster.sim.patching import copies, virtual
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime import exits
from fakecluster.sim.runtime.processes import FIRST_PID, Death, Process
from fakecluster.spec.pools import ClusterSpec

_ALLOCATIONS_PER_COLLECTION = 20_000


class Settings(Protocol):
    """Read whenever a cluster starts."""

    seed: int  # for clusters that Ray's own entry points start
    exact: bool
    share_modules: bool  # whether workers have the driver's modules and mocks
    delays: Mapping[str, float]  # for clusters that do not state their own


class Host:
    """Everything that it patches is undone by closing `patches`."""

    def __init__(
        self,
        patches: Patches,
        metrics_port: int,
        on_error: Callable[[Exception], None],
        settings: Settings,
    ) -> None:
        if ray.is_initialized():
            raise FakeClusterError("This process is connected to Ray. Call ray.shutdown() first.")
        self.on_error = on_error
        self.settings = settings
        self.session: Session | None = None
        self.on_start: Callable[[Session], object] = lambda session: None
        self.on_stop: list[Callable[[], object]] = []  # after each cluster
        self.libraries = Libraries(self, patches)
        self.drivers: dict[int, Process] = {}  # besides the main one
        self.inherited_python_path: list[str] = []
        self.kernel = Kernel()
        patches.callback(self.kernel.close)  # if what follows fails
        self.main = self.kernel.main.owner = Process(environment.current())
        self.switch = ProcessSwitch(self.main)
        process_globals.install(self, patches)
        self.kernel.on_switch = self._on_switch

        self.folder = str(patches.enter_context(socket_folder()))
        listening = [
            patches.enter_context(shell.server(self)),
            patches.enter_context(servers.metrics_server(metrics_port, self.metrics)),
        ]
        patches.enter_context(servers.serving(listening))
        _point_at_port(metrics_port, patches)
        _collect_garbage_less_often(patches)
        codec.install(patches)
        serializers.install(self, patches)
        exits.install(self.kernel, patches, lambda: settings.share_modules)
        children.install(self, patches)
        entry_points.install(self, patches)
        frozen_clocks.install(self, patches)
        virtual.install(self.kernel, patches, os_calls.fakes(self))
        self.libraries.install()
        patches.callback(self.kernel.close)
        patches.callback(self._stop_everything)

    def start(self, spec: ClusterSpec, seed: int, origin: Origin | None = None) -> Session:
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
            session = Session(
                self.kernel, self.switch, spec, seed, self.on_error, origin, self.folder
            )
        self.session, session.admit = session, self.libraries.admit
        forget_autoscaler_version()
        try:
            self.on_start(session)
            session.start(self.settings.exact)
        except BaseException:
            self.stop(session)
            raise
        return session

    def stop(self, session: Session | None) -> None:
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

    def running_session(self) -> Session:
        if self.session is None:
            raise ConnectionError("Could not find any running Ray instance in this simulation.")
        return self.session

    def system_config(self) -> Mapping[str, Any]:
        return self.session.world.spec.system_config if self.session else {}

    def metrics(self) -> bytes:
        """The autoscaler's registry in Prometheus's text format. Safe in any thread."""
        from prometheus_client import generate_latest

        autoscaler = self.session.autoscaler if self.session else None
        monitor = autoscaler.monitor if autoscaler else None
        return generate_latest(monitor.registry) if monitor else b""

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

    def _on_switch(self, process: Process) -> None:
        is_new_worker = not process.parts and process.is_worker
        self.switch.to(process)
        if is_new_worker and process.alive:
            entry_points.attach(self, process, worker.WORKER_MODE)

    def _stop_everything(self) -> None:
        ray.shutdown()
        self.stop(self.session)


def _collect_garbage_less_often(patches: Patches) -> None:
    """One heap holds every task of the cluster. Walking it took a third of a large run's time."""
    young, *older = gc.get_threshold()
    patches.callback(gc.set_threshold, young, *older)
    gc.set_threshold(young and max(young, _ALLOCATIONS_PER_COLLECTION), *older)


def _point_at_port(port: int, patches: Patches) -> None:
    """Ray may have read the port already, and a test module may have copied it."""
    name = "AUTOSCALER_METRIC_PORT"

    def overwrite(constants: ModuleType) -> None:
        patches.attribute(constants, name, port)

    patches.callback(when_imported("ray.autoscaler._private.constants", overwrite))
    for namespace in copies.user_namespaces():
        if name in namespace:
            patches.item(namespace, name, port)
