"""The part of Ray's CoreWorker that says who is asking: behind `ray.get_runtime_context()`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import ray

from fakecluster.rayside.stand_ins import StandIn
from fakecluster.sim.runtime import tasks
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.resources import UNIT

if TYPE_CHECKING:
    from fakecluster.rayside.core.session import Session


def worker_id(pid: int) -> bytes:
    return pid.to_bytes(28, "little")


class Identity(StandIn):
    def __init__(self, session: Session, process: Process) -> None:
        assert process.job is not None and process.node is not None
        self._session = session
        self._process = process
        self._job = process.job
        self._job_id = ray.JobID.from_hex(process.job.id)

    @property
    def _task(self) -> Task | None:
        return tasks.running.get() or self._process.task

    @property
    def _placed(self) -> Task | None:
        """The task whose resources and group this process has."""
        actor = self._process.actor
        return actor.creation if actor else self._process.task

    def get_current_job_id(self) -> Any:
        return self._job_id

    def get_job_config(self) -> Any:
        return self._job.config

    def get_current_node_id(self) -> Any:
        assert self._process.node is not None
        return ray.NodeID.from_hex(self._process.node.id)

    def get_worker_id(self) -> Any:
        return ray.WorkerID(worker_id(self._process.pid))

    def get_current_task_id(self) -> Any:
        task = self._task
        return ray.TaskID(task.id) if task else ray.TaskID.for_driver_task(self._job_id)

    def get_current_task_name(self) -> str:
        return self._task.name if self._task else ""

    def get_current_task_function_name(self) -> str:
        if self._task is None:
            return ""
        descriptor = self._task.descriptor
        name = self._task.function_name
        if self.current_actor_is_asyncio():
            name = f"{descriptor.class_name}.{descriptor.function_name}"
        return f"{descriptor.module_name}.{name}"

    def get_task_depth(self) -> int:
        return self._task.depth if self._task else 0

    def is_canceled(self) -> bool:
        self._session.world.kernel.poll()
        return self._task is not None and self._task.cancelled

    def get_current_runtime_env(self) -> str:
        return self._process.runtime_env.text

    def get_actor_id(self) -> Any:
        actor = self._process.actor
        return ray.ActorID(actor.id) if actor else ray.ActorID.nil()

    def get_actor_name(self) -> bytes:
        return self._process.actor.name.encode() if self._process.actor else b""

    def current_actor_is_asyncio(self) -> bool:
        return self._process.actor is not None and self._process.actor.is_async

    def set_current_actor_should_exit(self) -> None:
        actor, task = self._process.actor, tasks.running.get()
        assert actor is not None
        actor.exit_asked_by = task
        # A thread or a coroutine of the actor's own has no call that would end with it.
        if (task is None or task.done) and actor.incarnation is not None:
            self._session.world.kernel.soon(functools.partial(actor.incarnation.exit, 0))

    def get_placement_group_id(self) -> Any:
        request = self._placed.request if self._placed else None
        if request is None or request.group is None:
            return ray.PlacementGroupID.nil()
        return ray.PlacementGroupID.from_hex(request.group.id)

    def should_capture_child_tasks_in_placement_group(self) -> bool:
        return self._placed is not None and self._placed.captures_children

    def resource_ids(self) -> dict[str, list[tuple[int, float]]]:
        holder = self._process.actor or self._process.task
        lease = holder.lease if holder else None
        if lease is None:
            return {}
        assigned = {}
        for name, amount in lease.request.hold:
            shares = lease.devices.get(name, {0: amount})
            names = [name]
            if lease.request.group is not None:
                names = list(lease.request.group.renamed([(name, 0)], lease.request.bundle_index))
            for each in names:
                assigned[each] = [(index, share / UNIT) for index, share in shares.items()]
        return assigned
