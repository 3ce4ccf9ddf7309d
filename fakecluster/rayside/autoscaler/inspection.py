"""Reads what Ray's autoscaler has in hand, and changes nothing."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.record.snapshot import AutoscalerState
from fakecluster.sim.kernel.clock import NS_PER_S

if TYPE_CHECKING:
    from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession


def autoscaler_state(session: MonitoredSession) -> AutoscalerState:
    world, autoscaler = session.world, session.autoscaler
    if world.spec.autoscaler is None or autoscaler is None:
        return AutoscalerState()
    if autoscaler.monitor is None:
        return AutoscalerState(down=True, failing=autoscaler.has_exited)
    instances = []
    if world.spec.autoscaler == "v2":
        storage = autoscaler.monitor.ray.autoscaler._instance_manager._instance_storage
        instances = list(storage.get_instances()[0].values())
    requested = Counter(i.instance_type for i in instances if i.status == i.REQUESTED)
    # v2 learns of a machine only at the tick after its launch.
    unseen = Counter(
        machine.node.pool
        for machine in world.cloud.machines.values()
        if machine.launched_ns >= autoscaler.last_tick_ns
    )
    tick_s = world.seconds_at(autoscaler.last_tick_ns)
    verdict = session.autoscaling_state
    return AutoscalerState(
        refuses_request=bool(verdict and verdict.infeasible_cluster_resource_constraints),
        failing=any(e.kind == events.AUTOSCALER_ERROR and e.time_s >= tick_s for e in world.events),
        report_lag_s=session.lagging.lag_ns / NS_PER_S,
        queued=dict(Counter(i.instance_type for i in instances if i.status == i.QUEUED)),
        unanswered=dict(requested - unseen),
    )
