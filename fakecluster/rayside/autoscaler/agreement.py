"""The invariant that `ray status` and the autoscaler's metrics agree with the world."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from ray.autoscaler._private import constants
from ray.core.generated import autoscaler_pb2

from fakecluster.rayside.autoscaler.status import read_status
from fakecluster.record import events
from fakecluster.record.violations import RAY, SIMULATOR
from fakecluster.sim.world import demand
from fakecluster.sim.world.audit import Report
from fakecluster.sim.world.resources import UNIT
from fakecluster.sim.world.world import World
from fakecluster.spec import faults

if TYPE_CHECKING:
    from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession
    from fakecluster.rayside.autoscaler.ticks import Autoscaler

_DEAD = autoscaler_pb2.NodeStatus.DEAD
_CHECK_SHARE = 10  # check when this fraction of all ticks so far is new
_LONGEST_GAP = 100
_TICKS_TO_REST = 3
_MISLEADING = (faults.StaleReports, faults.StalePodList, faults.ApiError, faults.ApiTimeout)


def misreport(session: MonitoredSession) -> str:
    """How the GCS's account differs from the world, which would clear Ray of blame."""
    world, state = session.world, session.lagging.report().state
    told = {row.node_id.hex(): row for row in state.node_states if row.status != _DEAD}
    if told.keys() != world.nodes.keys():
        return f"The GCS lists {len(told)} live nodes, but there are {len(world.nodes)}."
    for node in world.nodes.values():
        row = told[node.id]
        is_idle = node.schedulable and not node.busy
        if (bool(row.idle_duration_ms), dict(row.available_resources)) != (
            is_idle,
            node.available_resources(),
        ):
            return f"The GCS misreports what {node.name} holds."
    asked = sum(entry.count for entry in state.pending_resource_requests)
    gangs = len(state.pending_gang_resource_requests)
    if (asked, gangs) != (_count_waiting(world), len(demand.reported_groups(world))):
        return "The GCS misreports what is pending."
    return ""


class Agreement:
    """Checks when the autoscaler has come to rest: until then, its view may lag."""

    def __init__(self, session: MonitoredSession, autoscaler: Autoscaler, report: Report) -> None:
        self.on_rest: list[Callable[[], object]] = []  # further checks to make with ours
        self._deaths = 0
        self._session = session
        self._world = session.world
        self._autoscaler = autoscaler
        self._report = report
        self._changes = self._changed_tick = 0
        self._previous = self._fingerprint()
        self._checked: object = None
        self._due_tick = 0
        self._world.on_event.append(self._on_event)
        autoscaler.on_tick.append(self._on_tick)

    def _on_event(self, event: events.Event) -> None:
        self._deaths += event.kind == events.NODE_DEAD
        if event.kind != events.AUTOSCALER_SAID:
            self._changes, self._changed_tick = self._changes + 1, self._autoscaler.ticks

    def _on_tick(self) -> None:
        monitor, ticks = self._autoscaler.monitor, self._autoscaler.ticks
        if monitor is None or ticks + 1 < self._due_tick:
            return
        previous, self._previous = self._previous, self._fingerprint()
        if previous != self._previous or self._checked == self._world.revision or self._may_lag():
            return
        self._checked = self._world.revision
        self._due_tick = ticks + min(ticks // _CHECK_SHARE, _LONGEST_GAP)
        for rule, source, what, said, truth in self._readings(monitor.registry):
            if said != truth:
                found = f"{source} gives {said} for {what}, but the cluster has {truth}."
                untruth = misreport(self._session)
                self._report(rule, f"{found} {untruth}".rstrip(), SIMULATOR if untruth else RAY)
        for check in self.on_rest:
            check()

    def _fingerprint(self) -> object:
        autoscaler = self._autoscaler
        if not autoscaler.is_known:  # its records are not ours to read
            return self._changes, min(autoscaler.ticks - self._changed_tick, _TICKS_TO_REST)
        return self._changes, autoscaler.monitor.fingerprint() if autoscaler.monitor else None

    def _may_lag(self) -> bool:
        """v1 counts a dead node as active until its heartbeats time out."""
        machines = self._world.cloud.machines.values()
        leaving = any(machine.joined and not machine.node.schedulable for machine in machines)
        pods = self._world.operator.api.pods.values() if self._world.operator else ()
        leaving |= any(pod.terminating for pod in pods)
        is_misled = any(isinstance(fault, _MISLEADING) for fault in self._world.faults)
        return leaving or is_misled

    def _readings(self, registry: Any) -> Iterator[tuple[str, str, str, object, object]]:
        world = self._world
        with world.kernel.visit():
            status = read_status(self._session.address, verbose=False)
        alive = Counter(node.pool for node in world.nodes.values())
        listed = Counter(status.active_nodes) + Counter(status.idle_nodes)
        yield "status_agrees", "ray status", "the live nodes", _sorted(listed), _sorted(alive)
        waiting = _count_waiting(world)
        if waiting < constants.AUTOSCALER_MAX_RESOURCE_DEMAND_VECTOR_SIZE:  # v1 reads no more
            shown = sum(each.count for each in status.pending_demands)
            yield "status_agrees", "ray status", "pending demands", shown, waiting
        gauges = {
            (each.name, each.labels.get("NodeType") or each.labels.get("resource")): each.value
            for family in registry.collect()
            for each in family.samples
        }
        # The gauges of a removed pool, and of a resource that no node has left, keep their value.
        name = "autoscaler_active_nodes"
        for pool in (world.spec.head, *world.spec.pools):
            said = int(gauges.get((name, pool.name), 0))
            yield "metrics_agree", name, f'pool "{pool.name}"', said, alive[pool.name]
        name = "autoscaler_cluster_resources"
        for resource in ("CPU", "GPU"):
            if total := self._total(resource):
                said = round(gauges.get((name, resource), 0), 4)
                yield "metrics_agree", name, resource, said, total
        # A machine may count once for itself, and once for each Ray that has run on it.
        name, most = "autoscaler_stopped_nodes_total", world.cloud.names_given + self._deaths
        if (said := int(gauges.get((name, None), 0))) > most and world.spec.autoscaler == "v2":
            yield "stops_counted_once", name, "the nodes that have stopped", said, self._deaths

    def _total(self, resource: str) -> float:
        """0 if a node is not as its pool now says, since v2 adds up the configuration."""
        spec, total = self._world.spec, 0
        sizes = {p.name: p.ray_resources.get(resource, 0) for p in (spec.head, *spec.pools)}
        for node in self._world.nodes.values():
            amount = node.capacity.total.get(resource, 0)
            if node.pool not in sizes or round(sizes[node.pool] * UNIT) != amount:
                return 0
            total += amount
        return total / UNIT


def _sorted(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items()))


def _count_waiting(world: World) -> int:
    return sum(count for _, count in demand.reported_requests(world))
