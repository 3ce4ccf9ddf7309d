"""Plays declared jobs on a simulated world, with timers and no threads."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable

from fakecluster.job_order.graph import JobGraph
from fakecluster.job_order.queue import JobQueue
from fakecluster.record.run import JobRecord
from fakecluster.sim.kernel.clock import NS_PER_S, Timer, to_ns
from fakecluster.sim.world.groups import CREATED, RESCHEDULING, Group
from fakecluster.sim.world.leases import MEMORY_KILLS, Lease, Loss, LossKind, Request
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import to_amounts
from fakecluster.sim.world.world import World
from fakecluster.spec.labels import parse_selector
from fakecluster.spec.workload import Workload
from fakecluster.tools.replay.gang import Gang

MAX_ATTEMPTS = 100
_EVERY_ATTEMPT_LOST = f"Each of {MAX_ATTEMPTS} attempts lost its node."


@dataclasses.dataclass(slots=True)
class _Progress:
    """One job's times and attempts so far, on the kernel's clock."""

    ready_ns: int
    queued_ns: int | None = None  # while it waits
    waited_ns: int = 0
    start_ns: int | None = None
    finish_ns: int | None = None
    attempts: int = 0
    memory_kills: int = 0
    pool: str | None = None
    node: str | None = None


class Player:
    """Plays a workload. A ready job waits as a lease, and so is the autoscaler's demand.

    A job whose node dies starts again from the beginning. A placement group in which other jobs
    run is held for its duration, and then until the last of those has ended.
    """

    def __init__(
        self, world: World, workload: Workload, order: str = "fifo", strict: bool = False
    ) -> None:
        self._world, self._clock = world, world.kernel.clock
        self._began_ns = self._clock.now_ns
        self.graph = JobGraph(workload)
        self.requests = _requests(workload, self.graph)
        self.finished_count = 0
        self.failures: dict[int, str] = {}  # why, by job
        self.on_idle: Callable[[], object] = lambda: None  # nothing is left to do
        self.on_start: Callable[[int, list[Node]], object] = lambda job, nodes: None
        self.has_lost_a_node = False
        self._holder_of = _holders(self.graph)
        self._members_left = Counter(self._holder_of.values())  # by the job that holds their group
        self._overdue_groups: set[int] = set()  # held only for their members' sake
        shapes = [(x, job.inside) for x, job in zip(self.requests, self.graph.jobs, strict=True)]
        self._queue = JobQueue(self.graph, shapes, order, strict)
        self._progress: dict[int, _Progress] = {}
        self._leases: dict[int, Lease] = {}  # of the jobs that wait or run
        self._groups: dict[int, Group] = {}
        self._timers: dict[int, Timer] = {}  # of the jobs that run or have yet to arrive
        self._unheard: dict[int, None] = {}  # the jobs that have ended on a node that is silent
        self._dispatch: Timer | None = None
        self._workload = workload
        self._idle_workers: Counter[str | None] = Counter()  # by node, left by finished tasks
        self.gangs: dict[int, Gang] = {}  # of the training jobs that have arrived
        self._open_gangs: dict[int, Gang] = {}  # those that wait or run

    def start(self) -> None:
        self._world.on_room.append(self._dispatch_soon)
        for job in self._queue.without_needs():
            self._await_arrival(job)

    def stop(self) -> None:
        """Withdraw whatever waits, runs or is still to come."""
        self._world.on_room.remove(self._dispatch_soon)
        for timer in filter(None, (*self._timers.values(), self._dispatch)):
            timer.cancel()
        for job in (*self._leases, *self._groups):
            self._end_wait(job)
            self._release(job)
        for gang in self._open_gangs.values():
            gang.stop()
        self._timers, self._open_gangs, self._unheard = {}, {}, {}

    @property
    def is_idle(self) -> bool:
        return not (self._leases or self._groups or self._timers or self._open_gangs)

    def waiting_jobs(self) -> list[int]:
        gangs = {job for job, gang in self._open_gangs.items() if gang.is_waiting}
        groups = {job for job in self._groups if self._progress[job].queued_ns is not None}
        return sorted(job for jobs in (*self._queue.waiting(), gangs, groups) for job in jobs)

    def job_records(self) -> tuple[JobRecord, ...]:
        """Every job that had to run, in the workload's order."""
        return tuple(map(self._record_of, range(len(self.graph.jobs))))

    def _record_of(self, job: int) -> JobRecord:
        if job in self.gangs:
            return self.gangs[job].record()
        declared, progress = self.graph.jobs[job], self._progress.get(job)
        if progress is None:
            return JobRecord(declared.name, deadline_s=declared.deadline_s)
        ready_s, start_s, finish_s = (
            None if time_ns is None else self._world.seconds_at(time_ns)
            for time_ns in (progress.ready_ns, progress.start_ns, progress.finish_ns)
        )
        return JobRecord(
            declared.name,
            ready_s,
            start_s,
            finish_s,
            wait_s=progress.waited_ns / NS_PER_S,
            pool=progress.pool,
            node=progress.node,
            attempts=progress.attempts,
            deadline_s=declared.deadline_s,
        )

    def _await_arrival(self, job: int) -> None:
        due_ns = self._began_ns + to_ns(self.graph.jobs[job].at_s)
        if due_ns > self._clock.now_ns:
            self._timers[job] = self._clock.at_ns(due_ns, functools.partial(self._arrive, job))
        else:
            self._arrive(job)

    def _arrive(self, job: int) -> None:
        self._timers.pop(job, None)
        declared = self.graph.jobs[job]
        if declared.training:
            self._submit_gang(job)
        else:
            self._progress[job] = _Progress(self._clock.now_ns)
            (self._reserve if declared.bundles or declared.nodes > 1 else self._enqueue)(job)

    def _reserve(self, job: int) -> None:
        declared = self.graph.jobs[job]
        bundles = declared.bundles or [self._workload.request(declared)] * declared.nodes
        strategy = declared.strategy if declared.bundles else "STRICT_SPREAD"
        selectors = declared.bundle_selectors or [declared.label_selector] * len(bundles)
        self._progress[job].queued_ns = self._clock.now_ns
        group = self._groups[job] = self._world.groups.create(bundles, strategy, selectors)
        group.observers.append(functools.partial(self._follow_group, job, group))
        self._follow_group(job, group)

    def _follow_group(self, job: int, group: Group) -> None:
        progress, has_members = self._progress[job], job in self._members_left
        self.has_lost_a_node |= group.state == RESCHEDULING
        if group.state == CREATED:
            if progress.queued_ns is not None:
                if self.graph.jobs[job].nodes > 1:
                    group.tenant = self._lease_of(job, self.requests[job])
                self._run(job, self._nodes_of(job))
            if has_members:
                self._dispatch_soon()
        # Members start again by themselves, and their group's time goes on.
        elif group.state == RESCHEDULING and not has_members and progress.queued_ns is None:
            self._stop_timer(job)
            if progress.attempts < MAX_ATTEMPTS:
                progress.queued_ns = self._clock.now_ns
            else:
                self._release(job)
                self._fail(job, _EVERY_ATTEMPT_LOST)

    def _submit_gang(self, job: int) -> None:
        declared, on_end = self.graph.jobs[job], functools.partial(self._end_gang, job)
        gang = Gang(self._world, declared, self._workload.request(declared), on_end)
        self.gangs[job] = self._open_gangs[job] = gang
        gang.submit()

    def _end_gang(self, job: int, failure: str | None) -> None:
        del self._open_gangs[job]
        if failure is None:
            self._count_as_finished(job)
        else:
            self._fail(job, failure)

    def _enqueue(self, job: int) -> None:
        self._progress[job].queued_ns = self._clock.now_ns
        declared, request = self.graph.jobs[job], self.requests[job]
        if declared.inside and job in self._holder_of:
            group = self._groups[self._holder_of[job]]
            request = request._replace(group=group, bundle_index=declared.inside.bundle_index)
        lease = self._leases[job] = self._lease_of(job, request)
        self._world.scheduler.request(lease)
        if lease.manual:
            self._queue.add(job)
            self._dispatch_soon()

    def _lease_of(self, job: int, request: Request) -> Lease:
        declared, as_task = self.graph.jobs[job], self._workload.as_tasks
        return Lease(
            (as_task and declared.task) or declared.name,
            request,
            lambda lease: self._run(job, [lease.node] if lease.node else []),
            functools.partial(self._lose, job),
            manual=not as_task,
            uses_bytes=declared.uses_bytes,
        )

    def _nodes_of(self, job: int) -> list[Node]:
        holders = self._groups[job].bundles if job in self._groups else [self._leases[job]]
        return [holder.node for holder in holders if holder.node]

    def _dispatch_soon(self) -> None:
        # A new timer fires last in its instant, so all completions count before any start.
        if self._dispatch is None:
            self._dispatch = self._clock.after(0, self._start_ready)

    def _start_ready(self) -> None:
        self._dispatch = None
        for job in list(self._unheard):
            self._finish(job)
        if not self._world.head_loss.is_down:
            self._queue.start_ready(lambda job: self._world.scheduler.try_place(self._leases[job]))

    def _run(self, job: int, nodes: list[Node]) -> None:
        self._end_wait(job)
        progress = self._progress[job]
        progress.start_ns, progress.attempts = self._clock.now_ns, progress.attempts + 1
        progress.pool, progress.node = nodes[0].pool, nodes[0].name
        start_s = 0 if self.graph.jobs[job].bundles else self._take_worker_s(job)
        if (duration_s := start_s + self.graph.jobs[job].duration_s) < math.inf:
            self._timers[job] = self._clock.after(duration_s, functools.partial(self._finish, job))
        if (history := self.graph.jobs[job].history) and history.blocked_s:
            self._lend_cpu(self._leases[job], *(start_s + at_s for at_s in history.blocked_s))
        for node in nodes:
            self._world.memory.note_start(node, self.graph.jobs[job].uses_bytes)
        self.on_start(job, nodes)

    def _take_worker_s(self, job: int) -> float:
        """How long a job waits for its worker. Only one of Ray's tasks can reuse an idle one."""
        if self._idle_workers[node := self._progress[job].node]:
            self._idle_workers[node] -= 1
            return 0
        return self._world.spec.worker_start_s or 0

    def _lend_cpu(self, lease: Lease, from_s: float, until_s: float) -> None:
        """Lend a lease's CPU between two times, as in ray.get, unless it has ended by then."""
        scheduler = self._world.scheduler
        self._clock.after(from_s, lambda: scheduler.lend_cpu(lease), background=True)
        self._clock.after(until_s, lambda: scheduler.reclaim_cpu(lease), background=True)

    def _stop_timer(self, job: int) -> None:
        self._unheard.pop(job, None)
        if job in self._groups:
            self._groups[job].tenant = None
        if timer := self._timers.pop(job, None):
            timer.cancel()

    def _release(self, job: int) -> None:
        if job in self._groups:
            self._world.groups.remove(self._groups.pop(job))
        else:
            self._world.scheduler.release(self._leases.pop(job))

    def _end_wait(self, job: int) -> None:
        progress = self._progress[job]
        if progress.queued_ns is not None:
            progress.waited_ns += self._clock.now_ns - progress.queued_ns
            progress.queued_ns = None

    def _finish(self, job: int) -> None:
        self._timers.pop(job, None)
        if self._members_left[job]:
            self._overdue_groups.add(job)
            return
        if not all(map(self._world.is_heard, self._nodes_of(job))):
            self._unheard[job] = None
            return
        self._unheard.pop(job, None)
        has_worker = job in self._leases
        self._release(job)
        self._progress[job].finish_ns = self._clock.now_ns
        if has_worker and (self._workload.as_tasks or self.graph.jobs[job].history):
            self._idle_workers[self._progress[job].node] += 1
        self._count_as_finished(job)

    def _count_as_finished(self, job: int) -> None:
        self.finished_count += 1
        for freed in self._queue.finish(job):
            self._await_arrival(freed)
        self._note_ending(job)

    def _fail(self, job: int, why: str) -> None:
        self.failures[job] = why
        self._note_ending(job)

    def _lose(self, job: int, loss: Loss) -> None:
        self._leases.pop(job, None)
        if loss.cause in MEMORY_KILLS:
            self._retry_after_kill(job, loss)
        elif loss.cause is not LossKind.NODE_DIED:
            self._end_wait(job)
            if not self._workload.as_tasks:
                self._queue.remove(job)
                self._dispatch_soon()  # in strict mode, others stood behind it
            self._fail(job, f"Ray cancelled the request: {loss.message}")
        else:
            self._stop_timer(job)
            self._end_wait(job)  # it may have been sent to a silent node, and never have begun
            self.has_lost_a_node = True
            if self._progress[job].attempts < MAX_ATTEMPTS:
                self._enqueue(job)
            else:
                self._fail(job, _EVERY_ATTEMPT_LOST)

    def _retry_after_kill(self, job: int, loss: Loss) -> None:
        """As Ray does with a task that has retries."""
        self._stop_timer(job)
        progress, settings = self._progress[job], self._world.settings
        has_retry = settings.has_oom_retry(progress.memory_kills) and not loss.is_final
        progress.memory_kills += 1
        if has_retry and progress.attempts < MAX_ATTEMPTS:
            delay_s = settings.oom_retry_delay_s(progress.attempts - 1)
            self._timers[job] = self._clock.after(delay_s, functools.partial(self._retry, job))
            return
        if job in self._groups:
            self._release(job)
        times = "once" if progress.memory_kills == 1 else f"{progress.memory_kills} times"
        self._fail(job, f"It was killed {times}, because its node was short of memory.")

    def _retry(self, job: int) -> None:
        del self._timers[job]
        if job in self._groups:
            self._progress[job].queued_ns = self._clock.now_ns
            self._follow_group(job, self._groups[job])
        else:
            self._enqueue(job)

    def _note_ending(self, job: int) -> None:
        if (holder := self._holder_of.get(job)) is not None:
            self._members_left[holder] -= 1
            if holder in self._overdue_groups:
                self._finish(holder)
        if self.is_idle:
            self.on_idle()


def _holders(graph: JobGraph) -> dict[int, int]:
    """For each job inside a placement group, the job that holds that group, if it is to run."""
    groups = {job.name: number for number, job in enumerate(graph.jobs) if job.bundles}
    return {
        number: groups[job.inside.group]
        for number, job in enumerate(graph.jobs)
        if job.inside and job.inside.group in groups
    }


def _requests(workload: Workload, graph: JobGraph) -> list[Request]:
    """Each job's request. Equal ones are one object, which saves memory and comparisons."""
    distinct: dict[object, Request] = {}
    requests = []
    for job in graph.jobs:
        resources = workload.request(job)
        needs_a_cpu = bool(job.history and job.history.needs_a_cpu)
        selectors = (job.label_selector, *job.fallback_selectors)
        key = (*resources.items(), needs_a_cpu, *(tuple(each.items()) for each in selectors))
        if key not in distinct:
            need = to_amounts({"CPU": 1, **resources} if needs_a_cpu else resources)
            distinct[key] = Request(need, to_amounts(resources), (*map(parse_selector, selectors),))
        requests.append(distinct[key])
    return requests
