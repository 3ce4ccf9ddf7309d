"""Strands that were stopped in the middle of a loop, which may wait for something to happen.

Each runs again whenever another strand has run. The clock moves on from event to event, and only
when every one of them has computed for as long as that takes.
"""

from __future__ import annotations

from fakecluster.sim.kernel.strand import Strand


class Spinners:
    def __init__(self) -> None:
        self._seen_turns: dict[Strand, int] = {}  # the others' turns when each one last ran
        self._own_turns = 0

    def __bool__(self) -> bool:
        return bool(self._seen_turns)

    def __contains__(self, strand: Strand) -> bool:
        return strand in self._seen_turns

    def add(self, strand: Strand, turns: int) -> None:
        self._own_turns += 1
        self._seen_turns[strand] = turns - self._own_turns

    def discard(self, strand: Strand) -> None:
        self._seen_turns.pop(strand, None)

    def take_next(self, turns: int, due_ns: int | None) -> Strand | None:
        """The strand that must run before the timer at `due_ns`, if any."""
        others_turns = turns - self._own_turns
        strand = next((s for s, seen in self._seen_turns.items() if seen < others_turns), None)
        if strand is None:
            strand = min(self._seen_turns, key=lambda each: each.computed_until_ns)
            if due_ns is not None and strand.computed_until_ns >= due_ns:
                return None
        self.discard(strand)
        return strand
