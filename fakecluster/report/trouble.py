"""The short account of a cluster that goes with a failure."""

from __future__ import annotations

from fakecluster.record.events import last_events
from fakecluster.world.resources import to_floats
from fakecluster.world.world import World


def describe_pending(world: World) -> str:
    lines = [f"  {len(q)} x {to_floats(r.need)}" for r, q in world.scheduler.waiting()]
    return "\n".join(["Still pending", *lines, "", last_events(world.events)])
