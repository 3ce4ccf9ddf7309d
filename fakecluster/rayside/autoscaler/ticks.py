"""Ticks Ray's autoscaler on the virtual clock, leaving out the ticks that could do nothing.

Ticks lie on a fixed grid and come before everything else of their instant, so a run is the same
with or without the quiet ones.
"""

from __future__ import annotations

import contextlib
import contextvars
import math
from collections.abc import Callable
from time import process_time
from typing import TYPE_CHECKING

from fakecluster.rayside.autoscaler import monitors, quick_copies, seams, settings
from fakecluster.rayside.autoscaler.kuberay import KubeRay
from fakecluster.rayside.autoscaler.own_provider import OwnProvider
from fakecluster.rayside.autoscaler.platform import Launcher, Platform
from fakecluster.rayside.autoscaler.remarks import Remarks
from fakecluster.rayside.autoscaler.stall import StallDetector
from fakecluster.record import events
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S, Timer, to_ns
from fakecluster.sim.patching import environment
from fakecluster.sim.patching.clocks import EPOCH_S
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process

if TYPE_CHECKING:
    from fakecluster.rayside.session import Session


def _wall_s(clock_ns: int) -> float:
    return (EPOCH_S * NS_PER_S + clock_ns) / NS_PER_S


class Autoscaler:
    """For a cluster with no autoscaler it runs Ray's read-only monitor."""

    def __init__(self, session: Session, patches: Patches, exact: bool) -> None:
        self._session = session
        self._world = world = session.world
        self._clock = world.kernel.clock
        self.exact = exact
        self._interval_ns = to_ns(world.spec.update_interval_s)
        self._process = Process(session.variables)
        self._tick_clock = seams.TickClock(lambda: self._clock.now_ns)
        self._pool = seams.DeferredPool()
        self._stall = StallDetector(world, has_own_provider=session.own_config is not None)
        self._timer: Timer | None = None
        self._seen_revision = -1
        self._failed = False
        self.monitor: monitors.Monitor | None = None  # None while it is down
        self.last_tick_ns = world.started_ns
        self.ticks = 0
        self.cpu_s = 0.0  # spent in ticks
        self.on_tick: list[Callable[[], object]] = []

        monitors.import_monitor(session.monitor_version)
        self.platform = self._platform()
        remarks = Remarks(world)
        fakes = {"get_event_logger": lambda *_: remarks}
        fakes |= self.platform.fakes() if self.platform else {}
        seams.install(patches, self._tick_clock, self._pool, fakes, self._on_error)
        quick_copies.install(patches, lambda: not self.exact)
        inherited = settings.in_environment(environment.decoded(session.variables))
        settings.apply({**inherited, **world.spec.autoscaler_env}, patches)
        self._start_monitor()
        if session.is_monitored:
            world.on_settled.append(self._on_settled)

    def _platform(self) -> Platform | None:
        if self._world.spec.autoscaler is None:
            return None
        if self._session.own_config is not None:
            return OwnProvider(self._session.own_config, self._session.address)
        if self._world.spec.kuberay is not None:
            return KubeRay(self._world)
        return Launcher(self._world, self._on_error)

    @property
    def latest_grid_ns(self) -> int:
        """When the autoscaler last looked at the cluster, had no tick been left out."""
        if self.monitor is None or self.platform is None:
            return self.last_tick_ns
        return self._grid_at_or_before(self._clock.reached_ns)

    def tick_now(self) -> None:
        self._tick(self._clock.now_ns)

    def restart(self, down_s: float) -> None:
        """Forget everything, and start again at the first tick after `down_s`."""
        self.monitor = None
        self.stop()
        self._arm(self._grid_after(self._clock.reached_ns + to_ns(down_s)))

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None

    def _start_monitor(self) -> monitors.Monitor:
        address = self._session.address
        with self._session.switch.acting_as(self._process):
            if self._session.monitor_version == "v2":
                self.monitor = monitors.V2(address, self.platform)
            else:
                self.monitor = monitors.V1(address, self.platform, self._tick_clock.time)
        return self.monitor

    def _grid_at_or_before(self, clock_ns: int) -> int:
        return clock_ns - (clock_ns - self._world.started_ns) % self._interval_ns

    def _grid_after(self, clock_ns: int) -> int:
        return self._grid_at_or_before(clock_ns) + self._interval_ns

    def _on_settled(self) -> None:
        if self.monitor is not None and self._world.revision != self._seen_revision:
            self._arm(self._grid_after(self._clock.reached_ns))

    def _arm(self, due_ns: int, spare: bool = False) -> None:
        if self._timer is None or due_ns < self._timer.due_ns:
            self.stop()
            self._timer = self._clock.at_ns(
                due_ns, lambda: self._tick(due_ns), background=True, first=True
            )
        self._world.kernel.deadlocks.spare_timer = self._timer if spare else None

    def _tick(self, now_ns: int) -> None:
        world = self._world
        self.stop()
        monitor = self.monitor or self._start_monitor()
        if now_ns - self.last_tick_ns > self._interval_ns and self.platform:
            monitor.catch_up(_wall_s(self.last_tick_ns), _wall_s(now_ns - self._interval_ns))
        self.last_tick_ns, self._seen_revision, self._failed = now_ns, world.revision, False
        before, first_event = self._fingerprint(monitor), len(world.events)
        # A callback runs on whichever strand parked last: hide that task's context from Ray.
        contextvars.Context().run(self._run_once, monitor, now_ns)
        for observer in self.on_tick:
            observer()
        if self.platform is None:  # it only reports, and v2 takes some ticks to see a new node
            if self._session.is_monitored and before != self._fingerprint(monitor):
                self._arm(self._grid_after(now_ns))
            return
        acted = any(event.kind != events.AUTOSCALER_SAID for event in world.events[first_event:])
        if acted or self._failed or before != self._fingerprint(monitor):
            self._arm(now_ns + self._interval_ns)
            if self._stall.is_stalled():
                world.kernel.declare_deadlock("the autoscaler keeps trying, and gets nowhere")
        else:
            self._arm_for_deadline(monitor, now_ns)

    def _fingerprint(self, monitor: monitors.Monitor) -> object:
        platform = self.platform.fingerprint() if self.platform else None
        return self._world.revision, monitor.fingerprint(), platform

    @frames.interruptible
    def _run_once(self, monitor: monitors.Monitor, now_ns: int) -> None:
        started_s = process_time()
        self._tick_clock.begin_tick(now_ns)
        try:
            with self._session.switch.acting_as(self._process):
                with contextlib.suppress(seams.TickDone):
                    monitor.ray._run()
                self._pool.run_jobs(self._on_error)
                if self.platform:
                    self.platform.after_tick()
        finally:
            self._tick_clock.ticking = False
            self.ticks += 1
            self.cpu_s += process_time() - started_s

    def _arm_for_deadline(self, monitor: monitors.Monitor, now_ns: int) -> None:
        world, lagging = self._world, self._session.lagging
        idle = [
            (node.pool, _wall_s(node.idle_since_ns + lag_ns))
            for lag_ns in {0, lagging.lag_ns}
            for node in world.nodes.values()
            if not (node.is_head or node.busy)
        ]
        listed = {node.id for node in (*world.nodes.values(), *world.dead_nodes)}
        now_s = _wall_s(now_ns)
        # Ray compares with > here and >= there, so tick on both sides of a deadline.
        deadlines = (
            due_s for due_s in monitor.deadlines(now_s, idle, listed) if due_s >= now_s - 0.002
        )
        due_s = now_s if lagging.catches_up_ns >= now_ns else min(deadlines, default=math.inf)
        next_ns = now_ns + self._interval_ns
        if self.exact:
            self._arm(next_ns, spare=due_s == math.inf)
        elif due_s < math.inf:
            self._arm(max(next_ns, self._grid_at_or_before(now_ns + to_ns(due_s - now_s))))

    def _on_error(self, error: Exception) -> None:
        self._failed = True
        self._session.note_autoscaler_error(error)
