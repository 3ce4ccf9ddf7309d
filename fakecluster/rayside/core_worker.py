"""Stands in for Ray's CoreWorker. The ids, refs, handles and errors that it makes are Ray's.

Ray's Python calls these methods; their names and results are fixed by `_raylet.pyx`.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import ray
from ray.core.generated import gcs_pb2
from ray.exceptions import (
    GetTimeoutError,
    ObjectRefStreamEndOfStreamError,
    PendingCallsLimitExceeded,
    RaySystemError,
)

from fakecluster.rayside import submissions
from fakecluster.rayside.codec import NO_OWNER, ref_to
from fakecluster.rayside.ducks import refusal
from fakecluster.rayside.identity import Identity
from fakecluster.runtime import tasks
from fakecluster.runtime.actors import Actor
from fakecluster.runtime.objects import StoredObject
from fakecluster.runtime.processes import Process
from fakecluster.runtime.runtime import GroupOwner
from fakecluster.runtime.streams import Stream
from fakecluster.runtime.tasks import Task
from fakecluster.runtime.values import Failure, Payload
from fakecluster.world import groups

if TYPE_CHECKING:
    from fakecluster.rayside.session import Session

_FOREVER_MS = 10**9  # how ray.wait spells timeout=None
_RPC_S = 0.001
# A large put takes time, or a loop of them would copy terabytes for each virtual second.
_TIMED_PUT_BYTES, _PUT_BYTES_PER_S = 2**20, 2**28


class CoreWorker(Identity):
    """One for each simulated process."""

    def __init__(self, session: Session, process: Process) -> None:
        super().__init__(session, process)
        self._kernel = session.world.kernel
        self._runtime = session.runtime
        self._store = session.runtime.store
        self._streams: dict[bytes, Stream] = {}

    def _enter(self) -> None:
        __tracebackhide__ = True
        self._kernel.check_caller()
        self._session.check_running()

    # Objects. The first two run in ObjectRef's constructor and destructor, in any thread.

    def add_object_ref_reference(self, ref: Any) -> None:
        if (stored := self._store.by_key.get(ref.binary())) is not None:
            stored.references += 1

    def remove_object_ref_reference(self, ref: Any) -> None:
        if (stored := self._store.by_key.get(ref.binary())) is not None:
            self._store.release((stored,))

    def serialize_object_ref(self, ref: Any) -> tuple[Any, bytes, bytes]:
        return ref, NO_OWNER, b""

    def has_consume_once_objects(self) -> bool:
        return False

    def log_plasma_usage(self) -> None:
        """There is no log file to write it to."""

    def global_gc(self) -> None:
        gc.collect()

    def put_object(self, serialized: Any, **options: Any) -> Any:
        self._enter()
        if options.get("_is_experimental_channel"):
            raise refusal("A compiled graph")
        if options.get("owner_address") or options.get("tensor_transport"):
            raise refusal("ray.put with _owner or _tensor_transport")
        self._store.sweep()  # a loop of puts never waits, and would keep them all
        stored = self._new_object()
        payload, ref = self._session.codec.pack(serialized), ref_to(stored)
        self._store.resolve(stored, payload, self._process.node, True)
        if len(payload.data) >= _TIMED_PUT_BYTES:
            self._kernel.round_trip(len(payload.data) / _PUT_BYTES_PER_S)
        return ref

    def get_objects(self, refs: Sequence[Any], timeout_ms: int = -1) -> list[Any]:
        __tracebackhide__ = True
        self._enter()
        objects = [self._session.stored(ref) for ref in refs]
        timeout_s = None if timeout_ms < 0 else timeout_ms / 1000
        while pending := [stored for stored in objects if stored.value is None]:
            error = next((o.value for o in objects if o.value and o.value.is_error), None)
            if error is not None:  # ray.get raises the first error without waiting for the rest
                return [self._session.codec.row(stored.value or error) for stored in objects]
            if not self._block(pending, len(pending), "ray.get", timeout_s, stop_on_error=True):
                raise GetTimeoutError("Get timed out: some object(s) not ready.")
        for stored in objects:
            self._store.fetch(stored, self._process.node)
        return [self._session.codec.row(o.value) for o in objects if o.value is not None]

    def wait(
        self, waitables: Sequence[Any], num_returns: int, timeout_ms: int, fetch_local: bool
    ) -> tuple[list[Any], list[Any]]:
        __tracebackhide__ = True
        self._enter()
        objects = [
            self._session.stored(waitable)
            if isinstance(waitable, ray.ObjectRef)
            else self._stream(waitable._generator_ref).peek()
            for waitable in waitables
        ]
        if sum(stored.value is not None for stored in objects) < num_returns:
            timeout_s = None if timeout_ms == _FOREVER_MS else timeout_ms / 1000
            self._block(objects, num_returns, "ray.wait", timeout_s)
        ready: list[Any] = []
        rest: list[Any] = []
        for waitable, stored in zip(waitables, objects, strict=True):
            if stored.value is not None and len(ready) < num_returns:
                ready.append(waitable)
                self._store.fetch(stored, self._process.node if fetch_local else None)
            else:
                rest.append(waitable)
        return ready, rest

    def _block(
        self,
        objects: Sequence[StoredObject],
        needed: int,
        call: str,
        timeout_s: float | None,
        stop_on_error: bool = False,
    ) -> bool:
        __tracebackhide__ = True
        first = next((o.task for o in objects if o.value is None and o.task), None)
        why = f"{call} of {first.name}" if first else call
        if timeout_s == 0:  # it does not block, but a loop around it must let time pass
            return self._store.wait(objects, needed, why, _RPC_S / 10, stop_on_error)
        with self._cpu_lent():
            return self._store.wait(objects, needed, why, timeout_s, stop_on_error)

    @contextlib.contextmanager
    def _cpu_lent(self) -> Iterator[None]:
        """Only a task's main thread lends its CPU; actors never do."""
        __tracebackhide__ = True
        task, scheduler = self._process.task, self._session.world.scheduler
        lease = task.lease if task is not None and task is tasks.running.get() else None
        if lease is not None:
            scheduler.lend_cpu(lease)
        try:
            yield
        finally:
            if lease is not None:
                scheduler.reclaim_cpu(lease)

    def set_get_async_callback(self, ref: Any, callback: Callable[[Any], object]) -> None:
        self._enter()
        stored, process = self._session.stored(ref), self._process

        def deliver() -> None:
            [row] = self.get_objects([ref])
            worker = ray._private.worker.global_worker
            with contextlib.suppress(Exception):  # Ray only logs a failed callback
                callback(worker.deserialize_objects([row], [ref])[0])

        def arrived(_: StoredObject) -> None:
            if process.alive and (process.is_worker or self._job.ended_ns is None):
                self._kernel.spawn(deliver, "a callback of an ObjectRef", process)

        if stored.value is None:
            stored.waiters.append(arrived)
        else:
            arrived(stored)

    def get_local_object_locations(self, refs: Sequence[Any]) -> dict[Any, dict[str, Any]]:
        self._enter()
        self._kernel.poll()
        return {ref: _location(self._session.stored(ref)) for ref in refs}

    def get_object_locations(self, refs: Sequence[Any], timeout_ms: int) -> dict[Any, Any]:
        return self.get_local_object_locations(refs)

    def _new_object(self) -> StoredObject:
        key = self._runtime.new_id(24, self._job) + (1).to_bytes(4, "little")
        return self._store.create(key, self._process)

    # Tasks

    def submit_task(self, *args: Any, **kwargs: Any) -> list[Any]:
        self._enter()
        options = submissions.by_name("submit_task", args, kwargs)
        return self._submit(submissions.function_task(self._session, self._process, options))

    def _submit(self, task: Task) -> list[Any]:
        refs = [ref_to(output) for output in task.outputs]
        if task.stream is not None:
            self._streams[task.outputs[0].key] = task.stream
        self._runtime.submit(task)
        return refs

    def cancel_task(self, ref: Any, force: bool, recursive: bool) -> None:
        self._enter()
        task = self._session.stored(ref).task
        if task is not None:
            if force and task.kind == tasks.ACTOR_TASK:
                raise ValueError("force=True is not supported for actor tasks.")
            self._runtime.cancel(task, force, recursive)

    # Generators

    def _stream(self, generator_ref: Any) -> Stream:
        return self._streams[generator_ref.binary()]

    def peek_object_ref_stream(self, generator_ref: Any) -> tuple[Any, bool]:
        self._enter()
        item = self._stream(generator_ref).peek()
        return ref_to(item), item.value is not None

    def peek_next_object_id_binary(self, generator_ref: Any) -> bytes:
        return self._stream(generator_ref).peek().key

    def is_object_ref_stream_finished(self, generator_ref: Any) -> bool:
        self._kernel.poll()
        return self._stream(generator_ref).exhausted

    def try_read_next_object_ref_stream(self, generator_ref: Any) -> Any:
        stream = self._stream(generator_ref)
        if stream.exhausted:
            raise ObjectRefStreamEndOfStreamError
        item = stream.read()
        return ray.ObjectRef.nil() if item is None else ref_to(item)

    def async_delete_object_ref_stream(self, generator_ref: Any) -> None:
        if stream := self._streams.pop(generator_ref.binary(), None):
            self._kernel.soon(stream.delete)

    # Actors

    def create_actor(self, *args: Any, **kwargs: Any) -> Any:
        self._enter()
        options = submissions.by_name("create_actor", args, kwargs)
        actor = submissions.new_actor(self._session, self._process, options)
        if (actor.namespace, actor.name) in self._runtime.actors.by_name:
            raise ValueError(f"Actor with name '{actor.name}' already exists.")
        self._runtime.actors.create(actor)
        return ray.ActorID(actor.id)

    def submit_actor_task(self, *args: Any, **kwargs: Any) -> list[Any]:
        self._enter()
        options = submissions.by_name("submit_actor_task", args, kwargs)
        actor = self._session.actor(options["actor_id"])
        if actor.max_pending_calls > 0:
            pending = sum(task.actor is actor for task in self._process.owned_tasks)
            if pending >= actor.max_pending_calls:
                raise PendingCallsLimitExceeded(
                    f"The task could not be submitted because more than {actor.max_pending_calls} "
                    "tasks are queued on the actor. This limit can be adjusted with the "
                    "`max_pending_calls` actor option."
                )
        return self._submit(submissions.method_task(self._session, self._process, options, actor))

    def kill_actor(self, actor_id: Any, no_restart: bool) -> None:
        self._enter()
        self._kernel.round_trip(_RPC_S)
        self._runtime.actors.kill(self._session.actor(actor_id), no_restart)
        self._kernel.check_caller()  # an actor may kill itself

    def get_actor_handle(self, actor_id: Any) -> Any:
        return self._handle(self._session.actor(actor_id), weak=True)

    def get_named_actor_handle(self, name: str, namespace: str) -> Any:
        self._enter()
        self._kernel.round_trip(_RPC_S)
        actor = self._runtime.actors.by_name.get((namespace or self._job.namespace, name))
        if actor is None:
            raise ValueError(
                f"Failed to look up actor with name '{name}'. This could because 1. You are trying "
                "to look up a named actor you didn't create. 2. The named actor died. 3. You did "
                "not use a namespace matching the namespace of the actor."
            )
        return self._handle(actor, weak=True)

    def list_named_actors(self, all_namespaces: bool) -> list[tuple[str, str]]:
        self._kernel.round_trip(_RPC_S)
        names = self._runtime.actors.by_name
        return [key for key in names if all_namespaces or key[0] == self._job.namespace]

    def get_local_actor_state(self, actor_id: Any) -> int:
        self._kernel.poll()
        return int(gcs_pb2.ActorTableData.ActorState.Value(self._session.actor(actor_id).state))

    def serialize_actor_handle(self, actor_id: Any) -> tuple[bytes, Any]:
        actor = self._session.actor(actor_id)
        return actor.id, ref_to(actor.handle)

    def deserialize_and_register_actor_handle(self, data: bytes, _outer: Any, weak: bool) -> Any:
        return self._handle(self._session.actor(ray.ActorID(data)), weak)

    def remove_actor_handle_reference(self, actor_id: Any) -> None:
        if (actor := self._runtime.actors.by_id.get(actor_id.binary())) is not None:
            self._store.release((actor.handle,))

    def _handle(self, actor: Actor, weak: bool) -> Any:
        handle = object.__new__(ray.actor.ActorHandle)
        vars(handle).update(
            actor.handle_state or {}, _ray_original_handle=False, _ray_weak_ref=weak
        )
        if not weak:
            self._store.retain((actor.handle,))
        return handle

    # Placement groups

    def create_placement_group(self, *args: Any, **kwargs: Any) -> Any:
        self._enter()
        options = submissions.by_name("create_placement_group", args, kwargs)
        if options.get("topology_strategy"):
            raise refusal("A placement group's topology_strategy")
        self._kernel.round_trip(_RPC_S)
        name = options["name"]
        if name and self._session.named_group(name, self._job.namespace):
            raise RaySystemError(
                f"Failed to create placement group because name '{name}' already exists."
            )
        group = self._session.world.groups.create(
            options["bundles"],
            options["strategy"],
            options["bundle_label_selector"],
            name=name,
            job_id=self._job.id,
            soft_target_node_id=options["soft_target_node_id"],
        )
        owner = GroupOwner(self._job, self._process.actor, options["is_detached"])
        self._runtime.group_owners[group] = owner
        return ray.PlacementGroupID.from_hex(group.id)

    def remove_placement_group(self, group_id: Any) -> None:
        self._enter()
        self._kernel.round_trip(_RPC_S)
        if group := self._session.world.groups.all.get(group_id.hex()):
            self._session.world.groups.remove(group)
        self._kernel.check_caller()  # the caller may have been in it

    def async_wait_placement_group_ready(self, group_id: Any, serialized: Any) -> Any:
        self._enter()
        return ref_to(self._when_placed(group_id, self._session.codec.pack(serialized)))

    def wait_placement_group_ready(self, group_id: Any, timeout_s: float) -> bool:
        __tracebackhide__ = True
        self._enter()
        self._kernel.round_trip(_RPC_S)
        placed = self._when_placed(group_id, self._session.codec.dump(None))
        ref = ref_to(placed)
        self._store.wait([placed], 1, "a placement group", None if timeout_s < 0 else timeout_s)
        del ref
        return placed.value is not None and not placed.value.is_error

    def _when_placed(self, group_id: Any, value: Any) -> StoredObject:
        group, placed = self._session.world.groups.all[group_id.hex()], self._new_object()

        def look() -> None:
            if group.state in (groups.CREATED, groups.REMOVED):
                removed = Failure("TASK_PLACEMENT_GROUP_REMOVED")
                self._store.resolve(placed, value if group.state == groups.CREATED else removed)
                group.observers.remove(look)

        group.observers.append(look)
        look()
        return placed

    def shutdown_driver(self) -> None:
        self._runtime.end_job(self._job)


def _location(stored: StoredObject) -> dict[str, Any]:
    holders = [node for node in (stored.node, *stored.copies) if node is not None and node.alive]
    return {
        "node_ids": [node.id for node in dict.fromkeys(holders)],
        "object_size": len(stored.value.data) if isinstance(stored.value, Payload) else None,
        "did_spill": False,
    }
