"""Virtual time: a heap of timers that fire in order, ties by age."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable

from fakecluster.real_time import real

NS_PER_S = 10**9
_MIN_CANCELLED_TO_COMPACT = 1024
_SMALLEST_LAG_NS = 10_000_000  # a few lines of code must take the same time on any machine


def to_ns(seconds: float) -> int:
    return round(seconds * NS_PER_S)


class Timer:
    """A callback that is due at `due_ns`, until it fires or is cancelled."""

    __slots__ = ("_clock", "background", "callback", "due_ns")

    def __init__(
        self, clock: Clock, due_ns: int, callback: Callable[[], object], background: bool
    ) -> None:
        self._clock = clock
        self.due_ns = due_ns
        self.callback: Callable[[], object] | None = callback
        self.background = background

    def cancel(self) -> None:
        if self.callback is not None:
            self.callback = None
            self._clock._retire(self)


class Clock:
    """Time in whole nanoseconds, so that a run is the same wherever on the clock it starts.

    A background timer belongs to the cluster (a tick, a boot) rather than to the user's work.
    """

    def __init__(self) -> None:
        self.now_ns = 0
        self.reached_ns = 0  # when the last timer was due; reading the clock moves now_ns past it
        self.foreground_timers = 0
        self.live_timers = 0
        self._heap: list[tuple[int, int, Timer]] = []
        self._serial = itertools.count(1)
        self.before_advance: Callable[[int], object] | None = None  # given the next timer's time
        self.follows_real_time = False
        self._last_in_step: tuple[int, int] | None = None  # the real and the virtual time

    @property
    def now(self) -> float:
        return self.now_ns / NS_PER_S

    def follow_real_time(self, follows: bool) -> None:
        """Say whether computing takes time, as it does in a test that has no cluster."""
        self.follows_real_time, self._last_in_step = follows, None

    def catch_up(self) -> None:
        """Add the real time that has passed between readings, unless the clock has moved so far."""
        real_ns = real.monotonic_ns()
        if self._last_in_step is not None:
            real_then_ns, then_ns = self._last_in_step
            if max(real_ns - real_then_ns, self.now_ns - then_ns) < _SMALLEST_LAG_NS:
                return
            self.now_ns = max(self.now_ns, then_ns + real_ns - real_then_ns)
        self._last_in_step = real_ns, self.now_ns

    def after(
        self, delay_s: float, callback: Callable[[], object], *, background: bool = False
    ) -> Timer:
        return self.at_ns(self.now_ns + to_ns(delay_s), callback, background=background)

    def at_ns(
        self,
        due_ns: int,
        callback: Callable[[], object],
        *,
        background: bool = False,
        first: bool = False,
    ) -> Timer:
        """A `first` timer fires before the others of its instant, whenever it was set."""
        timer = Timer(self, due_ns, callback, background)
        serial = next(self._serial)
        heapq.heappush(self._heap, (due_ns, -serial if first else serial, timer))
        self.live_timers += 1
        self.foreground_timers += not background
        return timer

    def next_due_ns(self) -> int | None:
        while self._heap and self._heap[0][2].callback is None:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def foreground_after(self, delay_ns: int) -> list[Timer]:
        later = (timer for due_ns, _, timer in self._heap if due_ns > self.now_ns + delay_ns)
        return [timer for timer in later if timer.callback is not None and not timer.background]

    def pop(self) -> Callable[[], object] | None:
        """Move to the next timer and return its callback; None if there is no timer."""
        while self._heap:
            timer = heapq.heappop(self._heap)[2]
            if (callback := timer.callback) is not None:
                if self.before_advance is not None:
                    self.before_advance(timer.due_ns)
                self.now_ns = max(self.now_ns, timer.due_ns)
                self.reached_ns = max(self.reached_ns, timer.due_ns)
                timer.cancel()
                return callback
        return None

    def _retire(self, timer: Timer) -> None:
        self.live_timers -= 1
        self.foreground_timers -= not timer.background
        # Most timeouts are cancelled long before they are due, and would pile up.
        if len(self._heap) - self.live_timers > max(_MIN_CANCELLED_TO_COMPACT, self.live_timers):
            self._heap = [entry for entry in self._heap if entry[2].callback is not None]
            heapq.heapify(self._heap)
