"""Stands in for Ray's CoreWorker. The ids, refs, handles and errors that it makes are Ray's.

Ray's Python calls these methods; their names and results are fixed by `_raylet.pyx`.
"""

from __future__ import annotations

from typing import Any

import ray
from ray.core.generated import gcs_pb2
from ray.exceptions import PendingCallsLimitExceeded, RaySystemError

from fakecluster.rayside.core import ids, submissions
from fakecluster.rayside.core.codec import ref_to
from fakecluster.rayside.core.gcs import RPC_S
from fakecluster.rayside.core.requesters import maker_of_group
from fakecluster.rayside.core.worker_objects import WorkerObjects
from fakecluster.rayside.stand_ins import refusal
from fakecluster.sim.runtime import tasks
from fakecluster.sim.runtime.actors import Actor
from fakecluster.sim.runtime.object_values import Failure
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.runtime import GroupOwner
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world import groups


class CoreWorker(WorkerObjects):
    """The core worker of one simulated process."""

    # Tasks

    def submit_task(self, *args: Any, **kwargs: Any) -> list[Any]:
        self._enter()
        options = submissions.by_name("submit_task", args, kwargs)
        return self._submit(submissions.function_task(self._session, self._process, options))

    def _submit(self, task: Task) -> list[Any]:
        refs = [ref_to(output) for output in task.outputs]
        _kept = self._put_large_arguments(task) if task.arguments else ()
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

    def get_pending_children_task_ids(self, parent_id: Any) -> list[Any]:
        mine = self._process.owned_tasks
        return [ray.TaskID(t.id) for t in mine if t.parent and t.parent.id == parent_id.binary()]

    def push_error(self, job_id: Any, error_type: str, message: str, timestamp: float) -> None:
        self._runtime.notices.publish(
            error_type, message, None if job_id.is_nil() else job_id.hex()
        )

    # Actors

    def create_actor(self, *args: Any, **kwargs: Any) -> Any:
        self._enter()
        options = submissions.by_name("create_actor", args, kwargs)
        actor = submissions.new_actor(self._session, self._process, options)
        _kept = self._put_large_arguments(actor.creation)
        if (actor.namespace, actor.name) in self._runtime.actors.by_name:
            raise ValueError(f"Actor with name '{actor.name}' already exists.")
        self._runtime.actors.create(actor)
        return ids.ActorID(actor.id, self._session.mark)

    def submit_actor_task(self, *args: Any, **kwargs: Any) -> list[Any]:
        self._enter()
        options = submissions.by_name("submit_actor_task", args, kwargs)
        actor = self._session.find_actor(options["actor_id"])
        if actor is None:
            raise Exception(  # Ray's own type
                f"Failed to submit task to actor {options['actor_id']}. "
                "It might be dead or it's from a different cluster."
            )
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
        self._kernel.round_trip(RPC_S)
        self._runtime.actors.kill(self._session.actor(actor_id), no_restart)
        self._kernel.check_caller()  # an actor may kill itself

    def get_actor_handle(self, actor_id: Any) -> Any:
        return self._handle(self._session.actor(actor_id), weak=True)

    def get_named_actor_handle(self, name: str, namespace: str) -> Any:
        self._enter()
        self._kernel.round_trip(RPC_S)
        actor = self._runtime.actors.by_name.get((namespace or self._job.namespace, name))
        if actor is None:
            raise ValueError(
                f"Failed to look up actor with name '{name}'. This could because 1. You are trying "
                "to look up a named actor you didn't create. 2. The named actor died. 3. You did "
                "not use a namespace matching the namespace of the actor."
            )
        return self._handle(actor, weak=True)

    def list_named_actors(self, all_namespaces: bool) -> list[tuple[str, str]]:
        self._kernel.round_trip(RPC_S)
        names = self._runtime.actors.by_name
        return [key for key in names if all_namespaces or key[0] == self._job.namespace]

    def get_local_actor_state(self, actor_id: Any) -> int:
        self._kernel.poll()
        return int(gcs_pb2.ActorTableData.ActorState.Value(self._session.actor(actor_id).state))

    def serialize_actor_handle(self, actor_id: Any) -> tuple[bytes, Any]:
        actor = self._session.actor(actor_id)
        return actor.id + self._session.mark, ref_to(actor.handle)

    def deserialize_and_register_actor_handle(self, data: bytes, _outer: Any, weak: bool) -> Any:
        size = ray.ActorID.size()
        return self._handle(self._session.actor(ids.ActorID(data[:size], data[size:])), weak)

    def remove_actor_handle_reference(self, actor_id: Any) -> None:
        if (actor := self._session.find_actor(actor_id)) is not None:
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
        self._kernel.round_trip(RPC_S)
        name = options["name"]
        if any("bundle" in bundle for bundle in options["bundles"]):
            raise RaySystemError("The resource name 'bundle' is reserved, and not for a bundle.")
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
        if self._session.libraries_used:
            group.requester, group.purpose = maker_of_group()
        owner = GroupOwner(self._job, self._process, options["is_detached"])
        self._runtime.group_owners[group] = owner
        return ids.PlacementGroupID(bytes.fromhex(group.id), self._session.mark)

    def remove_placement_group(self, group_id: Any) -> None:
        self._enter()
        self._kernel.round_trip(RPC_S)
        if group := self._session.find_group(group_id):
            self._session.world.groups.remove(group)
        self._kernel.check_caller()  # the caller may have been in it

    def async_wait_placement_group_ready(self, group_id: Any, serialized: Any) -> Any:
        self._enter()
        return ref_to(self._when_placed(group_id, self._session.codec.pack(serialized)))

    def wait_placement_group_ready(self, group_id: Any, timeout_s: float) -> bool:
        __tracebackhide__ = True
        self._enter()
        self._kernel.round_trip(RPC_S)
        placed = self._when_placed(group_id, self._session.codec.dump(None))
        ref = ref_to(placed)
        self._store.wait([placed], "a placement group", None if timeout_s < 0 else timeout_s)
        del ref
        if placed.value is not None and placed.value.is_error:
            raise Exception(f"Placement group {group_id} does not exist.")  # Ray's own type
        return placed.value is not None

    def _when_placed(self, group_id: Any, value: Any) -> StoredObject:
        group, placed = self._session.group(group_id), self._new_object()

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
