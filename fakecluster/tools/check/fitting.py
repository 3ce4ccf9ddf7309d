"""The trial of what a file must run: all of it at once, on a cluster that has just started.

A finding says "never", so the trial is as kind as the file allows: the most particular work goes
first, and a node has whatever only a real machine could tell that it lacks.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from fakecluster.formats.clusters import ClusterFile
from fakecluster.sim.world.groups import CREATED
from fakecluster.sim.world.leases import Lease, Request
from fakecluster.sim.world.rest import run_until_rest
from fakecluster.sim.world.world import World
from fakecluster.spec.labels import ACCELERATOR_LABEL, parse_selector
from fakecluster.spec.pools import ClusterSpec, Detected, Pool, is_implicit
from fakecluster.tools.simulation import simulated_cluster

MOST_BUNDLES = 1000  # Ray's autoscaler packs each waiting one on every tick
_MODEL = "accelerator_type:"
# Ray finds these by itself, on a machine that we know nothing of.
DETECTED_RESOURCES = ("HPU", "NPU", "RBLN")
_DETECTED_LABELS = ("ray.io/market-type", "ray.io/availability-", "ray.io/tpu-", "ray.io/node-id")
_IDLE_TIMEOUT_S = 3600
_ANY_MEMORY_BYTES = 2**42


@dataclass(frozen=True)
class Wanted:
    """`count` actors, or `count` placement groups if there is a `strategy`."""

    count: int
    bundles: Sequence[Mapping[str, float]]  # an actor has one
    selectors: Sequence[Mapping[str, str]] = ()  # of each bundle; or an actor's, then its fallbacks
    strategy: str | None = None
    stays: bool = True  # or else it is only tried, beside all that stays


@dataclass(frozen=True)
class Shortfall:
    placed: int
    why: str


def try_fitting(file: ClusterFile, work: Mapping[str, Wanted], seed: int) -> dict[str, Shortfall]:
    """What is not placed in full, by its key. Raises an InputError if Ray refuses the cluster."""
    shortfalls = {}
    with simulated_cluster(_kindest(file, list(work.values())), seed) as cluster:
        for key, wanted in sorted(work.items(), key=lambda item: _rank(item[1])):
            asked = _Asked(cluster.world, key, wanted)
            run_until_rest(cluster.world, asked.is_placed, wake_on=asked.observers)
            if not asked.is_placed():
                why = next((demand.cause.text for demand in cluster.explain().pending), "")
                shortfalls[key] = Shortfall(asked.placed, why)
            if not (asked.is_placed() and wanted.stays):
                asked.withdraw()
    return shortfalls


def _rank(wanted: Wanted) -> tuple[object, ...]:
    names = {name for bundle in wanted.bundles for name in bundle if not is_implicit(name)}
    is_particular = any(wanted.selectors) or bool(names - {"CPU", "GPU", "memory"})
    sizes = [-max(each.get(n, 0) for each in wanted.bundles) for n in ("GPU", "CPU", "memory")]
    return not wanted.stays, not is_particular, wanted.strategy != "STRICT_PACK", *sizes


class _Asked:
    """One kind of work, from the moment at which it is asked for."""

    def __init__(self, world: World, name: str, wanted: Wanted) -> None:
        self._world, self._count = world, wanted.count
        self.observers: list[Callable[[None], object]] = []
        bundles = [
            {name: x for name, x in bundle.items() if name not in DETECTED_RESOURCES}
            for bundle in wanted.bundles
        ]
        selectors = [
            {key: text for key, text in each.items() if not key.startswith(_DETECTED_LABELS)}
            for each in wanted.selectors
        ]
        self._groups = [
            world.groups.create(bundles, wanted.strategy, selectors, name=name)
            for _ in range(wanted.count)
            if wanted.strategy
        ]
        for group in self._groups:
            group.observers.append(self._notify)
        request = Request.of(bundles[0])._replace(
            selectors=tuple(map(parse_selector, selectors or [{}]))
        )
        count = 0 if wanted.strategy else wanted.count
        self._leases = [Lease(name, request, self._notify) for _ in range(count)]
        for lease in self._leases:
            world.scheduler.request(lease)

    @property
    def placed(self) -> int:
        groups = sum(group.state == CREATED for group in self._groups)
        return groups + sum(lease.node is not None for lease in self._leases)

    def is_placed(self) -> bool:
        return self.placed == self._count

    def withdraw(self) -> None:
        for lease in reversed(self._leases):
            self._world.scheduler.release(lease)
        for group in reversed(self._groups):
            self._world.groups.remove(group)

    def _notify(self, *_: object) -> None:
        for observer in self.observers:
            observer(None)


def _kindest(file: ClusterFile, work: Sequence[Wanted]) -> ClusterSpec:
    """The cluster, with no wait for a boot and no more nodes than the work could use."""
    spec, most = file.spec, sum(wanted.count * len(wanted.bundles) for wanted in work)

    def cut(pool: Pool) -> Pool:
        hosts = spec.hosts_per_replica(pool.name)
        limit = min(math.ceil(most / hosts) * hosts, file.quota_caps.get(pool.name, math.inf))
        counts = (pool.min_workers, pool.max_workers, pool.fixed_workers)
        least, greatest, initial = (int(min(count, limit)) for count in counts)
        return dataclasses.replace(
            pool,
            min_workers=least,
            max_workers=greatest,
            initial_workers=initial,
            boot_s=0,
            idle_timeout_s=None,
        )

    return dataclasses.replace(
        spec,
        pools=tuple(map(cut, spec.pools)),
        idle_timeout_s=_IDLE_TIMEOUT_S,
        detected={pool.name: _at_best(spec, pool, work) for pool in (spec.head, *spec.pools)},
    )


def _at_best(spec: ClusterSpec, pool: Pool, work: Sequence[Wanted]) -> Detected:
    """A running node. If its memory or the model of its GPU is unknown, it is as the work needs."""
    running = spec.as_running(pool)
    has, labels = {"memory": _ANY_MEMORY_BYTES, **running.ray_resources}, dict(running.labels)
    if (has.get("GPU") or has.get("TPU")) and not any(name.startswith(_MODEL) for name in has):
        names = (name for wanted in work for bundle in wanted.bundles for name in bundle)
        has |= {name: 1 for name in names if name.startswith(_MODEL)}
        terms = (term for wanted in work for s in wanted.selectors for term in parse_selector(s))
        for term in terms:
            if term.key == ACCELERATOR_LABEL and not term.negated:
                labels.setdefault(ACCELERATOR_LABEL, term.values[0])
    return Detected(pool.ray_resources, has, labels)
