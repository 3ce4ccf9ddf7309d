"""What the GCS publishes on its error channel, which every driver prints.

Each message starts with Ray's words, since tests match on them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from fakecluster.sim.world.nodes import Exit, Node
from fakecluster.sim.world.resources import UNIT
from fakecluster.sim.world.world import World

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor
    from fakecluster.sim.runtime.processes import Death, Process
    from fakecluster.sim.runtime.tasks import Task

_WORKERS_PER_CPU_TO_WARN = 4
_IO_WORKERS_ALLOWED = 8  # twice max_io_workers


class Notice(NamedTuple):
    kind: str
    text: str
    job_id: str | None = None  # None: it is for every job


class Notices:
    def __init__(self, world: World) -> None:
        self._world = world
        self._crowding: dict[Node, int] = {}
        self._queue_limits: dict[Process, int] = {}
        self.listeners: list[Callable[[Notice], object]] = []
        world.on_node_death.append(self._on_node_death)

    def publish(self, kind: str, text: str, job_id: str | None = None) -> None:
        for listener in list(self.listeners):
            listener(Notice(kind, text, job_id))

    def worker_died(self, worker: Process, death: Death) -> None:
        assert worker.node is not None and worker.job is not None
        self.publish(
            "worker_died",
            "A worker died or was killed while executing a task by an unexpected system error. "
            f"Node ID: {worker.node.id} Worker IP address: {worker.node.ip} Worker PID: "
            f"{worker.pid} Worker exit type: {death.exit_type} Worker exit detail: {death.message}",
            worker.job.id,
        )

    def task_retried(self, task: Task, error_type: str, message: str) -> None:
        # Ray counts the retry that it has just spent.
        left = "infinite" if task.max_retries < 0 else task.max_retries - task.retries_used + 1
        failed = f"failed. There are {left} retries"
        if error_type == "OUT_OF_MEMORY":
            budget = self._world.settings.task_oom_retries
            left = "infinite" if budget < 0 else budget - task.oom_retries_used + 1
            failed = f"failed due to oom. There are {left} oom retries"
        self.publish(
            error_type,
            f"Task {task.function_name} {failed} remaining, so the task will be retried. "
            f"Error: {message}",
            task.job.id,
        )

    def anonymous_detached_actor(self, actor: Actor) -> None:
        self.publish(
            "detached_actor_anonymous_namespace",
            "It looks like you're creating a detached actor in an anonymous namespace. To find it "
            f'later, connect with ray.init(namespace="{actor.namespace}", ...)',
            actor.creation.job.id,
        )

    def count_workers(self, node: Node, count: int) -> None:
        """As WorkerPool::WarnAboutSize, which counts each registered worker twice."""
        counted = 2 * count - _IO_WORKERS_ALLOWED
        per_cpu = counted // max(1, node.capacity.total.get("CPU", 0) // UNIT)
        if per_cpu > self._crowding.get(node, _WORKERS_PER_CPU_TO_WARN - 1):
            self._crowding[node] = per_cpu
            self.publish(
                "worker_pool_large",
                f"WARNING: {counted} PYTHON worker processes have been started on node: {node.id} "
                f"with address: {node.ip}. It has many actors, or tasks blocked in ray.get().",
            )

    def count_calls_under_way(self, call: Task, actor: Actor) -> None:
        """A caller warns at the threshold, and at each doubling of it."""
        count = len(actor.in_flight)
        first = self._world.settings.actor_excess_queueing_warn_threshold
        if count >= first and count >= self._queue_limits.get(call.owner, 0):
            self._queue_limits[call.owner] = 2 * count
            self.publish(
                "excess_queueing_warning",
                f"Warning: More than {count} tasks are pending submission to actor "
                f"{actor.class_name} with actor_id {actor.id.hex()}.",
                call.job.id,
            )

    def _on_node_death(self, node: Node) -> None:
        self._crowding.pop(node, None)
        if node.death is not None and node.death.reason is Exit.UNEXPECTED_TERMINATION:
            self.publish(
                "node_removed",
                f"The node with node id: {node.id} and address: {node.ip} and node name: "
                f"{node.ray_name} has been marked dead because the detector has missed too many "
                "heartbeats from it.",
            )
