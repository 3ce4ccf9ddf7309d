"""Worker processes: started for a lease, reused, and killed with all that they own."""

from __future__ import annotations

import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

from fakecluster.sim.apart import environment
from fakecluster.sim.apart.environment import working_folder
from fakecluster.sim.runtime import devices
from fakecluster.sim.runtime.processes import (
    FIRST_WORKER_PID,
    INTENDED_BY_RAY,
    INTENDED_BY_USER,
    Death,
    DriverJob,
    Ended,
    Process,
)
from fakecluster.sim.runtime.tasks import Task
from fakecluster.sim.runtime.values import Failure
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor
    from fakecluster.sim.runtime.runtime import Runtime

_ENDED_KEPT = 10_000  # as many as the state API would list
_Kind = tuple[Node, DriverJob, str, tuple[tuple[str, str], ...], "Actor | None"]


class Workers:
    def __init__(self, runtime: Runtime, node_variables: environment.Variables) -> None:
        self._runtime = runtime
        self._clock = runtime.world.kernel.clock
        self._node_variables = node_variables
        self._node_folder = working_folder()
        self._switches = devices.switches_in(environment.decoded(node_variables))
        self._pids = itertools.count(FIRST_WORKER_PID)
        self._idle: dict[_Kind, list[Process]] = {}
        self._kinds: dict[Process, _Kind] = {}
        self._calls: dict[Process, Counter[bytes]] = {}
        self._by_node: dict[Node | None, dict[Process, None]] = {}
        self.by_pid: dict[int, Process] = {}
        self.ended: deque[Ended] = deque(maxlen=_ENDED_KEPT)
        self.node_env_vars: dict[Node, Mapping[str, str]] = {}  # what a node was started with
        runtime.world.on_node_death.append(self._on_node_death)

    def take(self, task: Task, lease: Lease) -> Process:
        """An idle worker with the right node, job and environment, or else a new one."""
        kind = self._kind_for(task, lease)
        idle = self._idle.get(kind)
        if idle:
            return idle.pop()
        worker = self.start(task, lease)
        self._kinds[worker] = kind
        return worker

    def start(self, task: Task, lease: Lease) -> Process:
        node, job, _, extra, root_actor = self._kind_for(task, lease)
        expanded = {name: self._expand(value) for name, value in extra}
        expanded = {**self.node_env_vars.get(node, {}), **expanded}
        variables = self._node_variables
        worker = Process(
            environment.extended(variables, expanded) if expanded else variables,
            node,
            job,
            is_worker=True,
            pid=next(self._pids),
            runtime_env=task.runtime_env,
            folder=self._node_folder,
            root_actor=root_actor,
            streams=job.driver.streams,
            device_names=devices.names_in(
                {**self.node_env_vars.get(node, {}), **task.runtime_env.env_vars}
            ),
            started_ns=self._clock.now_ns,
        )
        self.by_pid[worker.pid] = worker
        self._by_node.setdefault(node, {})[worker] = None
        self._runtime.notices.count_workers(node, len(self._by_node[node]))
        return worker

    def prepare(self, worker: Process) -> Failure | None:
        """On its first strand: a new worker's runtime_env and start take their time."""
        if worker.is_prepared:
            return None
        worker.is_prepared = True
        if start_s := self._runtime.world.spec.worker_start_s:
            self._runtime.world.kernel.sleep(start_s, "its worker to start")
        problem = self._runtime.codec.prepare(worker)
        return None if problem is None else Failure("RUNTIME_ENV_SETUP_FAILED", problem)

    def put_back(self, worker: Process, task: Task, max_calls: int) -> None:
        if max_calls:
            calls = self._calls.setdefault(worker, Counter())
            calls[task.descriptor.function_id.binary()] += 1
            if calls[task.descriptor.function_id.binary()] >= max_calls:
                worker.when_unburdened = lambda: self._retire_if_unneeded(worker)
                self._retire_if_unneeded(worker)
                return
        self._idle.setdefault(self._kinds[worker], []).append(worker)

    def kill(self, process: Process, death: Death) -> None:
        if not process.alive:
            return
        process.alive = False
        self.by_pid.pop(process.pid, None)
        self.note_end(process, death)
        self._by_node.get(process.node, {}).pop(process, None)
        self._calls.pop(process, None)
        kind = self._kinds.pop(process, None)
        if kind is not None and process in self._idle.get(kind, ()):
            self._idle[kind].remove(process)
            if not self._idle[kind]:
                del self._idle[kind]
        self._runtime.world.kernel.kill_strands(process)
        self._runtime.disown(process)
        while process.children:
            process.children.pop()()
        if process.on_death is not None:
            on_death, process.on_death = process.on_death, None
            on_death(death)

    def note_end(self, process: Process, death: Death) -> None:
        assert process.node is not None
        times = process.started_ns, self._clock.now_ns
        self.ended.append(Ended(process.pid, process.is_worker, process.node, death, *times))

    def retire_idle(self, job: DriverJob) -> None:
        for kind, idle in list(self._idle.items()):
            _, own_job, _, _, root_actor = kind
            if own_job is job and (root_actor is None or root_actor.death is not None):
                for worker in list(idle):
                    self.kill(worker, Death("Its job has ended.", exit_type=INTENDED_BY_RAY))

    def _retire_if_unneeded(self, worker: Process) -> None:
        """Like Ray's, it exits only once that takes nothing with it."""
        if worker.owns_nothing:
            self.kill(worker, Death("It reached max_calls.", exit_type=INTENDED_BY_USER))

    def _on_node_death(self, node: Node) -> None:
        for worker in self._by_node.pop(node, {}):
            self.kill(worker, Death("Its node has died."))

    def _expand(self, value: str) -> str:
        """Ray fills `$NAME` and `${NAME}` from the node, and drops the latter if it is unset."""

        def fill(match: re.Match[str]) -> str:
            found = self._node_variables.get(os.fsencode(match[1] or match[2]))
            return os.fsdecode(found) if found is not None else "" if match[1] else match[0]

        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", fill, value)

    def _kind_for(self, task: Task, lease: Lease) -> _Kind:
        assert lease.node is not None
        extra: Mapping[str, str] = task.runtime_env.env_vars
        if lease.devices or self._switches or devices.ON_ZERO in extra:
            given = {**self._switches, **self.node_env_vars.get(lease.node, {}), **extra}
            extra = {**extra, **devices.variables_for(lease, given)}
        root_actor = task.actor if task.actor and task.actor.detached else task.owner.root_actor
        return lease.node, task.job, task.runtime_env.text, tuple(extra.items()), root_actor
