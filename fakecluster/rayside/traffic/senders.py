"""Two ways to send requests to a deployment. In both, Serve's own router reports the load."""

from __future__ import annotations

import abc
import asyncio
import collections
import contextvars
import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from fakecluster.sim.kernel import frames
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.world import World

Done = Callable[[float, bool], object]  # given when the request arrived, and whether it succeeded
frames.take_after_caller(__name__)


class Sender(abc.ABC):
    """Sends requests to one deployment. `replicas` notes each change in how many take them."""

    def __init__(self, world: World, handle: Any, latency_s: float, done: Done) -> None:
        self._world, self._handle, self._latency_s, self._done = world, handle, latency_s, done
        self.replicas: list[tuple[float, int]] = [(0.0, 0)]
        handle._init()
        self._router = handle._router._asyncio_router
        self._metrics = self._router._metrics_manager
        update = self._metrics._update_running_replicas

        def update_and_note(running: Sequence[Any]) -> None:
            update(running)
            if len(running) != self.replicas[-1][1]:
                self.replicas.append((world.now, len(running)))
            self._on_replicas(running)

        self._metrics._update_running_replicas = update_and_note

    @abc.abstractmethod
    def send(self) -> None:
        """Send one request now. It is called from a timer of the kernel, so it must not wait."""

    def _on_replicas(self, running: Sequence[Any]) -> None:  # noqa: B027
        """Note a change of the running replicas. Only a sender that routes by itself needs to."""

    def _on_routers_loop(self, function: Callable[[], object]) -> None:
        self._router._event_loop.call_soon_threadsafe(function, context=contextvars.Context())


class RealSender(Sender):
    """Sends each request through the handle to a replica. That costs 4 ms of CPU or more."""

    def __init__(self, world: World, handle: Any, latency_s: float, done: Done) -> None:
        super().__init__(world, handle, latency_s, done)
        self._calls: set[asyncio.Future[None]] = set()  # asyncio keeps only weak references

    def send(self) -> None:
        self._on_routers_loop(functools.partial(self._start, self._world.now))

    def _start(self, arrived_s: float) -> None:
        call = asyncio.ensure_future(self._call(arrived_s))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def _call(self, arrived_s: float) -> None:
        try:
            await self._handle.remote(self._latency_s)
        except (RayError, RayServeException):
            self._done(arrived_s, False)
        else:
            self._done(arrived_s, True)


@dataclass(eq=False)
class _Replica:
    info: Any  # Serve's RunningReplicaInfo
    requests: dict[Timer, float] = field(default_factory=dict)  # and when each arrived


class CountingSender(Sender):
    """Plays a request as a timer that moves the router's counters: quick, and approximate."""

    def __init__(self, world: World, handle: Any, latency_s: float, done: Done) -> None:
        self._queue: collections.deque[float] = collections.deque()
        self._serving: dict[Any, _Replica] = {}
        self._leaving: list[_Replica] = []
        self._draw = random.Random(world.seed)
        super().__init__(world, handle, latency_s, done)
        world.on_node_death.append(self._on_node_death)

    def send(self) -> None:
        metrics, now_s = self._metrics, self._world.now
        config = metrics._deployment_config
        if config is not None and 0 <= config.max_queued_requests <= len(self._queue):
            self._done(now_s, False)
            return
        self._queue.append(now_s)
        metrics.num_queued_requests += 1
        if metrics.should_send_scaled_to_zero_optimized_push(len(self._serving)):
            self._on_routers_loop(self._report_at_once)
        self._place()

    def _report_at_once(self) -> None:
        self._metrics._add_autoscaling_metrics_point()
        self._metrics.push_autoscaling_metrics_to_controller()

    def _place(self) -> None:
        """Start queued requests, each on the less busy of two replicas, as Serve's router does."""
        while self._queue:
            replicas = self._serving.values()
            roomy = [r for r in replicas if len(r.requests) < r.info.max_ongoing_requests]
            if not roomy:
                return
            pair = roomy if len(roomy) < 3 else self._draw.sample(roomy, 2)
            self._start(min(pair, key=lambda replica: len(replica.requests)))

    def _start(self, replica: _Replica) -> None:
        self._metrics.num_queued_requests -= 1
        self._metrics.num_requests_sent_to_replicas[replica.info.replica_id] += 1
        timer: Timer = self._world.kernel.clock.after(
            self._latency_s, lambda: self._end(replica, timer, True)
        )
        replica.requests[timer] = self._queue.popleft()

    def _end(self, replica: _Replica, timer: Timer, succeeded: bool) -> None:
        self._metrics.num_requests_sent_to_replicas[replica.info.replica_id] -= 1
        self._done(replica.requests.pop(timer), succeeded)
        self._place()

    def _fail_all(self, replica: _Replica) -> None:
        for timer in list(replica.requests):
            timer.cancel()
            self._end(replica, timer, False)

    def _on_replicas(self, running: Sequence[Any]) -> None:
        before, alive = self._serving, (i for i in running if i.node_id in self._world.nodes)
        self._serving = {i.replica_id: before.pop(i.replica_id, _Replica(i)) for i in alive}
        self._leaving = [each for each in (*self._leaving, *before.values()) if each.requests]
        for replica in before.values():
            grace_s = self._metrics._deployment_config.graceful_shutdown_timeout_s
            self._world.kernel.clock.after(grace_s, functools.partial(self._fail_all, replica))
        self._place()

    def _on_node_death(self, node: Node) -> None:
        lost = [r for r in (*self._serving.values(), *self._leaving) if r.info.node_id == node.id]
        self._serving = {key: each for key, each in self._serving.items() if each not in lost}
        for replica in lost:
            self._fail_all(replica)
