"""The invariants that the autoscaler asks the cloud for nothing that is of no use."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator

from fakecluster.record import events
from fakecluster.record.violations import RAY
from fakecluster.sim.world import demand
from fakecluster.sim.world.audit import Report
from fakecluster.sim.world.resources import UNIT, Amounts
from fakecluster.sim.world.world import World
from fakecluster.spec import faults
from fakecluster.spec.pools import Pool, is_implicit

# Under these the autoscaler is misled, or somebody else asks for nodes.
_EXCUSES = (faults.StaleReports, faults.StalePodList, faults.ApiTimeout, faults.SetReplicas)
_MOST_MISSES = {events.LAUNCH_FAILED: 10, events.LAUNCH_REQUESTED: 2}  # refusals, and timeouts
_SHORTEST_TIMEOUT_S = 100


def watch_terminations(world: World, report: Report) -> None:
    """Report a machine that is asked to end twice in one round."""
    asked_s: dict[str, float] = {}

    def check(name: str) -> None:
        if asked_s.get(name) == world.now:
            report("ended_once", f"The autoscaler asked twice in one round to end {name}.", RAY)
        asked_s[name] = world.now

    world.cloud.on_terminate.append(check)


def why_none_will_come(world: World, pool: str) -> str:
    """Why it is plain that a launch will give no machine. Empty if one was lost unseen."""
    own = [event for event in world.events if event.pool == pool]
    launched_s = {x.node: x.time_s for x in own if x.kind == events.LAUNCH_REQUESTED}
    lives_s = (x.time_s - launched_s[x.node] for x in own if x.kind == events.NODE_TERMINATED)
    unseen_s = world.spec.update_interval_s
    if any(x.kind == events.LAUNCH_LOST for x in own) or min(lives_s, default=math.inf) <= unseen_s:
        return ""
    if world.operator is None:
        is_refused = any(event.kind == events.LAUNCH_FAILED for event in own)
        return "the cloud has refused it" if is_refused else "the cloud has not been asked"
    group = world.operator.api.groups.get(pool)
    if group is None:
        return ""
    if group["numOfHosts"] > 1:
        return "it is for part of a replica of several hosts"
    if any(write.status != 200 for write in world.operator.api.writes):
        return "Kubernetes has refused it"
    is_full = group["replicas"] >= group["maxReplicas"]
    return "the group is at its maxReplicas" if is_full else "its replicas has not been raised"


class Economy:
    """No pool grows past its minimum and the most nodes that its work could use at any one time.

    A launch may wait in a queue until its work has gone, so the past counts too.
    """

    def __init__(self, world: World, report: Report) -> None:
        self._world, self._report = world, report
        self._most = Counter({pool.name: pool.fixed_workers for pool in world.spec.pools})
        self._launched: dict[str, str] = {}  # since the last check: each pool's latest machine
        self._kept: set[str] = set()  # against the autoscaler's will
        self._is_excused = False
        world.on_event.append(self._on_event)
        world.on_settled.append(self._check)

    def _on_event(self, event: events.Event) -> None:
        if event.kind == events.LAUNCH_REQUESTED:
            self._launched[event.pool] = event.node
        elif event.kind == events.TERMINATION_FAILED:
            self._kept.add(event.node)
        elif event.kind == events.FAULT_INJECTED:
            self._is_excused |= event.detail.startswith(tuple(x.__name__ for x in _EXCUSES))

    def _check(self) -> None:
        world, launched, self._launched = self._world, self._launched, {}
        for pool in world.spec.pools if world.spec.autoscaler and not self._is_excused else ():
            nodes = [
                machine.node
                for machine in world.cloud.machines.values()
                if machine.node.pool == pool.name and not machine.node.is_head
                if (machine.node.schedulable or not machine.joined)
                if machine.name not in self._kept
            ]
            usable = pool.min_workers + sum(node.busy for node in nodes) + sum(self._needs(pool))
            most = self._most[pool.name] = max(self._most[pool.name], usable)
            hosts = world.spec.hosts_per_replica(pool.name)
            if pool.name in launched and len(nodes) > math.ceil(most / hosts) * hosts:
                found = (
                    f'{launched[pool.name]} makes {len(nodes)} workers in pool "{pool.name}", but '
                    f"its minimum and its work could never use more than {most}."
                )
                self._report("launch_is_needed", found, RAY)

    def _needs(self, pool: Pool) -> Iterator[int]:
        """For each kind of demand, the most nodes of the pool that a greedy packing gives it."""
        world = self._world
        has = world.spec.as_grown(pool).ray_resources
        for request, count in (*demand.reported_requests(world), *world.requested):
            if per_node := _how_many_fit(request.need, has, count):
                yield min(count, 2 * math.ceil(count / per_node))  # mixed shapes leave gaps
        for group in world.groups.waiting:
            yield sum(_how_many_fit(bundle.amounts, has, 1) for bundle in group.bundles)


def _how_many_fit(need: Amounts, has: dict[str, float], most: int) -> int:
    shares = (has.get(name, is_implicit(name)) * UNIT // amount for name, amount in need)
    return int(min([most, *shares]))


class Stubbornness:
    """A pool that keeps giving nothing is not asked again while an equal one is left untried."""

    def __init__(self, world: World, report: Report) -> None:
        self._world, self._report = world, report
        self._misses: dict[str, set[float]] = {}  # by pool: when, since any other was tried
        self._booting: dict[str, float] = {}  # since when
        world.on_event.append(self._on_event)

    def _on_event(self, event: events.Event) -> None:
        if event.kind in (events.LAUNCH_REQUESTED, events.LAUNCH_FAILED):
            self._misses = {event.pool: self._misses.get(event.pool, set())}
            if len(self._misses[event.pool]) >= _MOST_MISSES[event.kind]:
                self._check(event.pool, event.kind)
        if event.kind == events.LAUNCH_REQUESTED:
            self._booting[event.node] = event.time_s
        elif event.kind == events.NODE_ALIVE:
            self._booting.pop(event.node, None)
            self._misses.pop(event.pool, None)
        elif event.kind == events.LAUNCH_FAILED or (
            event.kind == events.NODE_TERMINATED
            and event.time_s - self._booting.pop(event.node, math.inf) > _SHORTEST_TIMEOUT_S
        ):
            self._misses.setdefault(event.pool, set()).add(event.time_s)

    def _check(self, name: str, kind: str) -> None:
        spec, counts = self._world.spec, self._world.cloud.workers_by_pool()
        is_refused = kind == events.LAUNCH_FAILED
        # On KubeRay it is the operator that meets refusals, and the autoscaler sees none.
        if name not in spec.pool_names or spec.autoscaler != "v2" or (spec.kuberay and is_refused):
            return
        pool = spec.pool(name)
        for other in spec.pools if not pool.min_workers else ():
            is_equal = dataclasses.replace(other, name=name) == pool and other.name != name
            if is_equal and not counts[other.name] and spec.hosts_per_replica(other.name) == 1:
                how = "refused" if is_refused else "timed out"
                found = f'Pool "{name}" has {how} again and again, and "{other.name}" is untried.'
                self._report("equal_pool_is_tried", found, RAY)
