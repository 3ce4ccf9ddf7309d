"""The life of actors, as the GCS manages it: creation, restart and death."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fakecluster.sim.runtime.actor_threads import Incarnation
from fakecluster.sim.runtime.object_values import Failure, Payload
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import (
    INTENDED_BY_RAY,
    INTENDED_BY_USER,
    OUT_OF_MEMORY,
    Death,
    Manner,
    Process,
)
from fakecluster.sim.runtime.tasks import CALL_LATENCY_S, Task
from fakecluster.sim.world.leases import Lease, Loss, LossKind
from fakecluster.sim.world.nodes import Exit

if TYPE_CHECKING:
    from fakecluster.sim.runtime.runtime import Runtime

ALIVE, RESTARTING, DEAD = "ALIVE", "RESTARTING", "DEAD"
_ANONYMOUS = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # the namespace is a UUID

# The GCS's words, which tests match on.
_KILLED = "The actor is dead because it was killed by `ray.kill`."
_OUT_OF_SCOPE = "The actor is dead because all references to the actor were removed."
_REF_DELETED = f"{_OUT_OF_SCOPE[:-1]} including lineage ref count."
_OWNER_DIED = "The actor is dead because its owner has died."
_WORKER_DIED = "The actor is dead because its worker process has died."
_NODE_DIED = "The actor died because its node has died."
_CLUSTER_LOST = f"{_NODE_DIED} Its cluster was lost with the head."
_NODE_FATES: dict[Exit | None, str] = {
    Exit.EXPECTED_TERMINATION: "terminated expectedly",
    Exit.UNEXPECTED_TERMINATION: "terminated unexpectedly",
    Exit.AUTOSCALER_DRAIN_PREEMPTED: "preempted",
}


@dataclass(eq=False, kw_only=True)
class Actor:
    id: bytes
    class_name: str
    creation: Task
    name: str
    namespace: str
    detached: bool
    max_restarts: int
    max_task_retries: int
    max_pending_calls: int
    max_concurrency: int
    concurrency_groups: Mapping[str, int]
    group_of_method: Mapping[str, str]
    is_async: bool
    in_order: bool

    handle: StoredObject = field(init=False)  # counts the handles that keep the actor alive
    handle_state: dict[str, Any] | None = None  # what rayside needs to make another handle
    state: str = "DEPENDENCIES_UNREADY"
    has_run: bool = False  # until then, calls wait even through a restart
    repr_name: str = ""  # what its own __repr__ said after the constructor
    started_ns: int | None = None  # when it first became alive
    ended_ns: int | None = None
    restarts: int = 0
    restarts_after_preemption: int = 0
    revivals: int = 0
    is_in_lineage: bool = True
    restart_pins: list[StoredObject] = field(default_factory=list)  # the constructor's arguments
    exit_asked_by: Task | None = None
    lease: Lease | None = None
    process: Process | None = None  # the latest, even if dead
    incarnation: Incarnation | None = None
    death: Failure | None = None
    unsent: dict[Process, deque[Task]] = field(default_factory=dict)  # by caller
    in_flight: dict[Task, None] = field(default_factory=dict)

    @property
    def main_task(self) -> Task:
        """What the main thread runs: a call, if it takes them one at a time, or the constructor."""
        calls = () if self.is_async or self.max_concurrency > 1 else self.in_flight
        return next((task for task in calls if task.attempt.state == "RUNNING"), self.creation)

    @property
    def name_in_logs(self) -> str:
        return self.repr_name or self.class_name.rpartition(".")[2]


class Actors:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._scheduler = runtime.world.scheduler
        self._clock = runtime.world.kernel.clock
        self._dead: deque[bytes] = deque()
        self.by_id: dict[bytes, Actor] = {}
        self.by_name: dict[tuple[str, str], Actor] = {}

    def create(self, actor: Actor) -> None:
        runtime, creation = self._runtime, actor.creation
        self.by_id[actor.id] = creation.actor = actor
        if actor.name:
            self.by_name[actor.namespace, actor.name] = actor
        actor.handle = runtime.store.create(creation.object_key(1), creation.owner)
        runtime.store.resolve(actor.handle, Payload(b"", b""))
        runtime.store.retain([actor.handle])  # for the handle that Ray is about to make
        runtime.ledger.open(creation)
        if not actor.detached:
            self._tie_to_owner(actor)
        elif actor.name and _ANONYMOUS.fullmatch(actor.namespace):
            runtime.notices.anonymous_detached_actor(actor)

        def schedule() -> None:
            actor.state = "PENDING_CREATION"
            self._ask(actor)

        runtime.ledger.when_arguments_ready(creation, schedule)

    def revive(self, actor: Actor) -> None:
        """An actor that went out of scope spends a restart to make a lost result again."""
        if _is_revivable(actor) and actor.id in self.by_id:
            self._dead.remove(actor.id)
            actor.state, actor.death, actor.ended_ns = RESTARTING, None, None
            actor.restarts += 1
            actor.revivals += 1
            self._tie_to_owner(actor)
            self._runtime.ledger.open(actor.creation)
            self._runtime.ledger.when_arguments_ready(actor.creation, lambda: self._ask(actor))

    def _tie_to_owner(self, actor: Actor) -> None:
        actor.creation.owner.owned_actors[actor] = None
        actor.handle.on_free = lambda: self._end_gracefully(actor, _OUT_OF_SCOPE, "OUT_OF_SCOPE")
        actor.handle.on_delete = lambda: self._forget_lineage(actor)

    def _forget_lineage(self, actor: Actor) -> None:
        """No result is left that it could be asked to make again."""
        actor.is_in_lineage = False
        if actor.death is not None and actor.death.reason == "OUT_OF_SCOPE":
            actor.death = Failure("ACTOR_DIED", _REF_DELETED, actor, "REF_DELETED")
            actor.creation.arguments = []

    def kill(self, actor: Actor, no_restart: bool) -> None:
        if no_restart:
            self._die(actor, Failure("ACTOR_DIED", _KILLED, actor, "RAY_KILL"))
        elif actor.lease is not None:
            self._evict(
                actor, f"Worker exits because the actor is killed. {_KILLED}", Manner.KILLED
            )

    def lose_all(self) -> None:
        """Not even a detached actor restarts in another cluster."""
        for actor in list(self.by_id.values()):
            self._die(actor, Failure("ACTOR_DIED", _CLUSTER_LOST, actor, "NODE_DIED"))

    def kill_orphan(self, actor: Actor) -> None:
        self._die(actor, Failure("ACTOR_DIED", _OWNER_DIED, actor, "OWNER_DIED"))

    def on_constructed(self, actor: Actor) -> None:
        creation = actor.creation
        if actor.max_restarts and not actor.restart_pins:
            actor.restart_pins = list(creation.pins)
            self._runtime.store.retain(actor.restart_pins)
        if actor.lease is not None and actor.lease.inputs:
            self._scheduler.inputs.release(actor.lease)
            self._runtime.world.changed()
        self._runtime.ledger.succeed(creation, [])
        actor.state, actor.has_run = ALIVE, True
        actor.started_ns = actor.started_ns or self._clock.now_ns
        self._runtime.calls.send_all(actor)

    def on_constructor_error(self, actor: Actor, error: bytes) -> None:
        message = "The actor died because of an error raised in its creation task."
        self._die(actor, Failure("ACTOR_DIED", message, actor, creation_error=error))

    def on_setup_failure(self, actor: Actor, failure: Failure) -> None:
        self._die(actor, Failure(failure.kind, failure.message, actor))

    def on_exit(self, actor: Actor) -> None:
        """An exit on purpose is never followed by a restart."""
        message = (
            f"{_WORKER_DIED} Worker exit type: {INTENDED_BY_USER} Worker exit detail: Worker exits "
            "with an exit code 0. Worker exits by a user request: exit_actor() is called."
        )
        self._end_gracefully(actor, message, "WORKER_DIED")

    def _end_gracefully(self, actor: Actor, message: str, reason: str) -> None:
        failure = Failure("ACTOR_DIED", message, actor, reason)
        has_begun = actor.state == ALIVE or actor.exit_asked_by is actor.creation
        if has_begun and actor.incarnation is not None:
            actor.incarnation.shut_down(lambda: self._die(actor, failure))
        else:
            self._die(actor, failure)

    def _ask(self, actor: Actor) -> None:
        creation = actor.creation
        assert creation.request is not None
        actor.lease = Lease(
            actor.class_name,
            creation.request,
            lambda lease: self._on_grant(actor, lease),
            lambda loss: self._on_loss(actor, loss),
            near=creation.owner.node,
            inputs=creation.stored_arguments(),
            requester=creation.requester,
            function=creation.scheduling_class,
            is_retriable=actor.max_restarts != 0,
            parent=creation.parent_id or creation.job,
        )
        self._scheduler.request(actor.lease)

    def _on_grant(self, actor: Actor, lease: Lease) -> None:
        if actor.creation.has_lost_argument():  # what remakes it may need these very resources
            self._release(actor)
            self._runtime.ledger.when_arguments_ready(actor.creation, lambda: self._ask(actor))
            return
        process = actor.process = self._runtime.workers.take(actor.creation, lease)
        process.actor = actor
        process.on_death = lambda death: self._on_process_death(actor, death)
        actor.incarnation = Incarnation(self._runtime, actor, process)
        self._clock.after(CALL_LATENCY_S, actor.incarnation.start)

    def _on_loss(self, actor: Actor, loss: Loss) -> None:
        if death := Death.for_memory(loss):
            self._end_life(actor, death)
        elif loss.cause is LossKind.NODE_DIED:
            self._end_life(actor, Death(loss.message, loss))
        elif loss.cause is LossKind.UNSCHEDULABLE:
            self._die(actor, Failure("ACTOR_UNSCHEDULABLE_ERROR", loss.message, actor))
        elif loss.node is None:
            message = f"Required placement group for this actor is removed. {loss.message}"
            self._die(actor, Failure("ACTOR_UNSCHEDULABLE_ERROR", message, actor))
        else:
            why = f"Destroying worker since its placement group was removed. {loss.message}"
            self._evict(actor, why, Manner.TERMINATED)

    def _evict(self, actor: Actor, why: str, manner: Manner) -> None:
        self._end_life(actor, Death(why, exit_type=INTENDED_BY_RAY, manner=manner))

    def _end_life(self, actor: Actor, death: Death) -> None:
        """Even one that has not begun. A restart may follow."""
        if actor.process is not None and actor.process.alive:
            self._runtime.workers.kill(actor.process, death)
        else:
            self._on_process_death(actor, death)

    def _on_process_death(self, actor: Actor, death: Death) -> None:
        loss = death.loss
        preempted = loss is not None and loss.preempted
        if death.exit_type == OUT_OF_MEMORY:
            failure = Failure("OUT_OF_MEMORY", death.message, actor, "OUT_OF_MEMORY")
        elif loss is not None and loss.node is not None:
            how = _NODE_FATES.get(loss.node.death.reason if loss.node.death else None, "terminated")
            why = f"the actor's node was {how}: {loss.message}"
            message = f"{_NODE_DIED} Node Id: {loss.node.id}\n\t{why}"
            failure = Failure("ACTOR_DIED", message, actor, "NODE_DIED", preempted)
        else:
            detail = f"Worker exit type: {death.exit_type} Worker exit detail: {death.message}"
            message = f"{_WORKER_DIED} {detail}"
            failure = Failure("ACTOR_DIED", message, actor, "WORKER_DIED")
            if death.exit_type == "SYSTEM_ERROR" and actor.process is not None:
                self._runtime.notices.worker_died(actor.process, death)
        if not (_has_restart(actor) or (preempted and actor.max_restarts)):
            self._die(actor, failure)
            return
        self._release(actor)
        creation, ledger = actor.creation, self._runtime.ledger
        if creation.done:
            ledger.open(creation)
        else:
            ledger.retry(creation, failure.reason)
        actor.restarts += 1
        actor.restarts_after_preemption += preempted
        actor.state, actor.exit_asked_by = RESTARTING, None
        self._runtime.calls.on_restart(actor, failure)
        self._ask(actor)
        self._runtime.remove_orphaned_groups()

    def _die(self, actor: Actor, failure: Failure) -> None:
        if actor.state == DEAD:
            return
        runtime, creation = self._runtime, actor.creation
        actor.state, actor.death, actor.ended_ns = DEAD, failure, self._clock.now_ns
        if self.by_name.get((actor.namespace, actor.name)) is actor:
            del self.by_name[actor.namespace, actor.name]
        creation.owner.owned_actors.pop(actor, None)
        creation.owner.note_release()
        self._release(actor)
        if actor.process is not None:
            actor.process.on_death = None
            runtime.workers.kill(actor.process, _death_of_process(failure))
        runtime.ledger.fail(creation, failure)
        runtime.store.release(actor.restart_pins)
        actor.restart_pins = []
        if not actor.is_in_lineage:
            self._forget_lineage(actor)
        if not _is_revivable(actor):
            creation.arguments = []
        runtime.calls.on_death(actor, failure)
        runtime.remove_orphaned_groups()
        self._dead.append(actor.id)
        if len(self._dead) > runtime.world.settings.maximum_gcs_destroyed_actor_cached_count:
            del self.by_id[self._dead.popleft()]

    def _release(self, actor: Actor) -> None:
        if actor.lease is not None:
            self._scheduler.release(actor.lease)
        actor.lease = actor.incarnation = None


def _death_of_process(failure: Failure) -> Death:
    """After a graceful end the exit hooks have run, or have run out of time."""
    if failure.creation_error is not None:
        return Death(failure.message, exit_type="USER_ERROR", manner=Manner.EXITED)
    exit_type = INTENDED_BY_USER if failure.reason == "WORKER_DIED" else INTENDED_BY_RAY
    manner = Manner.INTERRUPTED if failure.reason == "OWNER_DIED" else Manner.KILLED
    return Death(failure.message, exit_type=exit_type, manner=manner)


def _has_restart(actor: Actor) -> bool:
    return not 0 <= actor.max_restarts <= actor.restarts - actor.restarts_after_preemption


def _is_revivable(actor: Actor) -> bool:
    return actor.death is not None and actor.death.reason == "OUT_OF_SCOPE" and _has_restart(actor)
