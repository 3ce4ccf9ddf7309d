"""Serve's default request router, on timers: who gets a request, and how late.

A router is not told when a replica has room again. It keeps a few searches going, each of which
tries two replicas at random and then sleeps, for longer each time. So near capacity, replicas
stand idle while requests wait. This follows `RequestRouter._fulfill_pending_requests`
closely, since whether the searches wake in step decides how much is lost.
"""

from __future__ import annotations

import functools
import itertools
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
_DELIVERY_S = 2 * CALL_LATENCY_S  # until a replica begins to work on a request
_MOST_REJECTED = 100  # at a time. Serve goes on through its whole queue, to the same effect


class Target(Protocol):
    """A replica, as a router sees it."""

    places: int  # its max_ongoing_requests
    ongoing: int
    announced_ns: int  # when the routers heard of it, and asked how busy it is


R = TypeVar("R", bound=Target)
C = TypeVar("C")


@dataclass(eq=False, slots=True)
class _Waiting(Generic[C]):
    call: C
    number: int
    is_queued: bool = True  # False once it has been sent, unless it comes back
    search: _Search | None = None  # the latest to take it on since it was queued


@dataclass(eq=False, slots=True)
class _Search:
    request: _Waiting[Any] | None = None
    failures: int = 0
    timer: Timer | None = None


class Router(Generic[R, C]):
    """The queue of one handle. `settings` is Serve's own router, and `replicas` may change.

    `start` gets a request, its replica, and how long it takes to get there.

    Whichever search finds a replica, the oldest request gets it. Since Ray 2.60 each search is
    still for one request, and ends when that has gone.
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
        self.queue: deque[_Waiting[C]] = deque()
        self._unclaimed: deque[_Waiting[C]] = deque()  # one that came back may be here twice
        self._unplaced: dict[C, _Waiting[C]] = {}  # in the queue, or on its way back to it
        self._numbers = itertools.count()
        self._searches: set[_Search] = set()
        self._seen: dict[R, tuple[int, int]] = {}  # its last known `ongoing`, and since when
        self._unnoted: list[R] = []  # those sent to since the running search last waited
        self._counts_answers = versions.release() >= (2, 55)
        self._claims_requests = versions.release() >= (2, 60)

    def add(self, call: C) -> None:
        waiting = self._unplaced[call] = _Waiting(call, next(self._numbers))
        self.queue.append(waiting)
        if self._claims_requests:
            self._unclaimed.append(waiting)
        self.start_searches()

    def withdraw(self, call: C) -> None:
        if (waiting := self._unplaced.pop(call)).is_queued:
            self.queue.remove(waiting)
            self._note_gone(waiting, None)
            # Not at once: its caller may be about to withdraw the next one too.
            self._clock.after(0, self.start_searches)

    def note_answer(self, replica: R) -> None:
        count, since_ns = self._seen.get(replica) or (0, replica.announced_ns)
        if self._counts_answers and self._clock.now_ns - since_ns <= _CACHE_NS:
            self._seen[replica] = max(count - 1, 0), self._clock.now_ns

    def start_searches(self) -> None:
        while self.queue and len(self._searches) < self._searches_wanted():
            if not self._claim(search := _Search()):
                return
            self._searches.add(search)
            self._search(search)

    def _searches_wanted(self) -> int:
        most: int = self._settings.max_num_routing_tasks_cap
        return min(len(self.queue), most, _SEARCHES_PER_REPLICA * len(self._replicas))

    def _claim(self, search: _Search) -> bool:
        """Give a search its next request. Returns whether it has work."""
        search.failures = 0
        while self._unclaimed:
            if (waiting := self._unclaimed.popleft()).is_queued:
                search.request, waiting.search = waiting, search
                return True
        return not self._claims_requests

    def _resume(self, search: _Search) -> None:
        is_spare = len(self._searches) > self._searches_wanted()
        if search.request is None:
            has_work = not is_spare
        else:
            has_work = search.request.is_queued or (not is_spare and self._claim(search))
        if has_work and self._replicas:
            self._search(search)
        else:
            self._searches.remove(search)
            if search.request is not None and search.request.is_queued:
                search.request.search = None
                _put_back([search.request], self._unclaimed)
        self.start_searches()

    def _search(self, search: _Search) -> None:
        """Send off the oldest requests until a try fails, and then sleep.

        Until a search next waits, it does not know of what it has itself sent. So it may send a
        replica too many, which come back.
        """
        rejected, searches = list[_Waiting[C]](), len(self._searches)
        while True:
            replica, has_asked = self._choose()
            if replica is None:
                self._sleep(search)
                break
            if has_asked:  # until it waits, the searches that it has ended still count
                searches = len(self._searches)
            self._note_gone(oldest := self.queue.popleft(), search)
            self._unnoted.append(replica)
            if replica.ongoing < replica.places:
                del self._unplaced[oldest.call]
                self._start(oldest.call, replica, _DELIVERY_S + has_asked * CALL_LATENCY_S)
            else:
                rejected.append(oldest)
            search.failures = 0
            if search.request is None or not search.request.is_queued:
                may_go_on = searches <= self._searches_wanted() and len(rejected) < _MOST_REJECTED
                if not (may_go_on and self._claim(search)):
                    self._searches.remove(search)
                    break
        self._note_sent()
        if rejected:
            self._clock.after(CALL_LATENCY_S, functools.partial(self._take_back, rejected))

    def _note_gone(self, waiting: _Waiting[C], running: _Search | None) -> None:
        """A request has left the queue, which ends any other search that was for it."""
        search, waiting.search, waiting.is_queued = waiting.search, None, False
        if search is not None and search is not running:
            self._searches.discard(search)
            if search.timer is not None:
                search.timer.cancel()

    def _take_back(self, rejected: list[_Waiting[C]]) -> None:
        still_wanted = [each for each in rejected if each.call in self._unplaced]
        for waiting in still_wanted:
            waiting.is_queued = True
        _put_back(still_wanted, self.queue)
        if self._claims_requests:
            _put_back(still_wanted, self._unclaimed)
        self.start_searches()

    def _sleep(self, search: _Search) -> None:
        """Wait for the replicas' answers, and from the second failure on, back off."""
        settings, sleep_s = self._settings, CALL_LATENCY_S
        if search.failures:
            growth = settings.backoff_multiplier ** min(search.failures - 1, 64)
            sleep_s += min(settings.initial_backoff_s * growth, settings.max_backoff_s)
        search.failures += 1
        search.timer = self._clock.after(sleep_s, functools.partial(self._resume, search))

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
            count, since_ns = seen.get(replica) or (0, replica.announced_ns)
            if must_ask := count >= replica.places or now_ns - since_ns > _CACHE_NS:
                count = replica.ongoing
                seen[replica] = count, now_ns
            if count < replica.places and (must_ask, count) < best:
                chosen, best = replica, (must_ask, count)
        if has_asked := best[0]:
            self._note_sent()
        return chosen, has_asked


def _put_back(requests: Sequence[_Waiting[C]], line: deque[_Waiting[C]]) -> None:
    """Insert requests, which are in order of age, where their ages put them."""
    older = []
    while requests and line and line[0].number < requests[-1].number:
        older.append(line.popleft())
    line.extendleft(sorted((*older, *requests), key=lambda each: each.number, reverse=True))
