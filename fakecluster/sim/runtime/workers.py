"""Worker processes: started ahead or for a lease, reused, and ended with all that they own."""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from fakecluster.sim.apart import environment
from fakecluster.sim.apart.environment import working_folder
from fakecluster.sim.runtime import devices, exits, task_variables
from fakecluster.sim.runtime.idle_workers import IdleWorkers
from fakecluster.sim.runtime.object_values import Failure
from fakecluster.sim.runtime.processes import (
    FIRST_WORKER_PID,
    INTENDED_BY_RAY,
    INTENDED_BY_USER,
    NO_RUNTIME_ENV,
    OUT_OF_MEMORY,
    Death,
    DriverJob,
    Ended,
    Manner,
    Process,
    RuntimeEnv,
)
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.nodes import Node, Silence
from fakecluster.sim.world.resources import UNIT

if TYPE_CHECKING:
    from fakecluster.sim.runtime.runtime import Runtime

_ENDED_KEPT = 10_000  # as many as the state API would list
_MOST_STARTED_AHEAD = 256  # a raylet starts no more than its machine has cores
_NO_JOB_ID = "ffffffff"
_LONG_IDLE = Death(
    "Worker exited because it was idle for a long time",
    exit_type=INTENDED_BY_RAY,
    manner=Manner.EXITED,
)
_LAST_CALL = Death("It reached max_calls.", exit_type=INTENDED_BY_USER, manner=Manner.EXITED)


class Workers:
    def __init__(
        self,
        runtime: Runtime,
        node_variables: environment.Variables,
        thread_counts: Callable[[], Iterable[str]],
    ) -> None:
        self._runtime = runtime
        self._world = world = runtime.world
        self._clock = world.kernel.clock
        self._node_variables = node_variables
        self._thread_counts = thread_counts
        self._node_folder = working_folder()
        self._pids = itertools.count(FIRST_WORKER_PID)
        self._idle: dict[Node, IdleWorkers] = {}
        self._started_ahead_on: set[Node] = set()
        self._calls: dict[Process, Counter[bytes]] = {}
        self._by_node: dict[Node, dict[Process, None]] = {}  # with those that are exiting
        self.by_pid: dict[int, Process] = {}
        self.ended: deque[Ended] = deque(maxlen=_ENDED_KEPT)
        self.node_env_vars: dict[Node, Mapping[str, str]] = {}  # what a node was started with
        world.on_node_change.append(self._on_node_change)
        world.on_node_death.append(self._on_node_death)
        world.health.on_freeze.append(self._on_freeze)
        world.memory.idle_workers = self._idle_victims

    def on_driver(self, node: Node) -> None:
        """A node's first driver finds a worker ready for each CPU (WorkerPool::RegisterDriver)."""
        settings = self._world.settings
        if settings.prestart_worker_first_driver or settings.enable_worker_prestart:
            self._start_ahead(node)

    def take(self, task: Task, lease: Lease) -> Process:
        """An idle worker that fits, or else a new one. An actor fits none that has run a task."""
        assert lease.node is not None
        idle, worker = self._idle_on(lease.node), None
        root_actor = task.actor if task.actor and task.actor.detached else task.owner.root_actor
        if task.actor is None:
            worker = idle.take(_kind_for(task), root_actor)
        if worker is None and task.runtime_env.text == NO_RUNTIME_ENV.text:
            worker = idle.take_unused()
        if worker is None:
            worker = self._start(lease.node, task.job.id, task.runtime_env)
        if worker.job is None:
            worker.job, worker.streams = task.job, task.job.driver.streams
        worker.root_actor = root_actor
        return worker

    def prepare(self, worker: Process, lease: Lease | None) -> Failure | None:
        """On its strand, before each task. A new worker's runtime_env and start take their time."""
        assert lease is not None
        if not worker.is_prepared:
            worker.is_prepared = True
            if (start_s := self._world.spec.worker_start_s) and not worker.was_started_ahead:
                self._world.kernel.sleep(start_s, "its worker to start")
            if (problem := self._runtime.codec.prepare(worker)) is not None:
                return Failure("RUNTIME_ENV_SETUP_FAILED", problem)
        task_variables.set_for(lease, worker, self._thread_counts)
        return None

    def put_back(self, worker: Process, task: Task, max_calls: int) -> None:
        assert worker.node is not None
        if max_calls:
            calls = self._calls.setdefault(worker, Counter())
            calls[task.descriptor.function_id.binary()] += 1
            if calls[task.descriptor.function_id.binary()] >= max_calls:
                self._retire(worker)
                return
        self._idle_on(worker.node).add(worker, _kind_for(task))

    def kill(self, process: Process, death: Death) -> None:
        """The cluster counts it as dead at once, whatever the manner of its death lets it run."""
        if not process.alive:
            return
        assert process.node is not None
        process.alive = False
        self.by_pid.pop(process.pid, None)
        self.note_end(process, death)
        self._calls.pop(process, None)
        if idle := self._idle.get(process.node):
            idle.remove(process)
        is_suspended = process in self._world.kernel.suspended
        manner = Manner.KILLED if is_suspended else _manner_of(process, death)
        self._world.kernel.resume(process)  # so that its threads unwind
        exits.wind_down(self._world, process, manner, functools.partial(self._remove, process))
        self._runtime.disown(process)
        if process.on_death is not None:
            on_death, process.on_death = process.on_death, None
            on_death(death)

    def note_end(self, process: Process, death: Death) -> None:
        assert process.node is not None
        times = process.started_ns, self._clock.now_ns
        self.ended.append(Ended(process.pid, process.is_worker, process.node, death, *times))

    def retire_idle(self, job: DriverJob) -> None:
        for worker in itertools.chain(*self._idle.values()):
            root_actor = worker.root_actor
            if worker.job is job and (root_actor is None or root_actor.death is not None):
                self.kill(worker, Death("Its job has ended.", exit_type=INTENDED_BY_RAY))

    def stop(self) -> None:
        for node in list(self._by_node):
            self._end_all_on(node, Death("The cluster was stopped."))

    def _start_ahead(self, node: Node) -> None:
        """Such a worker is only a record until its first task: no thread, and no state."""
        if node.alive and not self._world.stopped and node not in self._started_ahead_on:
            self._started_ahead_on.add(node)
            for _ in range(min(node.capacity.total.get("CPU", 0) // UNIT, _MOST_STARTED_AHEAD)):
                worker = self._start(node, _NO_JOB_ID, NO_RUNTIME_ENV)
                worker.was_started_ahead = True
                self._idle_on(node).add_unused(worker)

    def _start(self, node: Node, job_id: str, runtime_env: RuntimeEnv) -> Process:
        of_pool = self._world.spec.variables_on(node.pool, node.is_head)
        of_node = {**of_pool, **self.node_env_vars.get(node, {})}
        added = {
            **of_node,
            "RAY_JOB_ID": job_id,
            "RAY_RAYLET_PID": str(node.raylet_pid),
            **{name: self._expand(value, of_node) for name, value in runtime_env.env_vars.items()},
        }
        worker = Process(
            environment.extended(self._node_variables, added),
            node,
            is_worker=True,
            pid=next(self._pids),
            runtime_env=runtime_env,
            folder=self._node_folder,
            device_names=devices.names_in({**of_node, **runtime_env.env_vars}),
            started_ns=self._clock.now_ns,
        )
        self.by_pid[worker.pid] = worker
        self._by_node.setdefault(node, {})[worker] = None
        self._runtime.notices.count_workers(node, len(self._by_node[node]))
        return worker

    def _idle_on(self, node: Node) -> IdleWorkers:
        if node not in self._idle:
            end = functools.partial(self.kill, death=_LONG_IDLE)
            self._idle[node] = IdleWorkers(self._world, node, end)
        return self._idle[node]

    def _retire(self, worker: Process) -> None:
        """Like Ray's, it exits only once that takes nothing with it."""
        leave = functools.partial(self.kill, worker, _LAST_CALL)
        if worker.owns_nothing:
            leave()
        else:
            worker.when_unburdened = lambda: self._world.kernel.soon(leave)

    def _remove(self, worker: Process) -> None:
        """The end of its threads and children, and of what it submitted while it was exiting."""
        assert worker.node is not None
        self._by_node.get(worker.node, {}).pop(worker, None)
        self._world.kernel.kill_strands(worker)
        self._runtime.disown(worker)
        while worker.children:
            worker.children.pop()()

    def _on_node_change(self, node: Node) -> None:
        if idle := self._idle.get(node):
            idle.watch()
        elif self._world.settings.enable_worker_prestart:  # once the node has its variables
            self._world.kernel.soon(functools.partial(self._start_ahead, node))

    def _on_freeze(self, node: Node, silence: Silence) -> None:
        kernel = self._world.kernel
        for worker in self._by_node.get(node, ()):
            if worker.alive:
                kernel.suspend(worker)
                silence.held_up.append(functools.partial(kernel.resume, worker))

    def _idle_victims(self, node: Node) -> list[Callable[[str], object]]:
        """The memory monitor spares the workers that have never run anything."""

        def kill(worker: Process, message: str) -> None:
            self.kill(worker, Death(message, exit_type=OUT_OF_MEMORY))

        return [functools.partial(kill, each) for each in self._idle.get(node, ()) if each.job]

    def _on_node_death(self, node: Node) -> None:
        self._started_ahead_on.discard(node)
        self._end_all_on(node, Death("Its node has died."))

    def _end_all_on(self, node: Node, death: Death) -> None:
        if idle := self._idle.pop(node, None):
            idle.close()
        for worker in self._by_node.pop(node, {}):
            self.kill(worker, death)
            self._remove(worker)

    def _expand(self, value: str, of_node: Mapping[str, str]) -> str:
        """Ray fills `$NAME` and `${NAME}` from the node, and drops the latter if it is unset."""

        def fill(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            found = of_node.get(name, self._node_variables.get(os.fsencode(name)))
            return os.fsdecode(found) if found is not None else "" if match[1] else match[0]

        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", fill, value)


def _kind_for(task: Task) -> Hashable:
    """Tasks of one kind may share a worker (WorkerPool::WorkerFitForLease)."""
    assert task.request is not None
    return task.job, task.runtime_env.text, "GPU" in dict(task.request.hold)


def _manner_of(worker: Process, death: Death) -> Manner:
    if worker.node is None or not worker.node.alive:
        return Manner.KILLED
    is_job_over = worker.job is not None and worker.job.ended_ns is not None
    if death.manner is Manner.TERMINATED and is_job_over and worker.root_actor is None:
        return Manner.INTERRUPTED  # the raylet also orders it to exit at once (HandleJobFinished)
    return death.manner
