"""What is kept of one deployment's traffic. These fields are keys of a saved run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ServeRecord:
    """Each series has a time, and the value from then on."""

    deployment: str
    requests: int
    failed: int
    latency_s: Mapping[str, float]  # p50, p95 and max of those that succeeded, with their queueing
    finish_s: float  # when the last one ended
    rps: tuple[tuple[float, float], ...]
    replicas: tuple[tuple[float, int], ...]
    longest_latency_s: tuple[tuple[float, float], ...]  # of the requests that arrived then
