"""Ticks Ray's autoscaler on the virtual clock, leaving out the ticks that could do nothing.

Ticks lie on a fixed grid and come before everything else of their instant, so a run is the same
with or without the quiet ones.
"""

from __future__ import annotations

import contextvars
import io
import json
import math
import traceback
from collections.abc import Callable, Iterator
from time import process_time
from typing import TYPE_CHECKING, Any

from ray._private import ray_constants
from requests import RequestException

from fakecluster.rayside.autoscaler import (
    monitors,
    own_provider,
    platform,
    remarks,
    seams,
    settings,
    short_cuts,
    threads,
    updaters,
    validation,
)
from fakecluster.rayside.autoscaler.known_code import CodeWatch
from fakecluster.rayside.autoscaler.kuberay import KubeRay
from fakecluster.rayside.autoscaler.platform import Launcher, Platform
from fakecluster.rayside.autoscaler.short_cuts.detours import Detours
from fakecluster.rayside.core.left_out import LeftOut
from fakecluster.record import events
from fakecluster.sim.apart import environment
from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import NS_PER_S, Timer, to_ns
from fakecluster.sim.patching.clocks import EPOCH_S
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.world.rest import ALLOCATION_TIMEOUT_S

if TYPE_CHECKING:
    from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession

_ERROR_KEY = (b"", ray_constants.DEBUG_AUTOSCALING_ERROR.encode())
_STATUS_KEY = (b"", ray_constants.DEBUG_AUTOSCALING_STATUS.encode())  # v1 only
_ROUNDING_S = 0.002


def _wall_s(clock_ns: int) -> float:
    return (EPOCH_S * NS_PER_S + clock_ns) / NS_PER_S


class _Killed(BaseException):
    """Ends a round where it stands, past Ray's handlers of exceptions."""

    def __init__(self, down_s: float) -> None:
        self.down_s = down_s


class _Discard(io.TextIOBase):
    """What the monitor prints goes to a log file, and not to the user."""

    def write(self, text: str) -> int:
        return len(text)


class Autoscaler:
    """For a cluster with no autoscaler it runs Ray's read-only monitor."""

    def __init__(self, session: MonitoredSession, patches: Patches, exact: bool) -> None:
        self._session = session
        self._world = world = session.world
        self._clock = world.kernel.clock
        self._exact = exact
        self._interval_ns = to_ns(world.spec.update_interval_s)
        self._process = Process(session.variables, streams=(_Discard(), _Discard()))
        self._tick_clock = seams.TickClock(lambda: self._clock.now_ns)
        self._pool = threads.DeferredPool(self._on_error)
        self._threads = threads.Threads(world.kernel, session.switch, self._process, self._on_error)
        self._code = CodeWatch(session.monitor_version, is_quiet=exact)
        self.is_known = True  # whether Ray's code is as released, so that we know its timers
        self._watched_turn = -1
        world.kernel.deadlocks.waits.append(self._hidden_waits)
        self._timer: Timer | None = None
        self._seen_revision = -1
        self._steady_view: object = None  # after the last tick, if that did nothing
        self._failed = False
        self._kills: list[tuple[int, float]] = []  # calls until each, and the time down after it
        self._busy_until_ns = -1  # while its last round still waits for Kubernetes
        self.monitor: monitors.Monitor | None = None  # None while it is down
        self.has_exited = False  # down by its own error
        self.last_tick_ns = world.started_ns
        self._counted_ns = world.started_ns - self._interval_ns  # the last tick in the counters
        self._counts: list[tuple[Any, float]] = []  # what the last tick added to each counter
        self.ticks = 0
        self.cpu_s = 0.0  # spent in ticks
        self.on_tick: list[Callable[[], object]] = []
        self.on_load_change: list[Callable[[], object]] = []  # in place of a tick that is left out

        monitors.import_monitor(session.monitor_version)
        if session.is_monitored:  # before our own patches, so that the last look still holds
            self.is_known = self._code.is_as_released()
        self.platform = self._platform(patches)
        self.detours = Detours(self._takes_short_cuts, world)
        self._patch_ray(patches)
        inherited = settings.in_environment(environment.decoded(session.variables))
        settings.apply({**inherited, **world.spec.autoscaler_env}, patches)
        if session.is_monitored:
            self._code.remember()
            world.on_settled.append(self._on_settled)
            patches.attribute(world.kernel, "before_timer", self._before_timer)
        self._start_monitor()

    def _patch_ray(self, patches: Patches) -> None:
        world, is_own = self._world, isinstance(self.platform, own_provider.OwnProvider)
        deferred = None if is_own else self._pool  # the jobs of a user's provider may wait
        pairs = threads.PATCHES.apply(patches, threads=self._threads, deferred=deferred)
        pairs += validation.PATCHES.apply(patches) + remarks.PATCHES.apply(patches, world=world)
        if self.platform:
            pairs += platform.PATCHES.apply(patches, platform=self.platform)
        if is_own:
            pairs += own_provider.PATCHES.apply(patches)
        seams.install(patches, self._tick_clock, pairs, self._on_error)
        if world.spec.has_updaters:
            patches.attribute(world.kernel, "background_owner", self._process)
            updaters.PATCHES.apply(patches, threads=self._threads, world=world)
        if self._session.monitor_version == "v2" and self.is_known:
            short_cuts.install(patches, self.detours)

    def _takes_short_cuts(self) -> bool:
        return self._tick_clock.ticking and self.is_known and not self._exact

    def _hidden_waits(self) -> Iterator[tuple[str, float]]:
        """Changed code, or a user's provider, gets as long as the longest timer of Ray's own."""
        if not self.is_known or self._session.own_config is not None:
            yield "a timer that we cannot see", ALLOCATION_TIMEOUT_S

    def _look_for_patches(self) -> None:
        """If a strand has rebound a name of Ray's, compare the code anew and run the next tick."""
        kernel = self._world.kernel
        if self.is_known and self._watched_turn != kernel.foreground_turns:
            self._watched_turn = kernel.foreground_turns
            if self._session.is_monitored and self._code.has_moved():
                self._arm(self._grid_after(self._clock.reached_ns))
                self.is_known = self._code.is_as_released()
                self._code.remember()

    def _before_timer(self) -> None:
        """Have patches looked for, if the clock is about to pass a tick that is left out."""
        kernel = self._world.kernel
        if kernel.foreground_turns == self._watched_turn or not (self.monitor and self.is_known):
            return
        next_ns = self._grid_after(self._clock.reached_ns)
        is_armed = self._timer is not None and self._timer.due_ns <= next_ns
        is_left_out = not is_armed or kernel.deadlocks.spare_timer
        if is_left_out and (self._clock.next_due_ns() or next_ns) >= next_ns:
            kernel.soon(self._look_for_patches)  # as a callback, since a warning may be an error

    def _platform(self, patches: Patches) -> Platform | None:
        if self._world.spec.autoscaler is None:
            return None
        if self._session.own_config is not None:
            return own_provider.OwnProvider(self._session.own_config, self._session.address)
        if self._world.spec.kuberay is not None:
            return KubeRay(self._world, patches, self._before_change)
        return Launcher(self._world, self._on_error, self._before_change)

    @property
    def counts_quiet_ticks(self) -> bool:
        """Whether the ticks that are left out add to any metric."""
        return bool(self._counts)

    def catch_up(self, ahead_to_ns: int = 0) -> None:
        """Leave in metrics and status what the ticks left out so far would have. For any thread.

        `ahead_to_ns` is a later time, to which the clock is about to jump.
        """
        with self._world.kernel.visit():
            until_ns = self._grid_at_or_before(max(self._clock.reached_ns, ahead_to_ns))
            if self._timer is not None:  # it may be just about to fire
                until_ns = min(until_ns, self._timer.due_ns - self._interval_ns)
            if self.monitor is None or self._tick_clock.ticking or until_ns == self._counted_ns:
                return
            self._count_skipped_ticks(until_ns)
            if self.platform and (text := self._session.kv.get(_STATUS_KEY)):
                report = {**json.loads(text), "time": _wall_s(until_ns)}
                self._session.kv[_STATUS_KEY] = json.dumps(report).encode()

    def _count_skipped_ticks(self, until_ns: int) -> None:
        """Add to each counter what the last tick did. A tick out of turn is taken off again."""
        for counter, amount in self._counts:
            counter.inc(amount * ((until_ns - self._counted_ns) // self._interval_ns))
        self._counted_ns = until_ns

    def tick_now(self) -> None:
        self._steady_view = None
        self._tick(self._clock.now_ns)

    def restart(self, down_s: float) -> None:
        """Forget everything, and start again at the first tick after `down_s`."""
        self.monitor, self._busy_until_ns = None, -1
        self._world.cloud.starts_ray = not self._world.spec.has_updaters
        self.stop()
        self._arm(self._grid_after(self._clock.reached_ns + to_ns(down_s)))

    def kill_at_call(self, number: int, down_s: float) -> None:
        """Restart just before that one of the next calls that change something, counting from 1."""
        self._kills.append((number, down_s))

    def _before_change(self) -> None:
        if self._kills and self._tick_clock.ticking:
            counted = [(left - 1, down_s) for left, down_s in self._kills]
            self._kills = [kill for kill in counted if kill[0]]
            if due := [down_s for left, down_s in counted if not left]:
                raise _Killed(max(due))

    def stop(self) -> None:
        self._disarm()
        self._pool.drop_jobs()
        self._threads.kill()

    def _disarm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None

    def _start_monitor(self) -> monitors.Monitor:
        address = self._session.address
        with self._session.switch.acting_as(self._process):
            if self._session.monitor_version == "v2":
                self.detours.table = None
                self.monitor = monitors.V2(address, self.platform, self.detours)
            else:
                may_exit = isinstance(self.platform, KubeRay)
                self.monitor = monitors.V1(address, self.platform, self._tick_clock.time, may_exit)
        if self.has_exited:  # as Monitor.run does first
            self._session.kv.pop(_ERROR_KEY, None)
        self.has_exited, self._world.cloud.starts_ray, self._counts = False, True, []
        return self.monitor

    def _grid_at_or_before(self, clock_ns: int) -> int:
        return clock_ns - (clock_ns - self._world.started_ns) % self._interval_ns

    def _grid_after(self, clock_ns: int) -> int:
        return self._grid_at_or_before(clock_ns) + self._interval_ns

    def _on_settled(self) -> None:
        if self._world.head.death is not None:  # it ran there
            self.monitor = None
            self.stop()
        elif self.monitor is not None and self._world.revision != self._seen_revision:
            self._arm(self._grid_after(self._clock.reached_ns))

    def _arm(self, due_ns: int, spare: bool = False) -> None:
        due_ns = max(due_ns, self._grid_after(self._busy_until_ns))
        if self._timer is None or due_ns < self._timer.due_ns:
            self._disarm()
            self._timer = self._clock.at_ns(
                due_ns, lambda: self._tick(due_ns), background=True, first=True
            )
        self._world.kernel.deadlocks.spare_timer = self._timer if spare else None

    def _tick(self, now_ns: int) -> None:
        world = self._world
        self._disarm()
        self._look_for_patches()
        self.detours.left_out = LeftOut()
        try:
            monitor = self.monitor or self._start_monitor()
        except RequestException as error:  # it cannot read its configuration
            self._on_error(error)
            self.has_exited = True
            self._await_container_restart()
            return
        if self._can_leave_out(monitor, now_ns):
            return
        if self.platform:
            skipped_ns = now_ns - self._interval_ns
            self._count_skipped_ticks(skipped_ns)
            has_skipped = self.is_known and skipped_ns > self.last_tick_ns
            if has_skipped and isinstance(monitor, monitors.V1):
                monitor.renew_stamps(_wall_s(self.last_tick_ns), _wall_s(skipped_ns))
        self.last_tick_ns, self._seen_revision, self._failed = now_ns, world.revision, False
        before, first_event = self._fingerprint(monitor), len(world.events)
        # A callback runs on whichever strand parked last: hide that task's context from Ray.
        try:
            contextvars.Context().run(self._run_once, monitor, now_ns)
        except _Killed as killed:
            self.restart(killed.down_s + (self.platform.take_wait_s() if self.platform else 0))
            return
        for observer in self.on_tick:
            observer()
        if self.has_exited:
            self._await_container_restart()
            return
        if self.platform and (waited_s := self.platform.take_wait_s()):
            self._busy_until_ns, self._counts = now_ns + to_ns(waited_s), []
            self._disarm()
        # It only reports, and v2 takes some ticks to see a new node.
        if self.platform is None and self.is_known:
            if self._session.is_monitored and before != self._fingerprint(monitor):
                self._arm(self._grid_after(now_ns))
            return
        acted = any(event.kind != events.AUTOSCALER_SAID for event in world.events[first_event:])
        if acted or self._failed or before != self._fingerprint(monitor):
            self._arm(now_ns + self._interval_ns)
            world.kernel.end_wait_if_stuck()
        else:
            self._steady_view = self._view_beyond_load(monitor)
            self._arm_for_deadline(self._deadline_ns(monitor), now_ns)

    def _view_beyond_load(self, monitor: monitors.Monitor) -> object:
        """Equal for as long as work only starts and ends on the nodes. None if more is going on."""
        world, platform = self._world, self.platform
        if self._exact or not self.is_known or self._session.own_config or platform is None:
            return None
        is_waiting = world.requested or world.groups.waiting or any(world.scheduler.waiting())
        if is_waiting or world.faults or not monitor.ignores_load():
            return None
        return monitor, len(world.events), world.spec, platform.fingerprint()

    def _can_leave_out(self, monitor: monitors.Monitor, now_ns: int) -> bool:
        """Whether this tick would repeat the last. If so, the next that may not is armed."""
        view, self._steady_view = self._steady_view, None
        if view is None or view != self._view_beyond_load(monitor):
            return False
        if (due_ns := self._deadline_ns(monitor)) <= now_ns:
            return False
        self._steady_view, self._seen_revision = view, self._world.revision
        self._arm_for_deadline(due_ns, now_ns)
        for observer in self.on_load_change:
            observer()
        return True

    def _await_container_restart(self) -> None:
        assert self.platform is not None
        self.monitor = None
        self.stop()
        waited_s = self.platform.take_wait_s()
        if (down_s := self.platform.restart_delay_s()) is not None:
            self.restart(waited_s + down_s)
            self._world.kernel.end_wait_if_stuck()

    def _fingerprint(self, monitor: monitors.Monitor) -> object:
        if not self.is_known:
            return object()  # any tick may have changed what we cannot see
        platform = self.platform.fingerprint() if self.platform else None
        return self._world.revision, monitor.fingerprint(), platform

    @frames.interruptible
    def _run_once(self, monitor: monitors.Monitor, now_ns: int) -> None:
        started_s = process_time()
        counted = [(counter, counter.get()) for counter in monitor.counters]
        self._tick_clock.begin_tick(now_ns)
        try:
            with self._session.switch.acting_as(self._process):
                self._run_loop(monitor)
                self._pool.run_jobs()
        finally:
            self._tick_clock.ticking = False
            self._counts = [(each, each.get() - old) for each, old in counted if each.get() != old]
            self._counted_ns += self._interval_ns
            self.ticks += 1
            self.cpu_s += process_time() - started_s

    def _run_loop(self, monitor: monitors.Monitor) -> None:
        try:
            monitor.ray._run()
        except seams.TickDone:
            pass
        except Exception as error:
            if self.platform is None:
                raise
            if not self._failed:
                self._on_error(error)
            if isinstance(monitor, monitors.V1):
                monitor.ray._handle_failure(traceback.format_exc())
            self.has_exited = True

    def _deadline_ns(self, monitor: monitors.Monitor) -> float:
        """The first tick at which a timer of Ray's may run out, of those since its last tick."""
        world, lagging, now_ns = self._world, self._session.lagging, self.last_tick_ns
        idle = [
            (node.pool, _wall_s(node.idle_since_ns + lag_ns))
            for lag_ns in {0, lagging.lag_ns}
            for node in world.nodes.values()
            if not (node.is_head or node.busy)
        ]
        listed = {node.id for node in (*world.nodes.values(), *world.dead_nodes)}
        now_s = _wall_s(now_ns)
        # Ray rounds, and compares with > here and >= there. So a deadline that is near a tick
        # gets that tick and the next.
        deadlines = (
            due_s
            for due_s in monitor.deadlines(now_s, idle, listed)
            if due_s >= now_s - _ROUNDING_S
        )
        lags = lagging.catches_up_ns >= now_ns
        lags |= self.platform is not None and self.platform.may_answer_otherwise()
        due_s = now_s if lags else min(deadlines, default=math.inf)
        if due_s == math.inf:
            return due_s
        return self._grid_after(now_ns + to_ns(due_s - now_s) - to_ns(_ROUNDING_S))

    def _arm_for_deadline(self, due_ns: float, now_ns: int) -> None:
        next_ns = now_ns + self._interval_ns
        if self._exact:
            self._arm(next_ns, spare=due_ns == math.inf)
        elif due_ns < math.inf:
            self._arm(max(next_ns, int(due_ns)))

    def _on_error(self, error: Exception) -> None:
        self._failed = True
        self._session.note_autoscaler_error(error)
