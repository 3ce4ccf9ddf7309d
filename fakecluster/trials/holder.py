"""Asks a simulated world for the resources of some work, and holds them."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass, field

from fakecluster.kernel.clock import Timer
from fakecluster.trials.work import Work
from fakecluster.world.groups import CREATED, RESCHEDULING, Group
from fakecluster.world.leases import Cause, Lease, Loss, Request
from fakecluster.world.world import World


@dataclass
class Placement:
    """How far one kind of task, or the group, has come.

    `pools` counts tasks or bundles, and the times count from when the work was given.
    """

    description: str
    wanted: int
    pools: Counter[str] = field(default_factory=Counter)
    first_s: float | None = None
    last_s: float | None = None

    @property
    def is_complete(self) -> bool:
        return self.pools.total() >= self.wanted

    def add(self, pool: str, time_s: float) -> None:
        self.pools[pool] += 1
        self.first_s = time_s if self.first_s is None else self.first_s
        self.last_s = time_s


class Holder:
    """Each task, and the group, is held for `duration_s` once placed, or until `withdraw`.

    Work whose node dies waits again, and then starts over.
    """

    def __init__(self, world: World, work: Work, duration_s: float | None = None) -> None:
        self._world, self._duration_s, self._began_s = world, duration_s, world.now
        self._timers: dict[Lease | Group, Timer | None] = {}  # of all that waits or is held
        self.placements: list[Placement] = []
        self.has_lost_a_node = False
        for resources in work.tasks:
            placement = Placement(work.describe_tasks(resources), work.count)
            self.placements.append(placement)
            request = Request.of(resources, work.labels)
            for _ in range(work.count):
                self._request(request, placement)
        if work.bundles:
            self._create_group(work)

    @property
    def is_over(self) -> bool:
        return not self._timers

    @property
    def _age_s(self) -> float:
        return round(self._world.now - self._began_s, 6)

    def withdraw(self) -> None:
        for held in list(self._timers):
            self._release(held)

    def _request(self, request: Request, placement: Placement) -> None:
        def on_grant(lease: Lease) -> None:
            assert lease.node is not None
            placement.add(lease.node.pool, self._age_s)
            self._hold(lease)

        def on_fail(loss: Loss) -> None:
            self._stop_timer(lease)
            del self._timers[lease]
            if loss.cause is Cause.NODE_DIED:
                self.has_lost_a_node = True
                self._request(request, placement)

        lease = Lease("from --task", request, on_grant, on_fail)
        self._timers[lease] = None
        self._world.scheduler.request(lease)

    def _create_group(self, work: Work) -> None:
        bundles = [bundle for bundle in work.bundles for _ in range(work.count)]
        placement = Placement(work.describe_group(), len(bundles))
        self.placements.append(placement)
        group = self._world.groups.create(bundles, work.strategy, [work.labels] * len(bundles))
        self._timers[group] = None

        def on_change() -> None:
            self._stop_timer(group)
            self.has_lost_a_node |= group.state == RESCHEDULING
            if group.state == CREATED:
                for node in filter(None, (bundle.node for bundle in group.bundles)):
                    placement.add(node.pool, self._age_s)
                self._hold(group)

        group.observers.append(on_change)
        on_change()

    def _hold(self, held: Lease | Group) -> None:
        if self._duration_s is not None:
            release = functools.partial(self._release, held)
            self._timers[held] = self._world.kernel.clock.after(self._duration_s, release)

    def _stop_timer(self, held: Lease | Group) -> None:
        if timer := self._timers.get(held):
            timer.cancel()

    def _release(self, held: Lease | Group) -> None:
        self._stop_timer(held)
        del self._timers[held]
        if isinstance(held, Group):
            self._world.groups.remove(held)
        else:
            self._world.scheduler.release(held)
