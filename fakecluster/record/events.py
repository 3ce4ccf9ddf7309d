"""Things that happened to a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fakecluster.spec.units import format_clock

LAUNCH_REQUESTED = "launch_requested"  # one for each machine that the cloud hands out
LAUNCH_FAILED = "launch_failed"
LAUNCH_LOST = "launch_lost"
NODE_ALIVE = "node_alive"
NODE_DRAINING = "node_draining"
NODE_DEAD = "node_dead"  # Ray's node has gone; the machine may still run
NODE_TERMINATED = "node_terminated"  # the machine has gone
HEAD_LOST = "head_lost"
HEAD_LAUNCHED = "head_launched"  # one that replaces a lost head
OUT_OF_MEMORY = "out_of_memory"  # one for each task, actor or job that is killed for it
MACHINE_LAUNCHED = "machine_launched"  # one that pods share; the other kinds are about the pods
MACHINE_REMOVED = "machine_removed"
TERMINATION_FAILED = "termination_failed"
POD_RESIZED = "pod_resized"  # Ray's node follows at the autoscaler's next tick
RESIZE_HELD_UP = "resize_held_up"
CLUSTER_SUSPENDED = "cluster_suspended"
CLUSTER_DELETED = "cluster_deleted"
WORK_CANCELLED = "work_cancelled"
FAULT_INJECTED = "fault_injected"
FAULT_HEALED = "fault_healed"
FAULT_MISSED = "fault_missed"  # one of a workload's never happened; noted when the run ends
AUTOSCALER_SAID = "autoscaler_said"  # a reason in the autoscaler's own words
AUTOSCALER_ERROR = "autoscaler_error"
KINDS = tuple(kind for name, kind in dict(globals()).items() if name.isupper())
_EVENTS_SHOWN = 12


@dataclass(frozen=True, slots=True)
class Event:
    """One thing that happened, `time_s` after the cluster started."""

    time_s: float
    kind: str
    pool: str = ""
    node: str = ""  # the node's name, such as "gpu-1"
    detail: str = ""

    def __str__(self) -> str:
        subject = "  ".join(part for part in (self.node or self.pool, self.detail) if part)
        return f"{format_clock(self.time_s)}  {self.kind.replace('_', ' '):<18}  {subject}".rstrip()


def last_events(events: Sequence[Event]) -> str:
    lines = [f"  {event}" for event in events[-_EVENTS_SHOWN:]]
    if len(events) > _EVENTS_SHOWN:
        lines.insert(0, f"  ({len(events) - _EVENTS_SHOWN} earlier)")
    return "\n".join(["Events", *lines]) if lines else ""
