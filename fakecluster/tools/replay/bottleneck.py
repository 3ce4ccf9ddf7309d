"""Finds what limited a service, by blaming each second that a request waits on one cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from fakecluster.record.run import Limit
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.world.world import World
from fakecluster.tools.replay.request_meter import RequestMeter

if TYPE_CHECKING:
    from fakecluster.rayside.traffic.controller import Scaling

BOOT, PODS, STARTUP = "boot", "pods", "startup"
REPLICAS, AUTOSCALING, MAX_ONGOING = "replicas", "autoscaling", "max_ongoing_requests"
_WHILE_GROWING = (BOOT, PODS, STARTUP)
_TEXTS = {
    BOOT: "replicas of {name} waited for nodes to boot",
    PODS: "no pod or node had room for more replicas of {name}",
    STARTUP: "replicas of {name} were starting",
    REPLICAS: "{name} had all its {most:,}, each with max_ongoing_requests={places:,}",
    AUTOSCALING: "Serve had not yet asked for more replicas of {name}",
    MAX_ONGOING: "a replica of {name} takes {places:,} at a time",
}
_LEAST_SHARE = 0.01  # of all latency: less waiting is no limit


class Bottleneck:
    """Watches one deployment's backlog: the requests beyond what its replicas can work on."""

    def __init__(
        self,
        world: World,
        name: str,
        meter: RequestMeter,
        concurrency: int | None,
        scaling: Callable[[], Scaling],
    ) -> None:
        self._world, self._name, self._meter, self._scaling = world, name, meter, scaling
        self._places = scaling().max_ongoing_requests
        self._concurrency = concurrency or self._places
        self.callees: list[Bottleneck] = []
        self._waited_s: Counter[Limit] = Counter()
        self._growth: Counter[Limit] = Counter()  # the part of it in which this backlog built up
        self._built_up = self._failed = 0
        self._is_watching = self.is_stopped = False
        meter.on_arrival = self._watch

    def limit(self) -> Limit | None:
        """The main cause, here or in a deployment that this one calls."""
        waited_s = sum(
            (each._waited_s for each in dict.fromkeys(self._reached())), Counter[Limit]()
        )
        if self._meter.failed or waited_s.total() > _LEAST_SHARE * self._meter.total_latency_s:
            return max(waited_s, key=waited_s.__getitem__, default=None)
        return None

    def _reached(self) -> Iterator[Bottleneck]:
        yield self
        for callee in self.callees:
            yield from callee._reached()

    def _calling(self) -> int:
        """About how many of its requests wait for an answer from another deployment."""
        return sum(callee._meter.in_flight for callee in self.callees)

    def _backlog(self) -> int:
        meter = self._meter
        working = meter.in_flight - self._calling() if self.callees else meter.in_flight
        beyond_places = meter.in_flight - meter.replicas * self._places
        return max(beyond_places, working - meter.replicas * self._concurrency, 0)

    def _watch(self) -> None:
        if not self._is_watching and self._backlog():
            self._is_watching, self._failed = True, self._meter.failed
            clock = self._world.kernel.clock
            clock.at_ns((clock.now_ns // NS_PER_S + 1) * NS_PER_S, self._look, background=True)

    def _look(self) -> None:
        if self.is_stopped:
            return
        refused, self._failed = self._meter.failed - self._failed, self._meter.failed
        if not (backlog := self._backlog()):
            if refused:  # a queue that takes nothing leaves no backlog to see
                self._waited_s[self._cause()] += refused
            self._is_watching, self._built_up = False, 0
            self._growth.clear()
            return
        limit = self._cause()
        if limit.cause in _WHILE_GROWING:
            self._growth[limit] += backlog
            self._built_up = backlog
        elif backlog < self._built_up:  # the new replicas are working it off
            [(limit, _)] = self._growth.most_common(1)
        self._waited_s[limit] += backlog
        self._world.kernel.clock.after(1, self._look, background=True)

    def _cause(self) -> Limit:
        if full := next((callee for callee in self.callees if callee._backlog()), None):
            return full._cause()
        scaling, replicas = self._scaling(), self._meter.replicas
        is_held_back = replicas * self._places - self._calling() < replicas * self._concurrency
        if scaling.unplaced:
            machines = self._world.cloud.machines.values()
            cause = BOOT if any(each.boot and not each.joined for each in machines) else PODS
        elif scaling.starting:
            cause = STARTUP
        elif replicas and (is_held_back or self._places < scaling.target_ongoing_requests):
            cause = MAX_ONGOING
        else:
            cause = AUTOSCALING if scaling.wanted < scaling.most else REPLICAS
        text = _TEXTS[cause].format(name=self._name, most=scaling.most, places=self._places)
        return Limit(cause, self._name, text)
