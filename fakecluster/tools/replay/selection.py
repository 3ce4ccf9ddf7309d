"""Which of a workload's jobs are replayed on a given cluster, and with which requests."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from fakecluster.errors import InputError, Problem, unknown_name
from fakecluster.formats.values import quoted
from fakecluster.job_order.graph import JobGraph
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.spec.workload import EARLIEST_DATE_S, Job, Workload, unknown_job_remedy


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which jobs of a workload to run. With None, a trace from other machines is made to fit."""

    from_s: float = 0
    until_s: float | None = None
    targets: Sequence[str] = ()
    cpus_per_task: Mapping[str, float] = field(default_factory=dict)
    ignore_memory: bool | None = None
    skip_oversized: bool | None = None

    def applied_to(self, workload: Workload, spec: ClusterSpec) -> Workload:
        workload = self._with_requests(workload)
        if self.from_s or self.until_s is not None:
            workload = self._since(workload.origin_s)._within_window(workload)
        pools = [spec.head, *(pool for pool in spec.pools if pool.max_workers)]
        knows_memory = any("memory" in pool.ray_resources for pool in pools[1:] or pools)
        if _chosen(self.ignore_memory, workload.is_trace and not knows_memory):
            jobs = tuple(map(_without_memory, workload.jobs))
            why = "" if self.ignore_memory else ", since no pool says how much it has"
            workload = _noted(workload, f"Memory is ignored{why}.", jobs=jobs)
        if _chosen(self.skip_oversized, workload.is_trace):
            workload = _without_oversized(workload, spec, pools)
        return workload

    def _since(self, origin_s: float) -> Selection:
        """The window may be given in the file's own epoch times."""
        from_s, until_s = (
            max(0.0, time_s - origin_s) if time_s >= EARLIEST_DATE_S else time_s
            for time_s in (self.from_s, math.inf if self.until_s is None else self.until_s)
        )
        return dataclasses.replace(self, from_s=from_s, until_s=until_s)

    def _with_requests(self, workload: Workload) -> Workload:
        jobs = workload.jobs
        if self.cpus_per_task:
            tasks = {job.task or job.name for job in jobs}
            if strangers := self.cpus_per_task.keys() - tasks:
                raise unknown_name("task", min(strangers), tasks)
            jobs = tuple(
                dataclasses.replace(
                    job, cpus=self.cpus_per_task.get(job.task or job.name, job.cpus)
                )
                for job in jobs
            )
        targets = tuple(name for target in self.targets for name in _meant_by(target, jobs))
        return dataclasses.replace(workload, jobs=jobs, targets=targets or workload.targets)

    def _within_window(self, workload: Workload) -> Workload:
        """Keep the jobs that arrive in the window, and move its start to time 0."""
        outside = {
            job.name
            for job in workload.jobs
            if job.at_s < self.from_s or (self.until_s is not None and job.at_s >= self.until_s)
        }
        # A placement group stays for the work in it, however early it was made.
        outside -= {j.inside.group for j in workload.jobs if j.inside and j.name not in outside}
        if len(outside) == len(workload.jobs):
            times_s = [job.at_s for job in workload.jobs]
            remedy = f"The jobs arrive between {min(times_s):,.0f}s and {max(times_s):,.0f}s."
            raise InputError(Problem("--from, --until", "no job arrives in that time.", remedy))
        jobs = tuple(
            dataclasses.replace(
                job,
                at_s=max(0, job.at_s - self.from_s),
                duration_s=job.duration_s if job.at_s >= self.from_s else 0,
                deadline_s=None if job.deadline_s is None else job.deadline_s - self.from_s,
            )
            for job in workload.jobs
        )
        return _without(
            dataclasses.replace(workload, jobs=jobs), outside, "they arrive at other times"
        )


def _without_memory(job: Job) -> Job:
    bundles = tuple({n: x for n, x in each.items() if n != "memory"} for each in job.bundles)
    return dataclasses.replace(job, memory_bytes=0, bundles=bundles)


def _meant_by(target: str, jobs: tuple[Job, ...]) -> list[str]:
    """The job of that name, or else the copies that a `count` has made of it."""
    names = [job.name for job in jobs]
    if target in names:
        return [target]
    if copies := [name for name in names if re.fullmatch(rf"{re.escape(target)}-\d+", name)]:
        return copies
    cause = f"there is no job {quoted(target)}."
    raise InputError(Problem("--target", cause, unknown_job_remedy(target, names)))


def _chosen(choice: bool | None, default: bool) -> bool:
    return default if choice is None else choice


def _without_oversized(workload: Workload, spec: ClusterSpec, pools: list[Pool]) -> Workload:
    fits = functools.cache(lambda request: spec.could_hold(dict(request), pools))
    graph = JobGraph(workload)
    oversized: set[int] = set()
    for job in reversed(graph.dependents_first()):
        shapes = graph.jobs[job].bundles or [workload.request(graph.jobs[job])]
        is_too_large = not all(fits(tuple(shape.items())) for shape in shapes)
        if is_too_large or oversized.intersection(graph.needs[job]):
            oversized.add(job)
    names = {graph.jobs[job].name for job in oversized}
    names |= {job.name for job in graph.jobs if job.inside and job.inside.group in names}
    if len(names) == len(graph.jobs):
        return workload  # an empty run would hide the mistake; this one explains it
    return _without(workload, names, "no pool is large enough for them")


def _without(workload: Workload, names: Collection[str], reason: str) -> Workload:
    if not names:
        return workload
    jobs = tuple(
        dataclasses.replace(job, needs=tuple(need for need in job.needs if need not in names))
        for job in workload.jobs
        if job.name not in names
    )
    targets = tuple(name for name in workload.targets if name not in names)
    if workload.targets and not targets:
        raise InputError(Problem(workload.name, f"every target is left out, since {reason}."))
    note = f"Left out, since {reason}: {len(names):,} of {len(workload.jobs):,} jobs."
    return _noted(dataclasses.replace(workload, targets=targets), note, jobs=jobs)


def _noted(workload: Workload, note: str, *, jobs: tuple[Job, ...]) -> Workload:
    return dataclasses.replace(workload, jobs=jobs, notes=(*workload.notes, note))
