"""A RayService's deployments, and the traffic that a workload sends to them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fakecluster.errors import Problem

MAX_REQUESTS = 10_000_000


@dataclass(frozen=True)
class Deployment:
    """`options` are in Serve's spelling. `key` is its name, or APPLICATION:NAME if two share it."""

    key: str
    application: str
    name: str
    options: Mapping[str, Any]
    place: Problem = field(repr=False)  # without a cause

    def needs(self) -> list[dict[str, float]]:
        """What one replica asks of one node: itself, or each of its bundles."""
        actor = self.options.get("ray_actor_options") or {}
        named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
        own = {"CPU": 1, **{name: actor[key] for name, key in named.items() if key in actor}}
        asked = self.options.get("placement_group_bundles") or [
            own | (actor.get("resources") or {})
        ]
        return [
            {n: x for n, x in each.items() if isinstance(x, int | float) and x} for each in asked
        ]


@dataclass(frozen=True)
class Service:
    """What `serveConfigV2` says. `problems` matter only to a workload with traffic."""

    deployments: tuple[Deployment, ...] = ()
    proxy_location: str = "EveryNode"
    notes: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class Traffic:
    """Requests to one deployment. Each step is a time, and the requests a second from then on."""

    deployment: str
    latency_s: float
    startup_s: float
    until_s: float
    steps: tuple[tuple[float, float], ...]
    place: Problem = field(repr=False)

    def spans(self) -> Iterator[tuple[float, float, float]]:
        """The start, end and rate of each step."""
        ends_s = [*(at_s for at_s, _ in self.steps[1:]), self.until_s]
        return ((at_s, end_s, rps) for (at_s, rps), end_s in zip(self.steps, ends_s, strict=True))

    def arrivals_s(self) -> Iterator[float]:
        """Yields when each request arrives. Within a step they are evenly spaced."""
        for start_s, end_s, rps in self.spans():
            count = math.ceil(round((end_s - start_s) * rps, 6))
            yield from (start_s + number / rps for number in range(count))
