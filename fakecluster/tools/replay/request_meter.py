"""Counts and times the requests to one deployment."""

from __future__ import annotations

import array
import bisect
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from fakecluster.analysis.summary import percentile
from fakecluster.record.run import Limit, ServeRecord, SloRecord
from fakecluster.sim.world.world import World
from fakecluster.spec.chance import Rate
from fakecluster.spec.traffic import Slo, Traffic

_POINTS = 600  # of a series
_PERCENTS = {"p50": 50, "p95": 95, "p99": 99, "max": 100}
_DIGITS = 6


class RequestMeter:
    """`length_s` is how long the traffic lasts. A failed request has an endless latency."""

    def __init__(self, world: World, traffic: Traffic, length_s: float) -> None:
        self._world, self._traffic = world, traffic
        self._point_s = max(1, length_s / _POINTS)
        self._latencies_s: defaultdict[int, array.array[float]]  # by the minute of arrival
        self._latencies_s = defaultdict(lambda: array.array("d"))
        self._arrivals: Counter[int] = Counter()  # by point
        self._longest_s: dict[int, float] = {}  # likewise
        self._finish_s = 0.0
        self._replicas = [(0.0, 0)]
        self.start_s: float | None = None
        self.is_called = False  # by another deployment
        self.in_flight = self.answered = self.failed = self.replicas = 0
        self.total_latency_s = 0.0
        self.on_arrival: Callable[[], object] = lambda: None

    def note_arrival(self) -> float:
        self.in_flight += 1
        self.on_arrival()
        return self._world.now

    def note_answer(self, arrived_s: float, succeeded: bool) -> None:
        self.in_flight -= 1
        self.answered += 1
        self._finish_s = now_s = self._world.now
        since_s, latency_s = arrived_s - (self.start_s or 0), now_s - arrived_s
        self._latencies_s[int(since_s / 60)].append(latency_s if succeeded else math.inf)
        self._arrivals[point := int(since_s / self._point_s)] += 1
        self.total_latency_s += latency_s
        if not succeeded:
            self.failed += 1
        elif latency_s > self._longest_s.get(point, -1):
            self._longest_s[point] = latency_s

    def note_replicas(self, count: int) -> None:
        if count != self.replicas:
            self.replicas = count
            self._replicas.append((self._world.now, count))

    def latencies_s(self) -> Iterable[float]:
        """Of the requests that have ended."""
        return itertools.chain(*self._latencies_s.values())

    def record(self, limit: Limit | None) -> ServeRecord:
        """Requests that are still in flight count as failed."""
        for latencies_s in self._latencies_s.values():
            latencies_s[:] = array.array("d", sorted(latencies_s))
        # Sorting millions of them at once would take four times the memory.
        merged = heapq.merge(*self._latencies_s.values(), [math.inf] * self.in_flight)
        ordered = array.array("d", merged)
        of_all = {name: percentile(ordered, percent) for name, percent in _PERCENTS.items()}
        slo = self._against(self._traffic.slo, ordered) if self._traffic.slo else None
        del ordered[self.answered - self.failed :]
        return ServeRecord(
            deployment=self._traffic.deployment,
            requests=self.answered + self.in_flight,
            failed=self.failed + self.in_flight,
            latency_s={k: round(percentile(ordered, p), _DIGITS) for k, p in _PERCENTS.items()},
            latency_of_all_s={
                name: round(s, _DIGITS) if s < math.inf else None for name, s in of_all.items()
            },
            finish_s=self._finish_s,
            rps=((0, 0), *self._rps()),
            replicas=(*self._replicas, (self._world.now, 0)),
            longest_latency_s=self._series(sorted(self._longest_s.items()), self._point_s),
            slo=slo,
            limit=limit,
        )

    def _against(self, slo: Slo, ordered: Sequence[float]) -> SloRecord:
        limit_s, missed, answers = slo.limit_s, [], []
        for minute, own in sorted(self._latencies_s.items()):
            if percentile(own, slo.percent) > limit_s:
                missed.append((self.start_s or 0) + 60 * minute)
            answers.append((minute, percentile([s for s in own if s < math.inf], slo.percent)))
        return SloRecord(
            percent=slo.percent,
            limit_s=slo.limit_s,
            share_within=bisect.bisect(ordered, limit_s) / len(ordered) if ordered else 1.0,
            missed_minutes_s=tuple(missed),
            latency_s=self._series(answers, 60),
        )

    def _rps(self) -> tuple[tuple[float, float], ...]:
        """The rate that was asked for, if that accounts for the requests, or else as they came."""
        rate, scale = self._traffic.arrivals, self._traffic.scale
        if self.start_s is None:
            return ()
        if isinstance(rate, Rate) and not self.is_called:
            steps = (*rate.steps, (rate.until_s, 0))
            return tuple((self.start_s + at_s, rps * scale) for at_s, rps in steps)
        points = range(max(self._arrivals, default=-1) + 2)
        return self._series(((n, self._arrivals[n] / self._point_s) for n in points), self._point_s)

    def _series(
        self, values: Iterable[tuple[int, float]], each_s: float
    ) -> tuple[tuple[float, float], ...]:
        start_s = self.start_s or 0
        return tuple((start_s + n * each_s, round(value, _DIGITS)) for n, value in values)
