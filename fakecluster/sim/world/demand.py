"""How much of the waiting work the autoscaler is told of. Ray's reports have limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fakecluster.sim.world import packing
from fakecluster.sim.world.groups import Group
from fakecluster.sim.world.leases import Lease, Request
from fakecluster.sim.world.lines import Backlog, Line
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World


def reported_requests(world: World) -> Iterator[tuple[Request, int]]:
    """With their counts. Work tied to a node counts only if no live node could hold it."""
    for line, count in reported_counts(world).items():
        request = line.request
        is_tied = request.affinity is not None or request.names_nodes
        if not (is_tied and world.scheduler.could_hold(request)):
            yield request, count


def reported_counts(world: World) -> dict[Line, int]:
    """How many leases of each line are within the limit of their raylet's report, if any are.

    A raylet lists each function and shape apart, and last those that no live node could hold
    (SchedulerResourceReporter::FillResourceUsage).
    """
    scheduler, limit = world.scheduler, world.settings.max_resource_shapes_per_load_report
    lines = [line for _, line in scheduler.waiting()]
    if limit < 0 or sum(len(line.by_function) for line in lines) <= limit:
        return {line: len(line) for line in lines}
    feasible: list[tuple[Line, Backlog, Node]] = []
    infeasible: list[tuple[Line, Backlog, Node]] = []
    for line in lines:
        for backlog in line.by_function.values():
            first = next(iter(backlog.sent or backlog.unsent))
            raylet = first.queued_at or _raylet_for(world, first)
            entry = line, backlog, raylet or first.near or world.head
            (feasible if raylet else infeasible).append(entry)
    listed: dict[Node, int] = defaultdict(int)
    counts: dict[Line, int] = defaultdict(int)
    for line, backlog, raylet in (*feasible, *infeasible):
        listed[raylet] += 1
        if listed[raylet] <= limit:
            counts[line] += len(backlog)
    return {line: counts[line] for line in lines if line in counts}


def _raylet_for(world: World, lease: Lease) -> Node | None:
    """Where a lease that we have not queued would wait. None if no live node could hold it."""
    asked = lease.near or world.head
    if asked.alive and world.scheduler.suits(lease.request, asked):
        return asked
    return next(world.scheduler.nodes_for(lease.request), None)


def reported_groups(world: World) -> list[Group]:
    """The waiting groups up to the limit, infeasible ones last (GetPlacementGroupLoad)."""
    waiting, limit = list(world.groups.waiting), world.settings.max_placement_group_load_report_size
    if len(waiting) <= limit:
        return waiting
    feasible = {g: None for g in waiting if packing.is_feasible(g, world.nodes.values())}
    infeasible = [group for group in waiting if group not in feasible]
    # Ray checks the limit after it has added a group, so each list gives at least one.
    return [*feasible][: max(1, limit)] + infeasible[: max(1, limit - len(feasible))]
