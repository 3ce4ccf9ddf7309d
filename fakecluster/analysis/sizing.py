"""How large a cluster can get, and how many such clusters CI should run at once.

The groups and their limits are those of Ray's release tests (ray_release.buildkite.concurrency).
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from fakecluster.spec.pools import UNBOUNDED

CLOUDS = ("aws", "gce")

# (at least this many, group, limit), largest first. Any GPU at all outranks the CPUs.
_GROUPS_BY_GPUS = {
    "aws": [(9, "large-gpu", 4), (1, "small-gpu", 8)],
    "gce": [(8, "gpu", 4), (4, "gpu", 8), (2, "gpu", 16), (1, "gpu", 32)],
}
_FALLBACK = ("small", 16)
_GROUPS_BY_CPUS = [
    (1025, "enormous", 1),
    (513, "large", 8),
    (129, "medium", 6),
    (33, *_FALLBACK),
    (9, "tiny", 32),
    (0, "minuscule", 128),
]


@dataclass(frozen=True)
class MachineCount:
    """Some machines of one size. `cpus` is None when the size is not known."""

    pool: str
    count: int
    cpus: float | None
    gpus: float = 0


@dataclass(frozen=True)
class ConcurrencyGroup:
    """A class of cluster sizes, and how many clusters of it may run at once."""

    name: str
    limit: int


@dataclass(frozen=True)
class Sizing:
    """The totals are None if any pool is `unbounded` or of `unknown` size."""

    cpus: float | None
    gpus: float | None
    group: ConcurrencyGroup
    unbounded: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()


def size_cluster(machines: Iterable[MachineCount], cloud: str) -> Sizing:
    """Add up the machines, and find their concurrency group on `cloud`."""
    used = [each for each in machines if each.count]
    unbounded = tuple(each.pool for each in used if each.count >= UNBOUNDED)
    unknown = tuple(dict.fromkeys(each.pool for each in used if each.cpus is None))
    if unbounded or unknown:
        return Sizing(None, None, _on_cloud(*_FALLBACK, cloud), unbounded, unknown)
    cpus = round(sum(each.count * (each.cpus or 0) for each in used), 4)
    gpus = round(sum(each.count * each.gpus for each in used), 4)
    return Sizing(cpus, gpus, concurrency_group(cpus, gpus, cloud))


def concurrency_group(cpus: float, gpus: float, cloud: str) -> ConcurrencyGroup:
    """The group of a cluster with these totals. Fractions round up."""
    amount, groups = (gpus, _GROUPS_BY_GPUS[cloud]) if gpus else (cpus, _GROUPS_BY_CPUS)
    return next(
        _on_cloud(name, limit, cloud) for least, name, limit in groups if math.ceil(amount) >= least
    )


def _on_cloud(name: str, limit: int, cloud: str) -> ConcurrencyGroup:
    return ConcurrencyGroup(f"{name}-gce" if cloud == "gce" else name, limit)
