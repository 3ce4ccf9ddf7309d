"""A simulated cluster with its autoscaler: how both start and stop, and the errors that count."""

from __future__ import annotations

import re
import traceback
from typing import TYPE_CHECKING, Any

from ray.autoscaler.node_provider import NodeProvider

from fakecluster.errors import AutoscalerError, NotSimulated
from fakecluster.injection.faults_in_force import CloudRefusal
from fakecluster.rayside import versions
from fakecluster.rayside.core.left_out import LeftOut
from fakecluster.rayside.core.session import Session
from fakecluster.record import events
from fakecluster.sim.world.fault_effects import SimulatedInjector
from fakecluster.sim.world.kube.operator import host_resources
from fakecluster.spec.faults import AutoscalerRestart
from fakecluster.spec.pools import MAX_NODES

if TYPE_CHECKING:
    from fakecluster.rayside.autoscaler.ticks import Autoscaler


class MonitoredSession(Session):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.autoscaler: Autoscaler | None = None
        self.injector = SimulatedInjector(self.world, self._restart_autoscaler)
        self.injector.drains_on_sigterm = versions.drains_on_sigterm()
        self.world.head_loss.on_return.append(self._start_autoscaler_afresh)
        self.expected_errors: list[str] = []
        self._errors_seen: set[str] = set()

    @property
    def is_monitored(self) -> bool:
        """On a fixed cluster, v1's read-only monitor runs only when its status is read."""
        acts = self.world.spec.autoscaler or self.world.settings.enable_infeasible_task_early_exit
        return bool(acts) or self.monitor_version == "v2"

    def start(self, exact: bool) -> None:
        world, spec = self.world, self.world.spec
        fixed = spec.autoscaler is None
        if sum(p.fixed_workers if fixed else p.min_workers for p in spec.pools) > MAX_NODES:
            raise NotSimulated(f"A simulated cluster has at most {MAX_NODES:,} workers at once.")
        with world.kernel.visit():
            autoscaler = self._create_autoscaler(exact) if self.is_monitored else None
            # As on a real head, v2 looks once before the raylet registers. Only that creates
            # the metric autoscaler_pending_resources.
            if autoscaler and spec.autoscaler == "v2":
                autoscaler.tick_now()
            world.cloud.join(world.cloud.machines[world.head.name])
            if autoscaler:
                autoscaler.tick_now()
            for pool in spec.pools if fixed else ():
                hosts = spec.hosts_per_replica(pool.name)
                for index in range(0 if world.fleet.misfit(pool) else pool.fixed_workers):
                    node = spec.as_running(pool)
                    resources = host_resources(node, index % hosts)
                    worker = world.cloud.add(pool.name, resources, node.labels)
                    world.fleet.bind(worker.name, pool, is_up=True)

    def stop(self) -> None:
        with self._patches:
            self.runtime.stop()
            self.injector.stop()
            self.world.stop()
            if self.autoscaler is not None:
                self.autoscaler.stop()

    def refresh_status(self) -> None:
        if self.world.spec.autoscaler is None:
            with self.world.kernel.visit():
                (self.autoscaler or self._create_autoscaler(exact=False)).tick_now()
        if self.autoscaler is not None:
            self.autoscaler.catch_up()

    def left_out_of_report(self) -> LeftOut:
        detours = self.autoscaler.detours if self.autoscaler else None
        return detours.left_out if detours and detours.is_wanted() else LeftOut()

    def note_autoscaler_error(self, error: Exception) -> None:
        """An exception that Ray's loop swallowed. It counts unless the test caused it."""
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        self.world.record(events.AUTOSCALER_ERROR, detail=summary)
        details = "".join(traceback.format_exception(error))
        is_meant = _is_injected(error) or (self.own_config and _is_a_providers(error))
        if is_meant or any(re.search(p, details) for p in self.expected_errors):
            return
        frames = traceback.extract_tb(error.__traceback__)[-1:]
        kind = repr(frames) + re.sub(r"\S*\d\S*", "", summary)  # less its ids
        if kind not in self._errors_seen:
            self._errors_seen.add(kind)
            when = f"Ray's autoscaler swallowed an exception at {self.world.now:g} s"
            found = AutoscalerError(f"{when}: {summary}\n\n{details}")
            found.summary = summary
            found.place = next(((frame.filename, frame.name) for frame in frames), found.place)
            self._on_error(found)

    def _create_autoscaler(self, exact: bool) -> Autoscaler:
        from fakecluster.rayside.autoscaler.ticks import Autoscaler  # a plain cluster needs none

        self.autoscaler = Autoscaler(self, self._patches, exact)
        return self.autoscaler

    def _start_autoscaler_afresh(self) -> None:
        if self.autoscaler is not None:
            self.autoscaler.restart(0)

    def _restart_autoscaler(self, fault: AutoscalerRestart) -> None:
        if self.autoscaler is None or self.autoscaler.platform is None or self.world.head.death:
            return
        if fault.at_call is None:
            self.autoscaler.restart(fault.down_s)
        else:
            self.autoscaler.kill_at_call(fault.at_call, fault.down_s)


def _is_injected(error: BaseException | None) -> bool:
    """Whether a refusal caused it. Where Ray drops the cause, it is still the first argument."""
    while error is not None:
        if any(isinstance(each, CloudRefusal) for each in (error, *error.args[:1])):
            return True
        error = error.__cause__
    return False


def _is_a_providers(error: BaseException) -> bool:
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(isinstance(frame.f_locals.get("self"), NodeProvider) for frame in frames)
