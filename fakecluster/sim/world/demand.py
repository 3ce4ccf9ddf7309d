"""How much of the waiting work the autoscaler is told of. Ray's reports have limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fakecluster.sim.world import packing
from fakecluster.sim.world.groups import Group
from fakecluster.sim.world.leases import Request
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World


def reported_requests(world: World) -> Iterator[tuple[Request, int]]:
    """With their counts. Work tied to a node counts only if no live node could hold it."""
    left_out = unreported_requests(world)
    for request, line in world.scheduler.waiting():
        is_tied = request.affinity is not None or request.names_nodes
        if not (is_tied and world.scheduler.could_hold(request)):
            count = len(line)
            if left_out:
                hidden = min(count, left_out[request])
                left_out[request] -= hidden
                count -= hidden
            if count:
                yield request, count


def unreported_requests(world: World) -> Counter[Request]:
    """How many leases of each request fall past the limit of their raylet's report.

    A raylet lists each function and shape apart, and last those that no live node could hold
    (SchedulerResourceReporter::FillResourceUsage).
    """
    limit, lines = world.settings.max_resource_shapes_per_load_report, [*world.scheduler.waiting()]
    left_out: Counter[Request] = Counter()
    if limit < 0 or sum(len(line.by_function) for _, line in lines) <= limit:
        return left_out
    listed: Counter[Node] = Counter()
    homes = [next(world.scheduler.nodes_for(request), None) for request, _ in lines]
    for home, (request, line) in sorted(zip(homes, lines, strict=True), key=lambda x: not x[0]):
        for leases in line.by_function.values():
            first = next(iter(leases))
            raylet = first.queued_at or first.near or world.head
            if home is not None and not (raylet.alive and world.scheduler.suits(request, raylet)):
                raylet = home
            listed[raylet] += 1
            if listed[raylet] > limit:
                left_out[request] += len(leases)
    return left_out


def reported_groups(world: World) -> list[Group]:
    """The waiting groups up to the limit, infeasible ones last (GetPlacementGroupLoad)."""
    waiting, limit = list(world.groups.waiting), world.settings.max_placement_group_load_report_size
    if len(waiting) <= limit:
        return waiting
    feasible = {g: None for g in waiting if packing.is_feasible(g, world.nodes.values())}
    infeasible = [group for group in waiting if group not in feasible]
    # Ray checks the limit after it has added a group, so each list gives at least one.
    return [*feasible][: max(1, limit)] + infeasible[: max(1, limit - len(feasible))]
