"""Calls to actors, as their callers see them: ordering, retries and failure."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from typing import TYPE_CHECKING

from fakecluster.sim.runtime.actors import ALIVE, RESTARTING, Actor
from fakecluster.sim.runtime.execution import Raised
from fakecluster.sim.runtime.object_values import CANCELLED, Failure, Payload, Value
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.tasks import CALL_LATENCY_S, Task

if TYPE_CHECKING:
    from fakecluster.sim.runtime.runtime import Runtime


class Calls:
    def __init__(self, runtime: Runtime) -> None:
        self._clock = runtime.world.kernel.clock
        self._ledger = runtime.ledger
        self._notices = runtime.notices
        settings = runtime.world.settings
        self._retry_delay_s = settings.task_retry_delay_ms / 1000
        # A caller waits this long to hear whether the actor is dead.
        self._death_info_wait_s = settings.timeout_ms_task_wait_for_death_info / 1000
        self.cancels_running = True  # if not, a plain actor's call that has begun keeps its outcome

    def submit(self, task: Task) -> None:
        actor = _actor_of(task)
        task.pins.append(actor.handle)  # an actor outlives its last handle until its calls end
        self._ledger.open(task)
        if actor.death is not None:
            self._ledger.fail(task, actor.death)
            return
        if actor.in_order:
            actor.unsent.setdefault(task.owner, deque()).append(task)
        self._ledger.when_arguments_ready(task, lambda: self._on_ready(actor, task))

    def cancel(self, task: Task) -> None:
        task.cancelled = True
        if task.interrupt is not None:
            task.interrupt()
        else:
            self._fail(task, CANCELLED)
            self._send(_actor_of(task), task.owner)

    def abandon(self, task: Task) -> None:
        """Its caller has died. What the actor already has still runs."""
        if task not in _actor_of(task).in_flight:
            self._ledger.fail(task, Failure("OWNER_DIED"))

    def on_outcome(self, task: Task, outcome: list[Payload] | Raised) -> None:
        actor = _actor_of(task)
        actor.in_flight.pop(task, None)
        keeps_outcome = isinstance(outcome, Raised) if actor.is_async else not self.cancels_running
        if task.cancelled and not keeps_outcome:
            self._ledger.fail(task, CANCELLED)
        elif not isinstance(outcome, Raised):
            self._ledger.succeed(task, outcome)
        elif outcome.retryable and task.spend_retry():
            self._ledger.retry(task, "TASK_EXECUTION_EXCEPTION", outcome.error.message)
            actor.unsent.setdefault(task.owner, deque()).appendleft(task)
            self._send(actor, task.owner)
        else:
            self._ledger.fail(task, outcome.error, outcome.results)

    def on_exit(self, task: Task) -> None:
        """This call has told its actor to exit, which may first have others to finish."""
        task.interrupt = None
        error = _unavailable(_actor_of(task), "exit_actor() is called.")
        self._clock.after(self._death_info_wait_s, functools.partial(self._fail, task, error))

    def on_restart(self, actor: Actor, cause: Failure) -> None:
        interrupted, actor.in_flight = actor.in_flight, {}
        for task in reversed(interrupted):
            # TaskManager::RetryTaskIfPossible spares only NODE_DIED, which a call never gets.
            if task.spend_retry():
                self._ledger.retry(task, "ACTOR_UNAVAILABLE")
                actor.unsent.setdefault(task.owner, deque()).appendleft(task)
            else:
                task.interrupt = None
                error = _unavailable(actor, cause.message)
                if actor.restarts_after_preemption:  # ActorTaskSubmitter::SetPreempted is for good
                    error = dataclasses.replace(cause, preempted=True)
                self._clock.after(
                    self._death_info_wait_s, functools.partial(self._fail, task, error)
                )
        self.send_all(actor)

    def on_death(self, actor: Actor, failure: Failure) -> None:
        doomed = [*actor.in_flight, *(task for queue in actor.unsent.values() for task in queue)]
        actor.unsent.clear()
        for task in doomed:
            self._fail(task, failure)

    def send_all(self, actor: Actor) -> None:
        for caller in list(actor.unsent):
            self._send(actor, caller)

    def _on_ready(self, actor: Actor, task: Task) -> None:
        if actor.death is not None:
            self._fail(task, actor.death)
            return
        if not actor.in_order:
            actor.unsent.setdefault(task.owner, deque()).append(task)
        self._send(actor, task.owner)

    def _send(self, actor: Actor, caller: Process) -> None:
        """Send a caller's calls in order, up to the first that waits for an argument."""
        queue = actor.unsent.get(caller)
        if queue and actor.state == RESTARTING and actor.has_run and not actor.max_task_retries:
            queue = actor.unsent[caller] = self._refuse_impatient(actor, queue)
        while queue and (queue[0].done or not queue[0].missing_arguments):
            task = queue[0]
            if task.done:
                queue.popleft()
            elif actor.state == ALIVE and actor.incarnation is not None:
                self._notices.count_calls_under_way(task, actor)
                actor.in_flight[queue.popleft()] = None
                task.attempt.state = "SUBMITTED_TO_WORKER"
                delay_s = CALL_LATENCY_S + self._retry_delay_s * bool(task.attempt.number)
                self._clock.after(delay_s, functools.partial(actor.incarnation.deliver, task))
            else:
                break
        if not queue:
            actor.unsent.pop(caller, None)

    def _refuse_impatient(self, actor: Actor, queue: deque[Task]) -> deque[Task]:
        """Fail the calls that have no retry with which to wait for a restart. Returns the rest."""
        error = _unavailable(actor, "The actor is restarting.")
        patient: deque[Task] = deque()
        for task in queue:
            if task.max_retries or task.missing_arguments:
                patient.append(task)
            else:
                self._clock.after(CALL_LATENCY_S, functools.partial(self._fail, task, error))
        return patient

    def _fail(self, task: Task, error: Value) -> None:
        actor = _actor_of(task)
        actor.in_flight.pop(task, None)
        self._ledger.fail(task, CANCELLED if task.cancelled else actor.death or error)


def _actor_of(task: Task) -> Actor:
    assert task.actor is not None
    return task.actor


def _unavailable(actor: Actor, why: str) -> Failure:
    return Failure("ACTOR_UNAVAILABLE", f"The actor is temporarily unavailable: {why}", actor)
