"""The world in the messages of Ray's GCS (gcs_autoscaler_state_manager.cc)."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import Any, NamedTuple

from ray.core.generated import autoscaler_pb2, gcs_pb2

from fakecluster.rayside import versions
from fakecluster.rayside.core import addresses
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.patching.clocks import EPOCH_S
from fakecluster.sim.runtime.processes import DriverJob
from fakecluster.sim.world import demand, packing
from fakecluster.sim.world.cloud import HEAD_IP
from fakecluster.sim.world.groups import Group
from fakecluster.sim.world.leases import Request
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import Amounts, to_floats
from fakecluster.sim.world.world import World
from fakecluster.spec import labels
from fakecluster.spec.labels import Selector

SESSION_NAME = "session_fakecluster"
Shape = tuple[Amounts, tuple[Selector, ...]]


class Report(NamedTuple):
    state: Any  # ClusterResourceState
    pending_groups: list[Any]  # PlacementGroupTableData


def timestamp_ms(clock_ns: int | None) -> int:
    return 0 if clock_ns is None else EPOCH_S * 1000 + clock_ns // 10**6


def demand_shapes(world: World) -> Counter[Shape]:
    counts: Counter[Shape] = Counter()
    for request, count in demand.reported_requests(world):
        counts[shape_of(world, request)] += count
    return counts


def shape_of(world: World, request: Request) -> Shape:
    amounts = request.need if world.settings.report_actor_placement_resources else request.hold
    if request.group is None:
        return amounts, request.selectors
    renamed = request.group.demand_of(amounts, request.bundle_index)
    return tuple(renamed.items()), request.selectors


def resource_request(amounts: Amounts, selectors: Iterable[Selector] = ()) -> Any:
    message = autoscaler_pb2.ResourceRequest(resources_bundle=to_floats(amounts))
    for selector in selectors:
        constraints = message.label_selectors.add().label_constraints
        for key, values, negated in selector:
            operator = "LABEL_OPERATOR_NOT_IN" if negated else "LABEL_OPERATOR_IN"
            constraints.add(label_key=key, label_values=values, operator=operator)
    return message


def node_info(node: Node) -> Any:
    row = gcs_pb2.GcsNodeInfo(
        node_id=bytes.fromhex(node.id),
        node_manager_address=node.ip,
        node_manager_hostname=node.name,
        node_name=node.ray_name,
        state="ALIVE" if node.alive else "DEAD",
        resources_total=node.registered_resources(),
        labels=node.labels,
        instance_id=node.instance_id,
        node_type_name=node.type_name,
        instance_type_name=node.instance_type,
        node_manager_port=addresses.raylet_port(node),
        is_head_node=node.is_head,
    )
    if node.death is not None:
        row.death_info.reason = node.death.reason.name
        row.death_info.reason_message = node.death.message
    return row


def job_row(job: DriverJob) -> Any:
    return gcs_pb2.JobTableData(
        job_id=bytes.fromhex(job.id),
        is_dead=job.ended_ns is not None,
        driver_pid=job.driver.pid,
        driver_address={"ip_address": job.driver.node.ip if job.driver.node else HEAD_IP},
        start_time=timestamp_ms(job.started_ns),
        end_time=timestamp_ms(job.ended_ns),
        timestamp=timestamp_ms(job.ended_ns or job.started_ns),
        config=job.config,
    )


def group_row(world: World, group: Group) -> Any:
    group_id = bytes.fromhex(group.id)
    row = gcs_pb2.PlacementGroupTableData(
        placement_group_id=group_id,
        name=group.name,
        state=group.state,
        strategy=group.strategy,
        creator_job_id=group_id[-4:],
    )
    for bundle in group.bundles:
        entry = row.bundles.add(
            unit_resources=to_floats(bundle.amounts),
            node_id=bytes.fromhex(bundle.node_id),
            label_selector=labels.as_expressions(bundle.selector),
        )
        entry.bundle_id.placement_group_id = group_id
        entry.bundle_id.bundle_index = bundle.index
    row.stats.scheduling_state = scheduling_state(world, group)
    row.stats.scheduling_attempt = group.attempts
    row.stats.creation_request_received_ns = int(world.epoch_s) * NS_PER_S + group.created_ns
    if group.placed_ns is not None:  # no time has passed if there was room, but 0 means unplaced
        row.stats.end_to_end_creation_latency_us = max(
            1, (group.placed_ns - group.created_ns) // 1000
        )
    return row


def scheduling_state(world: World, group: Group) -> str:
    if group not in world.groups.waiting:
        return "REMOVED" if group.state == "REMOVED" else "FINISHED"
    if not versions.may_be_infeasible(group.strategy, len(group.bundles) > len(world.nodes)):
        return "NO_RESOURCES"
    return "NO_RESOURCES" if packing.is_feasible(group, world.nodes.values()) else "INFEASIBLE"


class Reporter:
    """Builds ClusterResourceState, and rebuilds a node's row only when the node has changed."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._rows: dict[Node, tuple[int, Any]] = {}

    def report(self, without_dead: Set[str] = frozenset()) -> Report:
        """`without_dead` are the ids of listed dead nodes to leave out."""
        world = self._world
        state = autoscaler_pb2.ClusterResourceState(
            cluster_resource_state_version=world.revision, cluster_session_name=SESSION_NAME
        )
        # Those that are left out are mostly the older ones, so the search begins with the newest.
        wanted = (node for node in reversed(world.dead_nodes) if node.id not in without_dead)
        dead = list(itertools.islice(wanted, len(world.dead_nodes) - len(without_dead)))
        listed = (*world.nodes.values(), *reversed(dead))
        state.node_states.extend(map(self._node_row, listed))
        if len(self._rows) > 2 * len(listed):
            self._rows = {node: self._rows[node] for node in listed}
        for (amounts, selectors), count in demand_shapes(world).items():
            request = resource_request(amounts, selectors)
            state.pending_resource_requests.add(request=request, count=count)
        groups = demand.reported_groups(world)
        for group in groups:
            _fill_gang(state.pending_gang_resource_requests.add(), group)
        if world.requested and world.spec.autoscaler != "v1":  # v1 reads them from the KV store
            constraint = state.cluster_resource_constraints.add()
            for wish, count in world.requested:
                request = resource_request(wish.need, filter(None, wish.selectors))
                constraint.resource_requests.add(request=request, count=count)
        # With the bundles that are still placed, as GetPlacementGroupLoad gives them.
        pending_groups = [group_row(world, group) for group in groups]
        versions.set_pending_groups(state, pending_groups)
        return Report(state, pending_groups)

    def _node_row(self, node: Node) -> Any:
        version, row = self._rows.get(node, (-1, None))
        if version != node.version:
            row = _new_node_row(node)
            self._rows[node] = node.version, row
        if node.schedulable and not node.busy:
            # A raylet reports at least 1 ms, since 0 means busy.
            idle_ns = self._world.kernel.clock.reached_ns - node.idle_since_ns
            row.idle_duration_ms = max(1, idle_ns // 10**6)
        return row


def _new_node_row(node: Node) -> Any:
    row = autoscaler_pb2.NodeState(
        node_id=bytes.fromhex(node.id),
        instance_id=node.instance_id,
        ray_node_type_name=node.type_name,
        instance_type_name=node.instance_type,
        node_ip_address=node.ip,
        node_state_version=node.version,
        status="DEAD",
    )
    if not node.alive:
        return row
    total, available = node.total_resources(), node.available_resources()
    _fill(row.total_resources, total)
    _fill(row.available_resources, available)
    _fill(row.labels, node.labels)
    for bundle in node.bundles:
        row.dynamic_labels[_group_label(bundle.group)] = ""
    row.status = "DRAINING" if node.drain else "RUNNING" if node.busy else "IDLE"
    if node.busy:
        row.node_activity.extend(_activity(node, total, available))
    return row


def _fill(field: Any, values: Mapping[str, object]) -> None:
    """Quicker than the map's own `update`."""
    for key, value in values.items():
        field[key] = value


def _activity(node: Node, total: Mapping[str, float], available: Mapping[str, float]) -> list[str]:
    in_use = [name for name, amount in total.items() if available.get(name, 0) < amount]
    activity = [f"Resource: {name} currently in use." for name in in_use]
    return [*activity, "Busy workers on node."] if node.leases else activity


def _group_label(group: Group) -> str:
    return f"_PG_{group.id}"


def _fill_gang(gang: Any, group: Group) -> None:
    gang.details = f"{group.id}:{group.strategy}|{group.state}"
    for bundle in group.bundles:
        if bundle.node is None:
            request = resource_request(bundle.amounts, filter(None, [bundle.selector]))
            if group.strategy.startswith("STRICT"):
                rule = request.placement_constraints.add()
                side = rule.affinity if group.strategy == "STRICT_PACK" else rule.anti_affinity
                side.label_name = _group_label(group)
            gang.requests.append(request)
    gang.bundle_selectors.add().resource_requests.extend(gang.requests)
