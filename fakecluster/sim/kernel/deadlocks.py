"""Tells a wait that can never end from one that is only long."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from fakecluster.errors import Deadlock
from fakecluster.sim.kernel.clock import NS_PER_S, Clock, Timer
from fakecluster.sim.kernel.strand import Strand

# A driver that waits this long while other strands only spin will wait for good.
_LIVELOCK_NS = 7 * 86400 * NS_PER_S
_LIVELOCK_TURNS = 100_000
_CHORES_NS = 3600 * NS_PER_S  # libraries' own threads get this long to end a wait
_LOOK_NS = 10 * NS_PER_S
_WAITS_SHOWN = 8


class Deadlocks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._progress = (0, 0)  # the time and turn at which the driver last had reason to hope
        self.spare_timer: Timer | None = None  # a timer that is known to change nothing
        self.chores: set[Timer] = set()  # those of libraries' daemon threads
        self._only_chores_since_ns: int | None = None
        self.find_stall: Callable[[], str | None] | None = None  # for code that polls for ever
        self._looked_ns = 0
        self.describe_world: Callable[[], str] = lambda: ""

    def note_progress(self, turn: int) -> None:
        self._progress = (self._clock.now_ns, turn)

    def is_out_of_timers(self) -> bool:
        has_spare = self.spare_timer is not None and self.spare_timer.callback is not None
        others = self._clock.live_timers - has_spare
        if not self.chores or others > sum(timer.callback is not None for timer in self.chores):
            self._only_chores_since_ns = None
            return not others
        if self._only_chores_since_ns is None or self._only_chores_since_ns < self._progress[0]:
            self._only_chores_since_ns = self._clock.now_ns
        return not others or self._clock.now_ns - self._only_chores_since_ns > _CHORES_NS

    def is_spinning(self, turn: int) -> bool:
        since_ns, since_turn = self._progress
        return turn - since_turn > _LIVELOCK_TURNS and self._clock.now_ns - since_ns > _LIVELOCK_NS

    def is_time_to_look(self) -> bool:
        if is_due := self._clock.now_ns - self._looked_ns >= _LOOK_NS:
            self._looked_ns = self._clock.now_ns
        return is_due

    def error(self, reason: str, strands: Iterable[Strand]) -> Deadlock:
        waits = [strand for strand in strands if strand.waiting_for]
        lines = [f"  {s.name} waits for {s.waiting_for}" for s in waits[:_WAITS_SHOWN]]
        if len(waits) > _WAITS_SHOWN:
            lines.append(f"  and {len(waits) - _WAITS_SHOWN} more")
        text = "\n".join([f"this wait can never end: {reason}.", *lines])
        return Deadlock(f"{text}\n\n{self.describe_world()}".rstrip())
