"""Lets Serve's controller sleep through the rounds that could change nothing.

It runs ten rounds a second. One matters only if something that the controller waits for has
happened, or if the autoscaling policy is about to decide otherwise. The default policy is a
function of the latest reports and the time, so it can be asked about a later round in advance.
"""

from __future__ import annotations

import asyncio
import bisect
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ray.serve._private import controller as controller_module
from ray.serve._private.common import ReplicaState

from fakecluster.rayside.traffic import load_reports
from fakecluster.rayside.traffic.controller import Controller
from fakecluster.record import events
from fakecluster.sim.kernel.clock import NS_PER_S, Timer, to_ns
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.patching.table import PatchTable
from fakecluster.sim.patching.undo import Patches
from fakecluster.sim.runtime.actors import ALIVE

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session

_PRIVATE = "ray.serve._private"
_PATCHES = PatchTable()
# The longest sleeps. They bound how late a deadline of the controller's own can be.
_AT_REST_NS = 120 * NS_PER_S
_IN_TRANSITION_NS = 5 * NS_PER_S  # as often as it asks a draining proxy
_MIGRATING_NS = NS_PER_S
_A_DAY_S = 86400
_NODE_NEWS = (events.NODE_DRAINING, events.NODE_DEAD, events.FAULT_INJECTED, events.FAULT_HEALED)


class Pacer:
    """Make it before Serve starts. With `skips_rounds` False, it only spares the health checks."""

    def __init__(
        self, session: Session, controller: Controller, patches: Patches, skips_rounds: bool
    ) -> None:
        self._session, self._controller, self._skips_rounds = session, controller, skips_rounds
        self._kernel, self._clock = session.world.kernel, session.world.kernel.clock
        self._draw = stream(session.world.seed, "health checks")
        self._noticed_ns: dict[object, int] = {}  # when a check is to find each dead actor
        self._answers_seen: set[bytes] = set()
        self._is_on = self._has_news = False
        self._sleep: asyncio.Future[None] | None = None
        self._alarm: Timer | None = None
        self._outline: object = None
        self._began_ns = 0  # of the latest round
        self._ended_ns = 0
        self._latest_ns = 0  # for the next one
        self._round_ns = NS_PER_S  # from one to the next, with the time that it takes
        _PATCHES.apply(patches, pacer=self)
        load_reports.PATCHES.apply(
            patches, clock=self._clock, controller=controller, on_report=self._note_report
        )
        session.world.on_event.append(self._note_event)
        session.world.on_lease_release.append(self.wake)

    @contextlib.contextmanager
    def skipping(self) -> Iterator[None]:
        """Meanwhile nobody may ask the controller to deploy or to shut down."""
        polls = self._controller.actor.long_poll_host
        polls._listen_for_change_request_timeout_s = _A_DAY_S, _A_DAY_S
        self._is_on = self._skips_rounds
        try:
            yield
        finally:
            self._is_on = False
            self.wake()

    def wake(self, *_: object) -> None:
        """Have the next round run."""
        self._has_news = True
        if self._sleep is not None:
            self._set_alarm(self._next_round(), self._resume)

    def _note_event(self, event: events.Event) -> None:
        if event.kind in _NODE_NEWS:
            self.wake()

    def _note_report(self) -> None:
        if self._sleep is not None and not self._has_news:
            self._set_alarm(self._next_round(), self._look_ahead)

    def note_poll(self, ref: Any, is_ready: bool) -> None:
        """Have a round see the answer when it comes, and one more see what that has begun."""
        if is_ready and ref.binary() not in self._answers_seen:
            self._answers_seen.add(ref.binary())
            self.wake()
        stored = self._session.find_object(ref)
        if not is_ready and stored is not None and self.wake not in stored.waiters:
            stored.waiters.append(self.wake)

    def would_pass_check(self, handle: Any, period_s: float) -> bool:
        """Whether a health check can be spared. A death shows at the next that was due anyway."""
        if self._is_alive(handle):
            return True
        delay_ns = to_ns(self._draw.uniform(0, period_s))
        due_ns = self._noticed_ns.setdefault(handle._actor_id, self._clock.now_ns + delay_ns)
        return self._clock.now_ns < due_ns

    def _is_alive(self, handle: Any) -> bool:
        actor = self._session.find_actor(handle._actor_id)
        return actor is not None and actor.state == ALIVE

    async def run_rounds(self, step: Any, *args: Any) -> None:
        """Run one round, and then, for as long as rounds are skipped, each that matters."""
        while True:
            self._has_news, self._began_ns = False, self._clock.now_ns
            await step(*args)
            if not self._is_on:
                return
            self._ended_ns = self._clock.now_ns
            interval_ns = to_ns(max(vars(controller_module)["CONTROL_LOOP_INTERVAL_S"], 0.001))
            self._round_ns = min(self._round_ns, self._ended_ns - self._began_ns + interval_ns)
            self._latest_ns = self._began_ns + self._longest_sleep_ns()
            outline, self._outline = self._outline, self._take_outline()
            self._sleep = sleep = asyncio.get_running_loop().create_future()
            # What a round has begun, only the next one looks at.
            self._has_news |= outline != self._outline
            self._set_alarm(1, self._resume if self._has_news else self._look_ahead)
            await sleep
            skipped = round((self._clock.now_ns - self._began_ns) / self._round_ns) - 1
            for autoscaling, _ in self._controller.autoscaling_states():
                autoscaling._policy_state = _counted_on(autoscaling._policy_state, skipped)

    def _next_round(self) -> int:
        """Rounds are numbered from the latest that ran."""
        return (self._clock.now_ns - self._began_ns) // self._round_ns + 1

    def _set_alarm(self, number: int, callback: Any) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        due_ns = self._began_ns + number * self._round_ns
        self._alarm = self._clock.at_ns(due_ns, callback, background=True)

    def _resume(self) -> None:
        sleep, self._sleep = self._sleep, None
        if sleep is not None and not sleep.get_loop().is_closed():
            sleep.get_loop().call_soon_threadsafe(sleep.set_result, None)

    def _look_ahead(self) -> None:
        """Find the first round that matters, up to when the next report is due."""
        states = list(self._controller.autoscaling_states())
        first = self._next_round() - 1
        latest = max(-((self._began_ns - self._latest_ns) // self._round_ns), first)
        intervals_ns = (to_ns(autoscaling._config.metrics_interval_s) for autoscaling, _ in states)
        last = min(latest, first + min(intervals_ns, default=_AT_REST_NS) // self._round_ns + 1)

        def matters(number: int) -> bool:
            return any(self._would_change(*each, number) for each in states)

        # Between two reports the load that the policy sees moves in one direction.
        if matters(first):
            self._resume()
        elif matters(last):
            self._set_alarm(bisect.bisect(range(last), False, first + 1, key=matters), self._resume)
        elif last == latest:
            self._set_alarm(last, self._resume)
        else:
            self._set_alarm(last + 1, self._look_ahead)

    def _would_change(self, autoscaling: Any, deployment: Any, number: int) -> bool:
        """Whether the policy would, in a later round, scale or start or stop one of its delays."""
        state, now_ns = autoscaling._policy_state, self._clock.now_ns
        autoscaling._policy_state = _counted_on(state, number - 1)
        self._clock.now_ns = self._ended_ns + number * self._round_ns
        try:
            decision = autoscaling.get_decision_num_replicas(deployment.target_num_replicas)
            is_same_delay = _direction(autoscaling._policy_state) == _direction(state)
        finally:
            autoscaling._policy_state, self._clock.now_ns = state, now_ns
        return decision != deployment.target_num_replicas or not is_same_delay

    def _take_outline(self) -> object:
        """All that changes when a round gets something done."""
        actor = self._controller.actor
        return (
            [each.status for each in actor.application_state_manager._application_states.values()],
            [(node, proxy.status) for node, proxy in self._proxies().items()],
            [
                (each.target_num_replicas, each.curr_status_info.status, *_counts(each))
                for each in self._controller.states().values()
            ],
        )

    def _proxies(self) -> dict[str, Any]:
        return dict(self._controller.actor.proxy_state_manager._proxy_states)

    def _longest_sleep_ns(self) -> int:
        states = self._controller.states().values()
        replicas = [each for state in states for each in state._replicas.get(_SERVING)]
        if not all(self._is_alive(each.actor_handle) for each in replicas):
            return 0
        if any(state._replicas.get([ReplicaState.PENDING_MIGRATION]) for state in states):
            return _MIGRATING_NS
        proxies = self._proxies().values()
        is_at_rest = all(x.status == "HEALTHY" and self._is_alive(x.actor_handle) for x in proxies)
        for state in states:
            count = state._replicas.count
            is_at_rest &= count() == count(states=_UNHURRIED) == state.target_num_replicas
        return _AT_REST_NS if is_at_rest else _IN_TRANSITION_NS


_SERVING = [ReplicaState.RUNNING, ReplicaState.PENDING_MIGRATION]
_UNHURRIED = [ReplicaState.RUNNING, ReplicaState.STARTING]  # a start ends with an answer


def _counts(deployment: Any) -> list[int]:
    return [deployment._replicas.count(states=[state]) for state in ReplicaState]


def _direction(policy_state: dict[str, Any] | None) -> int:
    """1 while the delay before scaling up runs, -1 for that before scaling down, or else 0."""
    rounds = sum(x for key, x in (policy_state or {}).items() if "decision_counter" in key)
    return int(rounds > 0) - int(rounds < 0)


def _counted_on(policy_state: dict[str, Any] | None, rounds: int) -> dict[str, Any]:
    """The state after more rounds of the same. Before Ray 2.55, their count measured a delay."""
    more = _direction(policy_state) * max(rounds, 0)
    entries = (policy_state or {}).items()
    return {key: x + more if "decision_counter" in key else x for key, x in entries}


_PATCHES.value(
    f"{_PRIVATE}.replica:USER_HEALTH_CHECK_PROBE_INTERVAL_S",
    _A_DAY_S,
    "A replica watches whether its code blocks the event loop, and a stand-in's never does.",
    optional=True,
)


@_PATCHES.function(f"{_PRIVATE}.controller:ServeController.run_control_loop_step")
async def _run_rounds(*args: Any, original: Any, pacer: Pacer) -> None:
    """Skip the rounds that could change nothing."""
    await pacer.run_rounds(original, *args)


@_PATCHES.function(f"{_PRIVATE}.deployment_state:check_obj_ref_ready_nowait")
def _poll_replica(ref: Any, *, original: Any, pacer: Pacer) -> bool:
    """Wake the controller when a replica answers."""
    pacer.note_poll(ref, is_ready := bool(original(ref)))
    return is_ready


@_PATCHES.function(f"{_PRIVATE}.proxy_state:wrap_as_future")
def _ask_proxy(*args: Any, original: Any, pacer: Pacer, **kwargs: Any) -> Any:
    """Wake the controller when a proxy answers."""
    future = original(*args, **kwargs)
    future.add_done_callback(pacer.wake)
    return future


@_PATCHES.function(f"{_PRIVATE}.deployment_state:ActorReplicaWrapper.check_health")
def _check_replica(replica: Any, *, original: Any, pacer: Pacer) -> Any:
    """A stand-in that is alive passes every check."""
    period_s = replica.health_check_period_s
    return pacer.would_pass_check(replica.actor_handle, period_s) or original(replica)


@_PATCHES.function(f"{_PRIVATE}.proxy_state:ActorProxyWrapper.is_healthy")
def _check_proxy(proxy: Any, *args: Any, original: Any, pacer: Pacer, **kwargs: Any) -> Any:
    """So does a proxy, which gets no requests."""
    return pacer.would_pass_check(proxy.actor_handle, 0) or original(proxy, *args, **kwargs)
