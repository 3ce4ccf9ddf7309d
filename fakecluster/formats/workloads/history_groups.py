"""What an export leaves out of a placement group: its strategy, and the tasks' time zone."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from fakecluster.formats.state_exports import ZONE_STEP_S, GroupRow, Resources, TaskRow
from fakecluster.formats.workloads.export_files import place_in_group

_CLOCK_SKEW_S = 60


def zone_s(tasks: Sequence[TaskRow], groups: Mapping[str, GroupRow]) -> float:
    """What to add to a group's time, which is in UTC, to set it beside a task's.

    If no row tells, some work is taken to have come within a quarter of an hour after its group.
    """
    if (told_s := next((row.zone_s for row in tasks if row.zone_s is not None), None)) is not None:
        return told_s
    arrivals = [(row.created_s, place_in_group(row.resources)[0]) for row in tasks if row.created_s]
    gaps_s = [at_s - groups[group].created_s for at_s, group in arrivals if group in groups]
    if gaps_s:
        return math.floor((min(gaps_s) + _CLOCK_SKEW_S) / ZONE_STEP_S) * ZONE_STEP_S
    first_s = min(group.created_s for group in groups.values())
    return round((min(arrivals, default=(first_s,))[0] - first_s) / ZONE_STEP_S) * ZONE_STEP_S


def strategy_of(group: GroupRow, node_sizes: Mapping[str, Resources]) -> str:
    """Ray's default, unless the bundles lay on a node each, and may have done so by choice."""
    homes = {bundle.node_id for bundle in group.bundles} - {""}
    if len(homes) < max(2, len(group.bundles)):
        return "PACK"
    if not homes <= node_sizes.keys():
        return "STRICT_SPREAD"
    shapes = list({id(bundle.resources): bundle.resources for bundle in group.bundles}.values())
    had_room = any(
        all(
            bundle.resources.get(name, 0) + amount
            <= node_sizes[bundle.node_id].get(name, math.inf if name == "memory" else 0)
            for name, amount in shape.items()
        )
        for bundle in group.bundles
        for shape in shapes
    )
    return "STRICT_SPREAD" if had_room else "PACK"
