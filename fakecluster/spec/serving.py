"""A RayService's deployments, and the traffic that a workload sends to them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fakecluster.errors import Problem
from fakecluster.spec.units import number_or_nan

MAX_REQUESTS = 10_000_000


@dataclass(frozen=True)
class Deployment:
    """`options` are in Serve's spelling. `key` is its name, or APPLICATION:NAME if two share it."""

    key: str
    application: str
    name: str
    options: Mapping[str, Any]
    place: Problem = field(repr=False)  # without a cause

    @property
    def states_resources(self) -> bool:
        """False if its code decides what a replica needs. Then Serve's default is assumed."""
        return "ray_actor_options" in self.options or "placement_group_bundles" in self.options

    def needs(self) -> list[dict[str, float]]:
        """What one replica asks of one node: itself, or each of its bundles."""
        if bundles := _items(self.options.get("placement_group_bundles")):
            return [_amounts(bundle) for bundle in bundles]
        actor = _entries(self.options.get("ray_actor_options"))
        named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
        own = {"CPU": 1, **{name: actor[key] for name, key in named.items() if key in actor}}
        if model := actor.get("accelerator_type"):
            own[f"accelerator_type:{model}"] = 0.001
        return [_amounts(own | _entries(actor.get("resources")))]

    def selectors(self) -> list[dict[str, str]]:
        """The label selector of each bundle. Without bundles: the replica's, and its fallbacks."""
        if bundles := _items(self.options.get("placement_group_bundles")):
            given = _items(self.options.get("placement_group_bundle_label_selector"))
            given = given if len(given) == len(bundles) else (given[:1] or [{}]) * len(bundles)
        else:
            actor = _entries(self.options.get("ray_actor_options"))
            holders = map(_entries, (actor, *_items(actor.get("fallback_strategy"))))
            given = [holder.get("label_selector") for holder in holders]
        return [{key: str(text) for key, text in _entries(each).items()} for each in given]

    def count(self, *path: str, default: int) -> int:
        """The whole number at a path of options, quoted or not."""
        found: Any = self.options
        for key in path:
            found = _entries(found).get(key)
        return int(number) if 0 <= (number := number_or_nan(found)) < 2**63 else default

    @property
    def least_replicas(self) -> int:
        """The fewest that Serve keeps."""
        least = self.count("autoscaling_config", "min_replicas", default=1)
        return self.count("num_replicas", default=least)


def _entries(data: object) -> dict[str, Any]:
    return dict(data) if isinstance(data, Mapping) else {}


def _items(data: object) -> list[Any]:
    return data if isinstance(data, list) else []


def _amounts(data: object) -> dict[str, float]:
    numbers = {name: number_or_nan(amount) for name, amount in _entries(data).items()}
    return {name: x if x % 1 else int(x) for name, x in numbers.items() if 0 < x < 2**63}


@dataclass(frozen=True)
class Service:
    """What `serveConfigV2` says. `problems` matter only to `check`, and to traffic."""

    deployments: tuple[Deployment, ...] = ()
    proxy_location: str = "EveryNode"
    proxy_place: Problem = field(default=Problem("", ""), repr=False, compare=False)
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
