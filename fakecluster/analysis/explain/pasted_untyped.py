"""The pools of the nodes that a status lists as node_ID, as it does when no autoscaler runs."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Mapping

from fakecluster.analysis.explain.pasted_pools import countable
from fakecluster.record.pasted import PastedNode, PastedStatus
from fakecluster.spec.pools import ClusterSpec, Pool

_UNTYPED = re.compile(
    r"node_(?:[0-9a-f]{6,}|[0-9a-f]*(?:xxx+|\.\.\.)[0-9a-f]*)"
)  # or as people hide it
_MOST_COUNTS_TRIED = 5_000


def shows_no_autoscaler(status: PastedStatus) -> bool:
    """Whether the status has workers, and none has a type. An autoscaler gives each one."""
    names = status.alive + status.booting + status.launching
    return names.total() > 1 and all(map(_UNTYPED.fullmatch, names))


def with_pools_of_untyped_nodes(status: PastedStatus, spec: ClusterSpec) -> PastedStatus:
    """A copy of the status in which each such node has the pool of its size, if that is found."""
    untyped = [name for name in status.alive.elements() if _UNTYPED.fullmatch(name)]
    if spec.autoscaler or not untyped:
        return status
    # How many nodes of each pool are still to be found.
    missing = Counter({pool.name: pool.fixed_workers for pool in spec.pools})
    missing[spec.head.name] += 1
    missing.subtract(status.alive)
    if len(status.nodes) == status.alive.total() and all(n.usage.total for n in status.nodes):
        return _by_own_sections(status, spec, missing)
    pools = _by_totals(status, spec, missing, len(untyped))
    if pools is None:
        return status
    active, idle = (_typed(each) for each in (status.active, status.idle))
    if all(status.idle[name] for name in untyped):
        return dataclasses.replace(status, active=active, idle=idle + pools, nodes=[])
    # The status does not say of which pools the idle ones are, so it counts as not listing them.
    sections = status.sections - ({"idle"} if any(status.idle[n] for n in untyped) else set())
    return dataclasses.replace(
        status, sections=sections, active=active + pools, idle=idle, nodes=[]
    )


def _typed(counts: Counter[str]) -> Counter[str]:
    return Counter({name: n for name, n in counts.items() if not _UNTYPED.fullmatch(name)})


def _by_own_sections(
    status: PastedStatus, spec: ClusterSpec, missing: Counter[str]
) -> PastedStatus:
    """With -v, each node has the pool that is nearest in size."""
    sizes = {pool.name: _size(spec, pool) for pool in (spec.head, *spec.pools)}
    nodes, active, idle = [], Counter[str](), Counter[str]()

    def distance(node: PastedNode, pool: str) -> tuple[int, bool, float]:
        has, stated = node.usage.total, sizes[pool]
        differences = len(countable(has).items() ^ countable(stated).items())
        return differences, missing[pool] <= 0, abs(has.get("memory", 0) - stated.get("memory", 0))

    for node in status.nodes:
        pool = node.pool
        if not pool or _UNTYPED.fullmatch(pool):
            free = [each for each in sizes if each != spec.head.name or missing[each] > 0]
            pool = min(free or sizes, key=lambda each: distance(node, each))
            missing[pool] -= 1
        nodes.append(dataclasses.replace(node, pool=pool))
        (idle if node.idle_s else active)[pool] += 1
    return dataclasses.replace(status, nodes=nodes, active=active, idle=idle)


def _by_totals(
    status: PastedStatus, spec: ClusterSpec, missing: Counter[str], count: int
) -> Counter[str] | None:
    """How many of `count` nodes each pool has. Those counts are best that give the totals."""
    head = Counter({spec.head.name: min(1, missing[spec.head.name])})
    workers, typed = count - head.total(), _typed(status.alive)
    if not spec.pools:
        return None if workers else head
    *others, last = (pool.name for pool in spec.pools)
    choices = itertools.product(*(range(max(0, missing[name]), -1, -1) for name in others))
    sizes = {pool.name: _size(spec, pool) for pool in (spec.head, *spec.pools)}
    for counts in itertools.islice(choices, _MOST_COUNTS_TRIED):
        if sum(counts) <= workers:
            pools = Counter({**dict(zip(others, counts, strict=True)), last: workers - sum(counts)})
            if _totals(typed + head + pools, sizes) == countable(status.usage.total):
                return head + pools
    if (+missing).total() == count:
        return +missing
    return None if others else head + Counter({last: workers})


def _size(spec: ClusterSpec, pool: Pool) -> dict[str, float]:
    return spec.as_running(pool).ray_resources


def _totals(counts: Counter[str], sizes: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    totals = Counter[str]()
    for name, count in counts.items():
        totals.update({each: amount * count for each, amount in sizes.get(name, {}).items()})
    return countable(totals)
