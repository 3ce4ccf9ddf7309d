"""The trial behind `fakecluster check`: make every pool grow, and then let it shrink.

It runs on a small copy of the cluster, so that a limit of a million nodes costs no more than one
of two.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fakecluster.errors import Deadlock
from fakecluster.record import events
from fakecluster.sim.world.kube.operator import SLICE_HEAD
from fakecluster.sim.world.leases import Lease, Request
from fakecluster.sim.world.nodes import OBJECT_STORE, Node
from fakecluster.sim.world.rest import run_until_rest
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.tools.simulation import simulated_cluster

if TYPE_CHECKING:
    from fakecluster.backends.simulated import SimulatedCluster

_MOST_REPLICAS = 2  # at a pool's minimum, and again above it
_LONGEST_IDLE_TIMEOUT_S = 600


@dataclass
class PoolResult:
    """What one pool did, in nodes of the small copy."""

    minimum: int
    at_start: int
    grew: bool = False
    why_not: str = ""
    at_end: int = 0
    held_by: str = ""


@dataclass
class ScalingResult:
    pools: dict[str, PoolResult]
    errors: list[str] = field(default_factory=list)  # that the autoscaler swallowed


def group_of(spec: ClusterSpec, pool: Pool) -> Mapping[str, Any]:
    """The pool's entry in a RayCluster's workerGroupSpecs, if it has one."""
    groups = spec.kuberay["spec"]["workerGroupSpecs"] if spec.kuberay else ()
    return next((group for group in groups if group["groupName"] == pool.name), {})


def try_scaling(spec: ClusterSpec, to_grow: Collection[str], seed: int) -> ScalingResult:
    """Grow the named pools and let them shrink. Raises an InputError if Ray refuses the spec."""
    pools = tuple(_small_pool(spec, pool, pool.name in to_grow) for pool in spec.pools)
    idle_timeout_s = min(spec.idle_timeout_s, _LONGEST_IDLE_TIMEOUT_S)
    small = dataclasses.replace(spec, pools=pools, max_workers=None, idle_timeout_s=idle_timeout_s)
    with simulated_cluster(small, seed) as cluster:
        run_until_rest(cluster.world)
        at_start = cluster.world.cloud.workers_by_pool()
        results = {pool.name: PoolResult(pool.min_workers, at_start[pool.name]) for pool in pools}
        _Pressure(cluster, results).apply()
        first_event = len(cluster.events())
        run_until_rest(cluster.world)
        at_end = cluster.world.cloud.workers_by_pool()
        held_by = {n.pool: "; ".join(map(str, n.causes)) for n in cluster.explain().nodes}
        later = cluster.events()[first_event:]
        launches = Counter(event.pool for event in later if event.kind == events.LAUNCH_REQUESTED)
        for pool in pools:
            if launches[pool.name] > 2 * pool.max_workers:
                held_by[pool.name] = "idle nodes are removed and replaced, again and again"
        for name, result in results.items():
            result.at_end, result.held_by = at_end[name], held_by.get(name, "")
        errors = (e.detail for e in cluster.events() if e.kind == events.AUTOSCALER_ERROR)
        return ScalingResult(results, list(dict.fromkeys(errors)))


def _small_pool(spec: ClusterSpec, pool: Pool, may_grow: bool) -> Pool:
    replicas = 0 if group_of(spec, pool).get("suspend") else _MOST_REPLICAS
    most = replicas * spec.hosts_per_replica(pool.name)
    minimum = min(pool.min_workers, most)
    return dataclasses.replace(
        pool,
        min_workers=minimum,
        max_workers=minimum + (min(pool.max_workers - pool.min_workers, most) if may_grow else 0),
        initial_workers=None if pool.initial_workers is None else minimum,
        idle_timeout_s=pool.idle_timeout_s and min(pool.idle_timeout_s, _LONGEST_IDLE_TIMEOUT_S),
    )


class _Pressure:
    """Makes each pool grow, with a task the size of its node that waits until it has.

    Every node is filled as it joins. So if the autoscaler prefers another pool for that task, it
    launches from there until that pool is full, and then has to turn to this one.
    """

    def __init__(self, cluster: SimulatedCluster, results: dict[str, PoolResult]) -> None:
        self._cluster, self._world, self._results = cluster, cluster.world, results
        self._wanted: dict[str, Request] = {}  # by the pools that have yet to grow
        self._probes: dict[Request, list[Lease]] = {}
        self._fillers: dict[Node, Lease] = {}
        for pool in cluster.spec.pools:
            if pool.max_workers > pool.min_workers:
                request = self._wanted[pool.name] = self._whole_node(pool)
                probes = self._probes.setdefault(request, [])
                # A replica of several hosts grows only for work on all of them.
                missing = cluster.spec.hosts_per_replica(pool.name) - len(probes)
                probes += [Lease(pool.name, request, manual=True) for _ in range(missing)]

    def apply(self) -> None:
        world, kernel = self._world, self._world.kernel
        # More joins than this, and nodes are coming and going for nothing.
        most_joins = 1 + 2 * sum(pool.max_workers for pool in world.spec.pools)
        world.on_event.append(self._on_event)
        for probe in itertools.chain(*self._probes.values()):
            world.scheduler.request(probe)
        with contextlib.suppress(Deadlock):
            while self._wanted and len(self._fillers) <= most_joins:
                self._fill_new_nodes()
                kernel.wait(lambda: not self._wanted or self._new_nodes(), "a node to join")
        world.on_event.remove(self._on_event)
        for demand in self._cluster.explain().pending if self._wanted else ():
            for name, request in self._wanted.items():
                if self._probes[request][0].name in demand.names:
                    self._results[name].why_not = demand.cause.text
        for lease in itertools.chain(*self._probes.values(), self._fillers.values()):
            world.scheduler.release(lease)

    def _whole_node(self, pool: Pool) -> Request:
        spec = self._world.spec
        resources = {
            name: amount
            for name, amount in spec.as_grown(pool).ray_resources.items()
            if name != OBJECT_STORE and not (spec.kuberay and SLICE_HEAD.fullmatch(name))
        }
        # v1 launches without regard to labels, so there they would only multiply the tasks.
        return Request.of(resources, pool.labels if spec.autoscaler == "v2" else None)

    def _new_nodes(self) -> list[Node]:
        return [node for node in self._world.nodes.values() if node not in self._fillers]

    def _fill_new_nodes(self) -> None:
        for node in self._new_nodes():
            # Its own address is among its resources, so this fits no other node.
            free = tuple(item for item in node.capacity.free.items() if item[0] != OBJECT_STORE)
            lease = self._fillers[node] = Lease("filler", Request(free, free), manual=True)
            self._world.scheduler.request(lease)
            if not self._world.scheduler.try_place(lease):  # it is being drained
                self._world.scheduler.release(lease)

    def _on_event(self, event: events.Event) -> None:
        kernel, result = self._world.kernel, self._results.get(event.pool)
        if event.kind != events.NODE_ALIVE:
            return
        kernel.wake(kernel.main)
        alive = Counter(node.pool for node in self._world.nodes.values() if not node.is_head)
        if result and event.pool in self._wanted and alive[event.pool] > result.at_start:
            result.grew = True
            request = self._wanted.pop(event.pool)
            if request not in self._wanted.values():
                for probe in self._probes.pop(request):
                    self._world.scheduler.release(probe)
