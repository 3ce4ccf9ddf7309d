"""The part of a workload that has to run, with jobs as numbers."""

from __future__ import annotations

from collections import Counter

from fakecluster.errors import InputError, Problem
from fakecluster.spec.workload import (
    Job,
    Workload,
    describe_cycle,
    find_cycle,
    unknown_job_remedy,
)


class JobGraph:
    """The unfinished targets and their unfinished dependencies, numbered in the workload's order.

    A finished job hides everything behind it.
    """

    def __init__(self, workload: Workload) -> None:
        by_name = _checked(workload)
        needed = {need for job in workload.jobs for need in job.needs}
        targets = workload.targets or [name for name in by_name if name not in needed]
        wanted = {name for name in targets if not by_name[name].done}
        unvisited = list(wanted)
        while unvisited:
            for need in by_name[unvisited.pop()].needs:
                if need not in wanted and not by_name[need].done:
                    wanted.add(need)
                    unvisited.append(need)

        self.jobs = [job for job in workload.jobs if job.name in wanted]
        number = {job.name: index for index, job in enumerate(self.jobs)}
        self.targets = {number[name] for name in targets if name in number}
        self.needs = [
            [number[need] for need in dict.fromkeys(job.needs) if need in number]
            for job in self.jobs
        ]
        self.dependents: list[list[int]] = [[] for _ in self.jobs]
        for job, needs in enumerate(self.needs):
            for dependency in needs:
                self.dependents[dependency].append(job)

    def dependents_first(self) -> list[int]:
        """Every job, each after all that need it."""
        left = [len(dependents) for dependents in self.dependents]
        order = [job for job, count in enumerate(left) if not count]
        for job in order:  # grows meanwhile
            for need in self.needs[job]:
                left[need] -= 1
                if not left[need]:
                    order.append(need)
        return order

    def remaining_path_s(self) -> list[float]:
        """For each job, the longest chain of durations from its start to the end of a target."""
        lengths = [0.0] * len(self.jobs)
        for job in self.dependents_first():
            after = max((lengths[dependent] for dependent in self.dependents[job]), default=0)
            lengths[job] = self.jobs[job].duration_s + after
        return lengths


def _checked(workload: Workload) -> dict[str, Job]:
    by_name = {job.name: job for job in workload.jobs}
    counts = Counter(job.name for job in workload.jobs)
    mistakes = [(f'two jobs are named "{n}".', "Rename one.") for n in counts if counts[n] > 1]
    named = [*workload.targets, *(need for job in workload.jobs for need in job.needs)]
    mistakes += [
        (f'there is no job "{name}".', unknown_job_remedy(name, by_name))
        for name in dict.fromkeys(named)
        if name not in by_name
    ]
    if cycle := find_cycle({job.name: job.needs for job in workload.jobs if job.needs}):
        mistakes.append((describe_cycle(cycle), "Remove one of these needs."))
    if mistakes:
        raise InputError(*(Problem(workload.name, *mistake) for mistake in mistakes))
    return by_name
