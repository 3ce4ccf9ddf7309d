"""The requests that a workload sends to a deployment, and what the deployment does with them."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fakecluster.errors import Problem
from fakecluster.spec.chance import Rate, Spread

MAX_REQUESTS = 10_000_000


@dataclass(frozen=True)
class RequestLog:
    """Requests as they were recorded, in order of arrival. Each tuple has an item for each."""

    times_s: tuple[float, ...]
    until_s: float
    latencies_s: tuple[float | None, ...] = ()  # empty if the file has none
    columns: Mapping[str, tuple[float, ...]] = field(default_factory=dict)

    @property
    def expected(self) -> float:
        return len(self.times_s)

    def rows(self, chance: random.Random, scale: float = 1) -> Iterator[tuple[float, int]]:
        """Yield when each request arrives, and its row.

        On average a row is sent `scale` times. Its copies come at random before the next row, so
        that a burst keeps its length.
        """
        for row, at_s in enumerate(self.times_s):
            if copies := int(scale) + (chance.random() < scale % 1):
                yield at_s, row
            if copies > 1:
                next_s = self.times_s[min(row + 1, len(self.times_s) - 1)]
                later_s = sorted(chance.uniform(at_s, next_s) for _ in range(copies - 1))
                yield from ((copy_s, row) for copy_s in later_s)


@dataclass(frozen=True)
class Slo:
    """`percent` of the requests are to be answered within `limit_s`."""

    percent: float
    limit_s: float


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """One entry of a workload's `serve`. Without `arrivals`, only other deployments call it."""

    deployment: str
    place: Problem = field(repr=False)
    arrivals: Rate | RequestLog | None = None
    scale: float = 1  # multiplies the arrivals
    latency: Spread = field(default_factory=Spread)  # of its own work on a request
    latency_per_s: Mapping[str, float] = field(default_factory=dict)  # by column of a log
    startup_s: float = 0
    concurrency: int | None = None  # None: as many as a replica is given
    calls: tuple[tuple[str, ...], ...] = ()  # step after step; those of one step all at once
    timeout_s: float | None = None
    slo: Slo | None = None
    options: Mapping[str, Any] | None = None  # those in its code, in Serve's spelling

    @property
    def callees(self) -> list[str]:
        return [name for step in self.calls for name in step]


def reached_from(name: str, entries: Mapping[str, Traffic]) -> list[str]:
    """A deployment, and then all that it calls, directly or not."""
    found = [name]
    for each in found:
        found += [x for x in dict.fromkeys(entries[each].callees) if x not in found]
    return found
