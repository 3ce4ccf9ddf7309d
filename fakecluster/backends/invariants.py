"""Watches a simulated cluster's invariants, and checks its liveness on request."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.analysis import liveness
from fakecluster.analysis.explain import explain
from fakecluster.errors import FakeClusterError, InvariantViolation
from fakecluster.rayside import versions
from fakecluster.rayside.autoscaler.agreement import Agreement, misreport
from fakecluster.rayside.autoscaler.inspection import autoscaler_state
from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession
from fakecluster.record.events import last_events
from fakecluster.record.violations import RAY, SIMULATOR, violation
from fakecluster.sim.world.audit import Audit
from fakecluster.sim.world.economy import (
    Economy,
    Stubbornness,
    watch_terminations,
    why_none_will_come,
)
from fakecluster.sim.world.kube.write_rules import watch_writes
from fakecluster.sim.world.maxima import Maxima
from fakecluster.sim.world.rest import run_until_rest
from fakecluster.sim.world.snapshots import take_snapshot
from fakecluster.spec import faults

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

# These slow a cluster down, but do not stop it.
_HARMLESS = (
    faults.BootJitter,
    faults.ConfigChange,
    *faults.OF_RESIZING,
    faults.SlowLaunch,
    faults.SlowLink,
    faults.SlowNode,
)
# Earlier releases break these rules, to little harm. They are held to them only on request.
_KEPT_SINCE = {
    "stops_counted_once": (2, 56),
    "ended_once": (2, 59),
    "replicas_within_minimum": (2, 61),
}


class Invariants:
    """The first violation of each rule goes to `on_error`. None is raised, so none is caught.

    `is_strict` adds the rules that the installed Ray, or any, is known to break.
    """

    def __init__(
        self, session: MonitoredSession, on_error: Callable[[Exception], None], is_strict: bool
    ) -> None:
        self._session = session
        self._is_strict = is_strict
        self._world = world = session.world
        self._on_error = on_error
        excused = {rule for rule, since in _KEPT_SINCE.items() if versions.release() < since}
        self._not_to_report = set() if is_strict else excused
        self._audit = Audit(world, self._report)
        Maxima(world, self._report)
        watch_terminations(world, self._report)
        if is_strict and not session.own_config:
            Economy(world, self._report)
            Stubbornness(world, self._report)
        world.kernel.soon(self._watch_autoscaler)  # it starts after us

    def catch_up(self) -> None:
        """Make the checks that have been put off."""
        if not self._world.stopped:
            self._audit.recount()

    def _watch_autoscaler(self) -> None:
        if self._session.own_config:  # it may keep other books than ours
            return
        if self._world.spec.autoscaler and (autoscaler := self._session.autoscaler):
            agreement = Agreement(self._session, autoscaler, self._report)
            agreement.on_rest += [self._check_nothing_is_forgotten] * self._is_strict
        if operator := self._world.operator:
            watch_writes(self._world, operator.api, self._report)

    def _check_nothing_is_forgotten(self) -> None:
        """The autoscaler is at rest, so whatever it has not done by now it has overlooked."""
        world, state = self._world, autoscaler_state(self._session)
        writes = world.operator.api.writes if world.operator else ()
        if state.failing or (writes and writes[-1].time_s == world.now):  # not yet acted on
            return
        snapshot = take_snapshot(world, state)
        for pool in sorted(state.unanswered.keys() - snapshot.obstacles.keys()):
            if why := why_none_will_come(world, pool):
                found = f'v2 waits for a launch in pool "{pool}", though {why}.'
                self._report("launch_is_answered", found, RAY)
        if not world.faults and all(machine.joined for machine in world.cloud.machines.values()):
            for demand in explain(snapshot).pending:
                if demand.cause.code == "not_launched":
                    self._report("launch_is_prompt", f"{demand.summary}: {demand.cause}.", RAY)

    def _report(self, rule: str, found: str, at_fault: str) -> None:
        if rule not in self._not_to_report:
            self._not_to_report.add(rule)
            world = self._world
            self._on_error(violation(rule, world.now, found, at_fault, last_events(world.events)))


def check_liveness(cluster: SimulatedCluster, within_s: float) -> None:
    __tracebackhide__ = True
    world = cluster.world
    if unhealed := [fault for fault in world.faults if not isinstance(fault, _HARMLESS)]:
        raise FakeClusterError(f"Heal {unhealed[0]!r} first: no progress is promised under it.")
    cluster.session.check_running()
    run_until_rest(world, lambda: liveness.is_at_rest(cluster.explain()), within_s)
    explanation = cluster.explain()
    rules = {
        "demand_met": liveness.unmet_demands(explanation),
        "idle_nodes_leave": liveness.surplus_nodes(explanation),
    }
    errors: dict[tuple[str, str], InvariantViolation] = {}  # one for each cause
    for rule, offenders in rules.items():
        for subject, cause in offenders:
            if (rule, cause.code) in errors:
                continue
            untruth = misreport(cluster.session)
            at_fault = SIMULATOR if untruth or cause.code == "not_placed" else RAY
            found = f"After {within_s:g} s, {subject}: {cause}. {untruth}".rstrip()
            error = violation(rule, world.now, found, at_fault, cluster.describe())
            error.cause = cause.code
            errors[rule, cause.code] = error
    if errors:
        first, *others = errors.values()
        first.others = tuple(others)
        raise first
