"""Plays requests as timers that move the counters of Serve's router, in place of sending them."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ray.serve._private import constants

from fakecluster.rayside.traffic.requests import Meter, Request
from fakecluster.rayside.traffic.routing import Router
from fakecluster.rayside.traffic.senders import Sender
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.runtime.actors import ALIVE, Actor
from fakecluster.spec.faults import MemoryPressure, SilentNode
from fakecluster.spec.workload import Workload

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session


@dataclass(eq=False, slots=True)
class _Replica:
    info: Any  # Serve's RunningReplicaInfo
    actor: Actor
    places: int
    free_turns: int  # how many more requests it could work on
    announced_ns: int
    ongoing: int = 0
    calls: dict[_Call, None] = field(default_factory=dict)  # those that are ongoing
    backlog: deque[_Call] = field(default_factory=deque)  # those of them that wait for a turn


@dataclass(eq=False, slots=True)
class _Call:
    request: Request
    sender: CountingSender
    router: Router[_Replica, _Call]
    arrived_s: float
    on_end: Callable[[bool], object]
    deadline: Timer | None = None
    replica: _Replica | None = None
    work: Timer | None = None  # while the replica works on it
    steps_made: int = 0
    children: Sequence[_Call] = ()  # of its latest step
    awaited: int = 0  # of those
    is_over: bool = False


class CountingSender(Sender):
    """`peers` has the sender of each deployment that this one calls."""

    def __init__(
        self,
        handle: Any,
        meter: Meter,
        session: Session,
        concurrency: int | None,
        peers: Mapping[str, CountingSender],
    ) -> None:
        self._session, self._concurrency, self._peers = session, concurrency, peers
        world = session.world
        self._clock = world.kernel.clock
        self._draw = stream(world.seed, f"routing to {handle.deployment_id}").random
        self._serving: list[_Replica] = []
        self._leaving: list[_Replica] = []
        self._routers: dict[_Replica | None, Router[_Replica, _Call]] = {}  # by the caller
        super().__init__(handle, meter)
        world.on_lease_release.append(lambda _: world.kernel.soon(self._fail_the_lost))
        world.on_node_death.append(lambda _: world.kernel.soon(self._fail_the_lost))

    def send(
        self, request: Request, on_end: Callable[[bool], object], caller: _Replica | None = None
    ) -> _Call:
        metrics, router = self._metrics, self._routers.get(caller) or self._add_router(caller)
        call = _Call(request, self, router, self._meter.note_arrival(), on_end)
        if 0 <= metrics._deployment_config.max_queued_requests <= len(router.queue):
            self._report_end(call, False)
            return call
        if request.timeout_s is not None:
            give_up = functools.partial(self.end, call, False)
            call.deadline = self._clock.after(request.timeout_s, give_up)
        metrics.num_queued_requests += 1
        if not self._serving and metrics.should_send_scaled_to_zero_optimized_push(0):
            metrics._add_autoscaling_metrics_point()
            metrics.push_autoscaling_metrics_to_controller()
        router.add(call)
        return call

    def end(self, call: _Call, succeeded: bool) -> None:
        """End a call wherever it is, and with it the calls that it has made."""
        if call.is_over:
            return
        call.is_over = True
        if call.deadline is not None:
            call.deadline.cancel()
        if (replica := call.replica) is None:
            self._metrics.num_queued_requests -= 1
            call.router.withdraw(call)
        else:
            self._leave(call, replica)
        for child in call.children:
            child.sender.end(child, False)
        self._report_end(call, succeeded)

    def _report_end(self, call: _Call, succeeded: bool) -> None:
        call.is_over, call.children = True, ()
        self._meter.note_answer(call.arrived_s, succeeded)
        call.on_end(succeeded)

    def _add_router(self, caller: _Replica | None) -> Router[_Replica, _Call]:
        settings = self._router.request_router
        self._routers[caller] = Router(
            self._clock, self._draw, settings, self._serving, self._admit
        )
        return self._routers[caller]

    def _admit(self, call: _Call, replica: _Replica, delay_s: float) -> None:
        self._metrics.num_queued_requests -= 1
        self._metrics.num_requests_sent_to_replicas[replica.info.replica_id] += 1
        call.replica, replica.calls[call] = replica, None
        replica.ongoing += 1
        if replica.free_turns:
            replica.free_turns -= 1
            self._work_on(call, delay_s)
        else:
            replica.backlog.append(call)

    def _work_on(self, call: _Call, delay_s: float = 0) -> None:
        finish = functools.partial(self._finish_work, call)
        call.work = self._clock.after(delay_s + call.request.latency_s, finish)

    def _finish_work(self, call: _Call) -> None:
        self._pass_turn_on(call)
        self._make_next_step(call)

    def _pass_turn_on(self, call: _Call) -> None:
        assert call.work is not None and call.replica is not None
        call.work.cancel()
        call.work = None
        if call.replica.backlog:
            self._work_on(call.replica.backlog.popleft())
        else:
            call.replica.free_turns += 1

    def _make_next_step(self, call: _Call) -> None:
        if call.steps_made == len(call.request.calls):
            self.end(call, True)
            return
        step, children = call.request.calls[call.steps_made], list[_Call]()
        call.steps_made, call.awaited, call.children = call.steps_made + 1, len(step), children
        on_end = functools.partial(self._note_childs_end, call)
        for request in step:
            if not call.is_over:  # a full queue refuses at once
                children.append(self._peers[request.deployment].send(request, on_end, call.replica))

    def _note_childs_end(self, call: _Call, succeeded: bool) -> None:
        call.awaited -= 1
        if not succeeded:
            self.end(call, False)
        elif not call.awaited:
            self._make_next_step(call)

    def _leave(self, call: _Call, replica: _Replica) -> None:
        self._metrics.num_requests_sent_to_replicas[replica.info.replica_id] -= 1
        del replica.calls[call]
        replica.ongoing -= 1
        call.router.note_answer(replica)
        if call.work is not None:
            self._pass_turn_on(call)
        elif replica.backlog and call in replica.backlog:
            replica.backlog.remove(call)

    def _fail_all(self, replica: _Replica) -> None:
        replica.backlog.clear()
        for call in list(replica.calls):
            self.end(call, False)

    def _on_replicas(self, running: Sequence[Any]) -> None:
        before = {replica.info.replica_id: replica for replica in self._serving}
        found = (before.pop(info.replica_id, None) or self._replica_of(info) for info in running)
        self._serving[:] = filter(None, found)
        self._leaving = [each for each in (*self._leaving, *before.values()) if each.calls]
        for replica in before.values():
            grace_s = self._metrics._deployment_config.graceful_shutdown_timeout_s
            self._clock.after(grace_s, functools.partial(self._fail_all, replica), background=True)
        for router in list(self._routers.values()):
            router.start_searches()

    def _replica_of(self, info: Any) -> _Replica | None:
        """None if it has died, which the controller learns only from its next health check."""
        actor = self._session.runtime.actors.by_name.get(
            (constants.SERVE_NAMESPACE, info.actor_name)
        )
        if actor is None or actor.state != ALIVE:
            return None
        places = info.max_ongoing_requests
        return _Replica(info, actor, places, self._concurrency or places, self._clock.now_ns)

    def _fail_the_lost(self) -> None:
        # One that is leaving has no real request to wait for, so its actor ends early.
        nodes = self._session.world.nodes
        lost = [each for each in self._leaving if each.info.node_id not in nodes]
        lost += (each for each in self._serving if each.actor.state != ALIVE)
        self._serving[:] = [each for each in self._serving if each not in lost]
        for replica in lost:
            self._fail_all(replica)


def why_not_counted(workload: Workload, variables_of_nodes: Set[str]) -> str | None:
    """What would make counted requests fare otherwise than real ones, if anything would."""
    switch = "RAY_SERVE_COLLECT_AUTOSCALING_METRICS_ON_HANDLE"
    if not getattr(constants, switch) or switch in variables_of_nodes:
        return "Replicas report their own load"
    if any(isinstance(each.fault, SilentNode | MemoryPressure) for each in workload.faults):
        return "A fault leaves Serve unsure whether a replica lives"
    return None


def counting_senders(
    handles: Mapping[str, Any],
    meters: Mapping[str, Meter],
    session: Session,
    concurrency: Mapping[str, int | None],
) -> Mapping[str, Sender]:
    senders: dict[str, CountingSender] = {}
    for name, meter in meters.items():
        senders[name] = CountingSender(handles[name], meter, session, concurrency[name], senders)
    return senders
