"""The world as GetAllResourceUsage gives it (gcs_resource_manager.cc)."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ray.core.generated import gcs_service_pb2

from fakecluster.rayside.core import reports
from fakecluster.rayside.core.reports import Report, Shape
from fakecluster.sim.world import demand
from fakecluster.sim.world.leases import Request
from fakecluster.sim.world.lines import Line
from fakecluster.sim.world.resources import to_floats
from fakecluster.sim.world.world import World


def for_autoscaler(report: Report) -> Any:
    """Only what v1 reads of it before Ray 2.61, from a report that may be old."""
    reply = gcs_service_pb2.GetAllResourceUsageReply()
    usage = reply.resource_usage_data
    usage.placement_group_load.placement_group_data.extend(report.pending_groups)
    for entry in report.state.pending_resource_requests:
        usage.resource_load_by_shape.resource_demands.add(
            shape=entry.request.resources_bundle, num_ready_requests_queued=entry.count
        )
    return reply


def in_full(world: World) -> Any:
    reply = gcs_service_pb2.GetAllResourceUsageReply()
    usage = reply.resource_usage_data
    groups = [reports.group_row(world, group) for group in demand.reported_groups(world)]
    usage.placement_group_load.SetInParent()
    usage.placement_group_load.placement_group_data.extend(groups)
    for node in world.nodes.values():
        usage.batch.add(
            node_id=bytes.fromhex(node.id),
            node_manager_address=node.ip,
            resources_total=node.total_resources(),
            resources_available=node.available_resources(),
        )
    for (amounts, selectors), counts in _loads(world).items():
        request = reports.resource_request(amounts, selectors)
        usage.resource_load_by_shape.resource_demands.add(
            shape=to_floats(amounts), label_selectors=request.label_selectors, **counts
        )
    return reply


def _loads(world: World) -> dict[Shape, Counter[str]]:
    lines = dict(world.scheduler.waiting())
    loads: dict[Shape, Counter[str]] = {}
    for request, count in demand.reported_requests(world):
        asked = min(count, _leases_asked(world, request, lines[request]))
        queue = "ready" if world.scheduler.could_hold(request) else "infeasible"
        counts = loads.setdefault(reports.shape_of(world, request), Counter())
        counts.update({f"num_{queue}_requests_queued": asked, "backlog_size": count - asked})
    return loads


def _leases_asked(world: World, request: Request, line: Line) -> int:
    """A caller asks the raylets for only so many workers at once. The rest are its backlog."""
    limit = world.scheduler.most_sent(request)
    return sum(min(limit, len(leases)) for leases in line.by_function.values())
