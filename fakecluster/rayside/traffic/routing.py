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
_ENDLESS = 4  # rejections in a row for each search: then every pair has a replica that seems free
_NEVER_SEEN = (0, -math.inf)


class Target(Protocol):
    """A replica, as a router sees it."""

    places: int  # its max_ongoing_requests
    ongoing: int


R = TypeVar("R", bound=Target)
C = TypeVar("C")


@dataclass(eq=False, slots=True)
class _Search:
    ticket: int = -1  # of the request that it is for
    failures: int = 0
    timer: Timer | None = None


class Router(Generic[R, C]):
    """The queue of one handle. `settings` is Serve's own router, and `replicas` may change.

    `start` gets a request, its replica, and how long it takes to get there.

    Whichever search finds a replica, the oldest request gets it. Since Ray 2.60 each search is
    still for one request, and ends when that has gone. Tickets number the requests in the queue.
    """

    def __init__(
        self,
        clock: Clock,
        draw: Callable[[], float],
        settings: Any,
        replicas: Sequence[R],
        start: Callable[[C, R, float], object],
    ) -> None:
        self._clock, self._draw, self._settings = clock, draw, settings
        self._replicas, self._start = replicas, start
        self.queue: deque[C] = deque()
        self._first_ticket = 0
        self._rejected = 0  # the oldest so many are on their way back from a full replica
        self._searches: dict[int, _Search] = {}  # by ticket
        self._seen: dict[R, tuple[int, float]] = {}  # its last known `ongoing`, and since when
        self._unnoted: list[R] = []  # those sent to since the running search last waited
        self._counts_answers = versions.release() >= (2, 55)
        self._search_ends_with_request = versions.release() >= (2, 60)

    def add(self, call: C) -> None:
        self.queue.append(call)
        self.start_searches()

    def withdraw(self, call: C) -> None:
        ticket = self._first_ticket + (place := self.queue.index(call))
        del self.queue[place]
        if self._search_ends_with_request:
            self._end_search_for(ticket)
            for search in self._searches.values():
                search.ticket -= search.ticket > ticket
            self._searches = {search.ticket: search for search in self._searches.values()}
            # Not at once: its caller may be about to withdraw the next one too.
            self._clock.after(0, self.start_searches)

    def note_answer(self, replica: R) -> None:
        count, since_ns = self._seen.get(replica, _NEVER_SEEN)
        if self._counts_answers and self._clock.now_ns - since_ns <= _CACHE_NS:
            self._seen[replica] = max(count - 1, 0), self._clock.now_ns

    def start_searches(self) -> None:
        while self.queue and len(self._searches) < self._searches_wanted():
            self._take_a_ticket(search := _Search())
            self._search(search)

    def _searches_wanted(self) -> int:
        most: int = self._settings.max_num_routing_tasks_cap
        waiting = len(self.queue) - self._rejected
        return min(waiting, most, _SEARCHES_PER_REPLICA * len(self._replicas))

    def _take_a_ticket(self, search: _Search) -> None:
        """Give it the oldest request that has no search."""
        search.ticket = self._first_ticket + self._rejected
        while search.ticket in self._searches:
            search.ticket += 1
        self._searches[search.ticket] = search

    def _resume(self, search: _Search) -> None:
        is_spare = len(self._searches) > self._searches_wanted()
        has_work = self._replicas and len(self.queue) > self._rejected
        if has_work and (self._search_ends_with_request or not is_spare):
            self._search(search)
        else:
            self._end_search_for(search.ticket)
        self.start_searches()

    def _search(self, search: _Search) -> None:
        """Send off the oldest requests until two tries in a row have failed, and then sleep.

        Until a search next waits, it does not know of what it has itself sent. So it may send a
        replica too many, which come back.
        """
        rejected_before, searches = self._rejected, len(self._searches)
        while True:
            replica, has_asked = self._choose()
            if replica is None:
                search.failures += 1
                if search.failures == 1:
                    continue
                self._sleep(search)
                break
            search.failures = 0
            if has_asked:  # until it waits, the searches that it has ended still count
                searches = len(self._searches)
            ticket = self._send(replica, _DELIVERY_S + has_asked * CALL_LATENCY_S)
            if self._rejected - rejected_before > _ENDLESS * searches:
                ticket = self._reject_all_but(searches - 1, search)
            ended = ticket if self._search_ends_with_request else search.ticket
            self._end_search_for(ended)
            if ended == search.ticket:
                if searches > self._searches_wanted():
                    break
                self._take_a_ticket(search)
            elif len(self.queue) <= self._rejected:
                self._end_search_for(search.ticket)
                break
        self._note_sent()
        if rejected := self._rejected - rejected_before:
            self._clock.after(_DELIVERY_S, functools.partial(self._take_back, rejected))

    def _send(self, replica: R, delay_s: float) -> int:
        """Send the oldest request that is here, and return its ticket."""
        ticket = self._first_ticket + self._rejected
        self._unnoted.append(replica)
        if replica.ongoing < replica.places:
            self._first_ticket += 1
            self._start(self.queue.popleft(), replica, delay_s)
        else:
            self._rejected += 1
        return ticket

    def _reject_all_but(self, left: int, running: _Search) -> int:
        """Skip to the end of a run of rejections that only the end of the queue can stop."""
        self._rejected = max(self._rejected, len(self.queue) - left)
        if self._search_ends_with_request:
            for ticket in [x for x in self._searches if x < self._first_ticket + self._rejected]:
                self._end_search_for(ticket)
        return running.ticket

    def _take_back(self, rejected: int) -> None:
        self._rejected -= rejected
        self.start_searches()

    def _sleep(self, search: _Search) -> None:
        settings, sleeps = self._settings, search.failures - 2
        growth = settings.backoff_multiplier ** min(sleeps, 64)
        sleep_s = min(settings.initial_backoff_s * growth, settings.max_backoff_s)
        asking_s = CALL_LATENCY_S * (1 if sleeps else 2)
        search.timer = self._clock.after(
            asking_s + sleep_s, functools.partial(self._resume, search)
        )

    def _end_search_for(self, ticket: int) -> None:
        if (search := self._searches.pop(ticket, None)) and search.timer is not None:
            search.timer.cancel()

    def _note_sent(self) -> None:
        while self._unnoted:
            replica = self._unnoted.pop()
            self._seen[replica] = replica.ongoing, self._clock.now_ns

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
