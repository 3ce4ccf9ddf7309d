"""Serve's default request router, on timers: who gets a request, and how late.

A router is not told when a replica has room again. It keeps a few searches going, each of which
tries two replicas at random and then sleeps, for longer each time. So near capacity, replicas
stand idle while requests wait. This follows `RequestRouter._fulfill_pending_requests`.
"""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ray.serve._private.constants import RAY_SERVE_QUEUE_LENGTH_CACHE_TIMEOUT_S

from fakecluster.rayside import versions
from fakecluster.sim.kernel.clock import Clock, Timer, to_ns
from fakecluster.sim.runtime.tasks import CALL_LATENCY_S

_SEARCHES_PER_REPLICA = 2
_CACHE_NS = to_ns(RAY_SERVE_QUEUE_LENGTH_CACHE_TIMEOUT_S)
_DELIVERY_S = 2 * CALL_LATENCY_S  # until a replica takes a request, or rejects it
_NEVER_SEEN = (0, -math.inf)


class Target(Protocol):
    """A replica, as a router sees it."""

    places: int  # its max_ongoing_requests
    ongoing: int


R = TypeVar("R", bound=Target)
C = TypeVar("C")


@dataclass(eq=False, slots=True)
class _Search:
    failures: int = 0
    timer: Timer | None = None


class Router(Generic[R, C]):
    """The queue of one handle. `settings` is Serve's own router, and `replicas` may change."""

    def __init__(
        self,
        clock: Clock,
        draw: Callable[[], float],
        settings: Any,
        replicas: Sequence[R],
        start: Callable[
            [C, R, float], object
        ],  # also given how long the request takes to get there
    ) -> None:
        self._clock, self._draw, self._settings = clock, draw, settings
        self._replicas, self._start = replicas, start
        self.queue: deque[C] = deque()
        self._searches: deque[_Search] = deque()  # the oldest first
        self._seen: dict[R, tuple[int, float]] = {}  # its last known `ongoing`, and since when
        self._unnoted: list[R] = []  # those sent to since the running search last waited
        self._rejected = 0  # requests of the queue that are on their way back to it
        self._counts_answers = versions.release() >= (2, 55)
        self._search_ends_with_request = versions.release() >= (2, 60)

    def add(self, call: C) -> None:
        self.queue.append(call)
        self.start_searches()

    def withdraw(self, call: C) -> None:
        place = self.queue.index(call)
        del self.queue[place]
        if self._search_ends_with_request and place < len(self._searches):
            self._end(self._searches[place])
            # Not at once: its caller may be about to withdraw the next one too.
            self._clock.after(0, self.start_searches)

    def note_answer(self, replica: R) -> None:
        count, since_ns = self._seen.get(replica, _NEVER_SEEN)
        if self._counts_answers and self._clock.now_ns - since_ns <= _CACHE_NS:
            self._seen[replica] = max(count - 1, 0), self._clock.now_ns

    def start_searches(self) -> None:
        searches, queue = self._searches, self.queue
        while len(searches) < len(queue) - self._rejected:
            if len(searches) >= self._most_searches():
                return
            searches.append(search := _Search())
            self._search(search)

    def _most_searches(self) -> int:
        most: int = self._settings.max_num_routing_tasks_cap
        return min(most, _SEARCHES_PER_REPLICA * len(self._replicas))

    def _resume(self, search: _Search) -> None:
        if self._replicas and (self._search_ends_with_request or self._has_work_for(0, 0)):
            self._search(search)
        else:
            self._end(search)
        self.start_searches()

    def _has_work_for(self, ended: int, rejected: int) -> bool:
        """Whether no search is one too many. Those that have just `ended` still count."""
        return len(self._searches) + ended <= min(len(self.queue) - rejected, self._most_searches())

    def _search(self, search: _Search) -> None:
        """Send off the oldest requests until two tries in a row have failed, and then sleep.

        Until a search next waits, it does not know of what it has itself sent. So it may send a
        replica too many. Those come back, and get new searches that start with short sleeps.
        """
        ended = rejected = 0
        while True:
            replica, has_asked = self._choose()
            if replica is None and search.failures:
                asking_s = CALL_LATENCY_S * (2 if search.failures == 1 else 1)
                sleep_s = asking_s + self._backoff_s(search.failures - 1)
                search.timer = self._clock.after(sleep_s, functools.partial(self._resume, search))
                search.failures += 1
                break
            if replica is None:
                search.failures = 1
                continue
            search.failures, ended = 0, 0 if has_asked else ended
            self._unnoted.append(replica)
            if replica.ongoing < replica.places:
                self._start(self.queue.popleft(), replica, _DELIVERY_S + has_asked * CALL_LATENCY_S)
            else:
                rejected += 1
            if self._search_ends_with_request and self._searches[0] is not search:
                self._end(self._searches[0])
                ended += 1
            elif self._has_work_for(ended, rejected) and not (rejected and self._is_futile()):
                self._searches.rotate(-self._search_ends_with_request)  # it takes a new request
            else:
                self._end(search)
                break
        self._note_sent()
        if rejected:
            self._rejected += rejected
            self._clock.after(_DELIVERY_S, functools.partial(self._take_back, rejected))

    def _is_futile(self) -> bool:
        """Whether going on would only add rejections, and end no other search."""
        is_alone = len(self._searches) == 1 or not self._search_ends_with_request
        return is_alone and all(each.ongoing >= each.places for each in self._replicas)

    def _take_back(self, rejected: int) -> None:
        self._rejected -= rejected
        self.start_searches()

    def _note_sent(self) -> None:
        while self._unnoted:
            replica = self._unnoted.pop()
            self._seen[replica] = replica.ongoing, self._clock.now_ns

    def _end(self, search: _Search) -> None:
        self._searches.remove(search)
        if search.timer is not None:
            search.timer.cancel()

    def _backoff_s(self, sleeps: int) -> float:
        settings = self._settings
        growth = settings.backoff_multiplier ** min(sleeps, 64)
        return float(min(settings.initial_backoff_s * growth, settings.max_backoff_s))

    def _choose(self) -> tuple[R | None, bool]:
        """The less busy of two replicas if it seems to have room, and whether it was asked.

        It asks only those of which it knows nothing or that were full, and prefers the others.
        """
        replicas, seen, now_ns = self._replicas, self._seen, self._clock.now_ns
        first = int(self._draw() * len(replicas))
        pair = [replicas[first]]
        if len(replicas) > 1:
            pair.append(replicas[first - 1 - int(self._draw() * (len(replicas) - 1))])
        chosen, best = None, (True, math.inf)
        for replica in pair:
            count, since_ns = seen.get(replica, _NEVER_SEEN)
            if must_ask := count >= replica.places or now_ns - since_ns > _CACHE_NS:
                count = replica.ongoing
                seen[replica] = count, now_ns
            if count < replica.places and (must_ask, count) < best:
                chosen, best = replica, (must_ask, count)
        if has_asked := best[0]:
            self._note_sent()
        return chosen, has_asked
