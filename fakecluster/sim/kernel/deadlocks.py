"""Tells a wait that can never end from one that is only long. It is the one judge of that.

A wait ends in a Deadlock if nothing is left to run, or if things run but get nowhere. For the
latter, each part registers in `waits` what it still waits for, and the time since the last progress
must have outlasted all of that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Set
from typing import Protocol

from fakecluster.errors import Deadlock
from fakecluster.sim.kernel.clock import NS_PER_S, Clock, Timer
from fakecluster.sim.kernel.strand import Strand

# A driver that waits this long while other strands only spin will wait for good.
_LIVELOCK_NS = 7 * 86400 * NS_PER_S
_LIVELOCK_TURNS = 100_000
_CHORES_NS = 3600 * NS_PER_S  # libraries' own threads get this long to end a wait
_LOOK_NS = 10 * NS_PER_S
_FRUITLESS_TICKS = 40
_WAITS_SHOWN = 8


class Progress(Protocol):
    pollers: Set[str]  # the libraries that poll without end, so that the timers never run out

    def has_progressed(self) -> bool:
        """Whether anything has been achieved since the last call."""

    def patience_s(self, waits: Mapping[str, float]) -> float:
        """How long a lack of progress may last, given the longest wait of each kind."""


class Deadlocks:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._driver_ran = (0, 0)  # the time and turn at which the driver last began a wait
        self.spare_timer: Timer | None = None  # a timer that is known to change nothing
        self.chores: set[Timer] = set()  # those of libraries' daemon threads
        self._only_chores_since_ns: int | None = None
        self.progress: Progress | None = None  # of the cluster that is running
        self.waits: list[Callable[[], Iterable[tuple[str, float]]]] = []  # what, and its seconds
        self._longest_s: dict[str, float] = {}  # of each kind of wait since the last progress
        self._progressed_ns = self._fruitless_ticks = 0
        self._looked_ns = 0
        self.describe_world: Callable[[], str] = lambda: ""

    def note_progress(self, turn: int) -> None:
        self._driver_ran = (self._clock.now_ns, turn)

    @property
    def fruitless_s(self) -> float:
        """How long the driver has waited while no task has finished."""
        return (self._clock.now_ns - self._driver_ran[0]) / NS_PER_S

    def is_out_of_timers(self) -> bool:
        has_spare = self.spare_timer is not None and self.spare_timer.callback is not None
        others = self._clock.live_timers - has_spare
        if not self.chores or others > sum(timer.callback is not None for timer in self.chores):
            self._only_chores_since_ns = None
            return not others
        if self._only_chores_since_ns is None or self._only_chores_since_ns < self._driver_ran[0]:
            self._only_chores_since_ns = self._clock.now_ns
        return not others or self._clock.now_ns - self._only_chores_since_ns > _CHORES_NS

    def is_spinning(self, turn: int) -> bool:
        since_ns, since_turn = self._driver_ran
        return turn - since_turn > _LIVELOCK_TURNS and self._clock.now_ns - since_ns > _LIVELOCK_NS

    def is_time_to_look(self) -> bool:
        is_due = self._clock.now_ns - self._looked_ns >= _LOOK_NS
        return is_due and self.progress is not None and bool(self.progress.pollers)

    def look(self) -> str | None:
        """Say why the wait can never end, if it cannot.

        It is called after each tick in which the autoscaler has acted, and whenever it is time.
        """
        progress, now_ns = self.progress, self._clock.now_ns
        if progress is None or (progress.pollers and not self.is_time_to_look()):
            return None
        self._looked_ns = now_ns
        if progress.has_progressed():
            self._progressed_ns, self._fruitless_ticks, self._longest_s = now_ns, 0, {}
        for what, seconds in (wait for waits in self.waits for wait in waits()):
            self._longest_s[what] = max(seconds, self._longest_s.get(what, 0))
        self._fruitless_ticks += 1
        quiet_s = (now_ns - self._progressed_ns) / NS_PER_S
        if quiet_s <= progress.patience_s(self._longest_s):
            return None
        if progress.pollers:
            self._progressed_ns = now_ns  # the program may catch the error, and tidy up
            names = " and ".join(sorted(progress.pollers))
            return f"{names} only polled for {quiet_s:.0f} s, and nothing else ran"
        is_stuck = self._fruitless_ticks > _FRUITLESS_TICKS
        return "the autoscaler keeps trying, and gets nowhere" if is_stuck else None

    def error(self, reason: str, strands: Iterable[Strand]) -> Deadlock:
        waits = [strand for strand in strands if strand.waiting_for]
        lines = [f"  {s.name} waits for {s.waiting_for}" for s in waits[:_WAITS_SHOWN]]
        if len(waits) > _WAITS_SHOWN:
            lines.append(f"  and {len(waits) - _WAITS_SHOWN} more")
        text = "\n".join([f"this wait can never end: {reason}.", *lines])
        return Deadlock(f"{text}\n\n{self.describe_world()}".rstrip())
