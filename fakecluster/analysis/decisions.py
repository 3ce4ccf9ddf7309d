"""What an autoscaler did to its cluster, in a form that two runs can be compared by."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fakecluster.record.events import Event
from fakecluster.record.explanation import some_of
from fakecluster.record.kubernetes import ApiWrite
from fakecluster.spec.units import format_clock

Decision = tuple[int, str]  # the second, and what was done


# The fuzzer prints this function in its tests, so it uses no other name of this module.
def decisions(events: Iterable[Event], writes: Iterable[ApiWrite] = ()) -> list[Decision]:
    """Launches, removals, resizes, failed rounds, and what was written to a RayCluster."""
    kinds = ("launch_", "node_draining", "node_terminated", "termination_", "pod_", "cluster_")
    made = []
    for event in events:
        if event.kind.startswith(kinds):
            made.append((round(event.time_s), f"{event.kind} {event.node or event.pool}"))
        elif event.kind == "autoscaler_error":
            made.append((round(event.time_s), f"{event.kind} {event.detail.partition(':')[0]}"))
    for write in writes:
        for change in write.body or ():
            if isinstance(change, dict) and "workerGroupSpecs" in change["path"]:
                value = change["value"]
                value = sorted(value["workersToDelete"]) if isinstance(value, dict) else value
                made.append((round(write.time_s), f"wrote {value} to {change['path']}"))
    return sorted(made)


class Difference(NamedTuple):
    """The first second in which two runs differ, and what only each of them did in it."""

    time_s: int
    only_first: list[str]
    only_second: list[str]

    def describe(self, first: str, second: str) -> str:
        sides = ((first, self.only_first), (second, self.only_second))
        done = (f"only {name}: {some_of(what)}" for name, what in sides if what)
        return f"at {format_clock(self.time_s)}, {'; '.join(done)}"


def first_difference(first: Sequence[Decision], second: Sequence[Decision]) -> Difference | None:
    ours, theirs = Counter(first), Counter(second)
    extras = sorted((ours - theirs).elements()), sorted((theirs - ours).elements())
    if not any(extras):
        return None
    time_s = min(each[0][0] for each in extras if each)
    return Difference(time_s, *([what for at_s, what in each if at_s == time_s] for each in extras))
