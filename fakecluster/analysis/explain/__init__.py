"""From a Snapshot to an Explanation."""

from __future__ import annotations

from fakecluster.analysis.explain.held import held_machines, held_nodes
from fakecluster.analysis.explain.pending import PendingWork
from fakecluster.analysis.explain.stores import store_notes
from fakecluster.record.explanation import Explanation
from fakecluster.record.snapshot import Snapshot
from fakecluster.spec.units import format_clock


def explain(snapshot: Snapshot) -> Explanation:
    work = PendingWork(snapshot)
    pending = work.explain_all()
    nodes = tuple(held_nodes(snapshot, work.awaited))
    machines = tuple(held_machines(snapshot))
    return Explanation(snapshot.time_s, pending, nodes, _notes(snapshot), machines)


def _notes(snapshot: Snapshot) -> tuple[str, ...]:
    notes = [f"Fault in force: {fault}" for fault in snapshot.faults]
    notes += store_notes(snapshot)
    if errors := snapshot.errors:
        what = "an exception" if len(errors) == 1 else f"{len(errors):,} exceptions, the last"
        when = format_clock(errors[-1].time_s)
        notes.insert(0, f"Ray's autoscaler swallowed {what} at {when}: {errors[-1].detail}")
    return tuple(notes)
