"""The most that a cluster can have and cost, alone and beside another."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from fakecluster.report.figures import WITHOUT_HEAD, format_usd
from fakecluster.spec.pools import UNBOUNDED, ClusterSpec, Pool
from fakecluster.tools.work import format_resources

_COUNTED = ("CPU", "GPU", "TPU")


def hourly(usd: float) -> str:
    return "no limit" if usd == math.inf else f"{format_usd(usd)} an hour"


def most_usd_per_hour(spec: ClusterSpec) -> float | None:
    """With the minimums, and then the dearest nodes that the limits allow. None without prices."""
    if unpriced(spec) or all(pool.usd_per_hour is None for pool in (spec.head, *spec.pools)):
        return None
    usd = spec.head.usd_per_hour or 0.0
    spare = spec.worker_limit - sum(pool.min_workers for pool in spec.pools)
    for pool in sorted(spec.pools, key=lambda pool: -(pool.usd_per_hour or 0)):
        more = max(0, min(spare, pool.max_workers - pool.min_workers))
        spare -= more
        count = pool.min_workers + more if spec.autoscaler else pool.fixed_workers
        if pool.usd_per_hour:
            machines = _machines(spec, pool, count) if count < UNBOUNDED / 2 else math.inf
            usd += pool.usd_per_hour * machines
    return round(usd, 6)


def _machines(spec: ClusterSpec, pool: Pool, nodes: int) -> int:
    """How many machines these nodes need, if they share none with another pool."""
    if (packing := spec.packing.get(pool.name)) is None:
        return nodes
    if not packing.pods_per_machine(pool.ray_resources):
        return 0  # its pods stay Pending
    return math.ceil(nodes / max(packing.pods_per_machine(spec.as_grown(pool).ray_resources), 1))


def unpriced(spec: ClusterSpec) -> list[str]:
    return [pool.name for pool in spec.pools if pool.usd_per_hour is None and _most(spec, pool)]


def side_by_side(old: ClusterSpec, new: ClusterSpec, starts_at_minimums: bool = False) -> str:
    """A sentence on the pods of two KubeRay clusters together: at first, and at their peak."""

    def at_start(pool: Pool) -> int:
        return (
            min(pool.min_workers, pool.fixed_workers) if starts_at_minimums else pool.fixed_workers
        )

    least = _total([*_pods(old, lambda pool: _least(old, pool)), *_pods(new, at_start)])
    most = _total([*_pods(old, lambda p: _most(old, p)), *_pods(new, lambda p: _most(new, p))])
    costs = [usd for spec in (old, new) if (usd := most_usd_per_hour(spec)) is not None]
    cost = f", for {hourly(sum(costs))}" if len(costs) == 2 and sum(costs) < math.inf else ""
    if cost and None in (old.head.usd_per_hour, new.head.usd_per_hour):
        cost += WITHOUT_HEAD
    if least == most:
        return f"The peak of both together is {most}{cost}."
    return f"Together they begin with at least {least}, and the peak of both is {most}{cost}."


def _least(spec: ClusterSpec, pool: Pool) -> int:
    # A suspended group has a minimum, but no pods.
    return min(pool.min_workers, pool.fixed_workers) if spec.autoscaler else pool.fixed_workers


def _most(spec: ClusterSpec, pool: Pool) -> int:
    return pool.max_workers if spec.autoscaler else pool.fixed_workers


def _pods(spec: ClusterSpec, count: Callable[[Pool], int]) -> Iterable[tuple[Pool, int]]:
    return [(spec.as_running(spec.head), 1), *((spec.as_running(p), count(p)) for p in spec.pools)]


def _total(pods: Sequence[tuple[Pool, int]]) -> str:
    if any(count >= UNBOUNDED for _, count in pods):
        return "without limit, since a group has no maxReplicas"
    amounts = {
        name: sum(pool.ray_resources.get(name, 0) * count for pool, count in pods)
        for name in _COUNTED
    }
    amounts = {name: amount for name, amount in amounts.items() if amount}
    resources = f" with {format_resources(amounts)}" if amounts else ""
    return f"{sum(count for _, count in pods):,} pods{resources}"
