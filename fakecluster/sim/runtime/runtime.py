"""Jobs, and who owns what: ties the store, the workers, tasks and actors together."""

from __future__ import annotations

import itertools
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from fakecluster.sim.apart import environment
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.runtime.actors import Actors
from fakecluster.sim.runtime.calls import Calls
from fakecluster.sim.runtime.execution import Executor
from fakecluster.sim.runtime.functions import Functions
from fakecluster.sim.runtime.ledger import Ledger
from fakecluster.sim.runtime.notices import Notices
from fakecluster.sim.runtime.object_values import Codec, Failure
from fakecluster.sim.runtime.objects import ObjectStore
from fakecluster.sim.runtime.processes import (
    INTENDED_BY_USER,
    Death,
    DriverJob,
    Process,
    RuntimeEnv,
)
from fakecluster.sim.runtime.tasks import NORMAL_TASK, Task
from fakecluster.sim.runtime.workers import Workers
from fakecluster.sim.world.groups import Group
from fakecluster.sim.world.world import World


@dataclass(frozen=True)
class GroupOwner:
    job: DriverJob
    creator: Process
    detached: bool

    @property
    def outlives_job(self) -> bool:
        return self.detached or (self.creator.actor is not None and self.creator.alive)

    @property
    def has_gone(self) -> bool:
        """Both the job, unless a detached actor made the group, and that life of the actor."""
        if self.outlives_job:
            return False
        actor = self.creator.actor
        return self.job.ended_ns is not None or (actor is not None and actor.detached)


class Runtime:
    def __init__(
        self,
        world: World,
        codec: Codec,
        node_variables: environment.Variables,
        thread_counts: Callable[[], Iterable[str]],
        mark: bytes,
    ) -> None:
        """`thread_counts` names the variables, such as OMP_NUM_THREADS, that tell a task its CPUs.

        `mark` tells this cluster's objects from an earlier one's, whose ids are the same.
        """
        self.world = world
        self.codec = codec
        self.jobs: list[DriverJob] = []
        self.group_owners: dict[Group, GroupOwner] = {}
        self.job_numbers = itertools.count(1)
        self.driver_pids: set[int] = set()  # all that were given out, so that none is given twice
        self._serials = itertools.count(1)
        self._uuids = stream(world.seed, "namespaces")
        self.notices = Notices(world)
        self.store = ObjectStore(world, self._recompute, codec.report_unread, mark)
        self.ledger = Ledger(world, self.store, self.notices)
        self.executor = Executor(world, self.store, codec)
        self.workers = Workers(self, node_variables, thread_counts)
        self.functions = Functions(self)
        self.actors = Actors(self)
        self.calls = Calls(self)
        world.head_loss.on_loss.append(self._disown_drivers_on_head)
        world.head_loss.on_new_cluster.append(self._lose_cluster)
        world.head_loss.on_return.append(self._move_drivers_to_head)

    def new_id(self, size: int, job: DriverJob) -> bytes:
        """Ray's task and actor ids end in the id of their job."""
        return next(self._serials).to_bytes(size - 4, "little") + bytes.fromhex(job.id)

    def new_uuid(self) -> str:
        return str(uuid.UUID(int=self._uuids.getrandbits(128), version=4))

    def start_job(
        self, driver: Process, namespace: str, runtime_env: RuntimeEnv, config: Any
    ) -> DriverJob:
        job_id = next(self.job_numbers).to_bytes(4, "little").hex()
        job = DriverJob(
            job_id, namespace, runtime_env, driver, self.world.kernel.clock.now_ns, config
        )
        self.jobs.append(job)
        self.world.changed()  # KubeRay's autoscaler watches for drivers
        self.driver_pids.add(driver.pid)
        driver.started_ns = job.started_ns
        driver.job, driver.runtime_env = job, runtime_env
        if driver.node is None or self.world.nodes.get(driver.node.id) is not driver.node:
            driver.node = self.world.head  # unless a worker started it, on its own node
        self.workers.on_driver(driver.node)
        return job

    def end_job(self, job: DriverJob) -> None:
        """Only what is detached outlives it."""
        if job.ended_ns is None:
            job.ended_ns = self.world.kernel.clock.now_ns
            left = Death("Shutdown by ray.shutdown().", exit_type=INTENDED_BY_USER)
            self.workers.note_end(job.driver, left)
            self.disown(job.driver)
            self.workers.retire_idle(job)
            self.remove_orphaned_groups()
            self.world.changed()

    def submit(self, task: Task) -> None:
        (self.functions if task.kind == NORMAL_TASK else self.calls).submit(task)

    def cancel(self, task: Task, force: bool, recursive: bool) -> None:
        if task.done:
            return
        for output in task.outputs:
            output.was_read = True  # Ray reports no error of a cancelled task as unhandled
        for child in list(task.children) if recursive else ():
            self.cancel(child, force and child.kind == NORMAL_TASK, recursive)
        if task.kind == NORMAL_TASK:
            self.functions.cancel(task, force)
        else:
            self.calls.cancel(task)

    def disown(self, process: Process) -> None:
        """End all that a process owns, now that it has gone."""
        self.store.orphan(process)
        for task in list(process.owned_tasks):
            if task.done:
                continue
            if task.kind == NORMAL_TASK:
                self.functions.abort(task, Failure("OWNER_DIED"))
            else:
                self.calls.abandon(task)
        for actor in list(process.owned_actors):
            self.actors.kill_orphan(actor)

    def remove_orphaned_groups(self) -> None:
        for group, owner in list(self.group_owners.items()):
            if owner.has_gone:
                self.world.groups.remove(group)

    def stop(self) -> None:
        for job in self.jobs:
            self.end_job(job)
        for actor in list(self.actors.by_id.values()):
            self.actors.kill(actor, no_restart=True)
        self.workers.stop()

    def _drivers_on_head(self) -> list[Process]:
        drivers = (job.driver for job in self.jobs if job.ended_ns is None)
        return [driver for driver in drivers if driver.node and driver.node.is_head]

    def _disown_drivers_on_head(self) -> None:
        """A real driver dies with the head. The test's loses what it owns, and carries on.

        It keeps its calls to detached actors, or its handles of Serve would never be updated again.
        """
        for driver in self._drivers_on_head():
            calls = {t: None for t in driver.owned_tasks if t.actor and t.actor.detached}
            results = {stored: None for stored in driver.owned_objects if stored.task in calls}
            driver.owned_tasks = {t: None for t in driver.owned_tasks if t not in calls}
            driver.owned_objects = {s: None for s in driver.owned_objects if s not in results}
            self.disown(driver)
            driver.owned_tasks |= calls
            driver.owned_objects |= results
            for group, owner in list(self.group_owners.items()):
                if owner.job is driver.job and not owner.outlives_job:
                    self.world.groups.remove(group)

    def _lose_cluster(self) -> None:
        self.actors.lose_all()
        for group in list(self.group_owners):
            self.world.groups.remove(group)

    def _move_drivers_to_head(self) -> None:
        for driver in self._drivers_on_head():
            driver.node = self.world.head

    def _recompute(self, task: Task) -> Failure | None:
        """Run a task again for a lost result, or say why not (lineage reconstruction)."""
        if not self.world.settings.lineage_pinning_enabled:
            return Failure("OBJECT_UNRECONSTRUCTABLE_LINEAGE_DISABLED")
        if task.max_retries == 0:
            return Failure("OBJECT_UNRECONSTRUCTABLE_RETRIES_DISABLED")
        if not task.done:
            task.must_run_again |= task.attempt.state == "RUNNING"  # it may be past that item
            return None
        if task.cancelled:
            return Failure("OBJECT_UNRECONSTRUCTABLE_TASK_CANCELLED")
        if not task.spend_retry():
            return Failure("OBJECT_UNRECONSTRUCTABLE_MAX_ATTEMPTS_EXCEEDED")
        if task.actor is not None:
            self.actors.revive(task.actor)
        task.is_recomputed = True
        self.submit(task)
        return None
