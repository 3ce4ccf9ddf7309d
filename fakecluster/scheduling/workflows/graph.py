"""A workflow as lists by task number, and the two passes that estimate its times."""

from __future__ import annotations

import dataclasses
import heapq
from collections.abc import Sequence

from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import quoted
from fakecluster.job_order.graph import JobGraph
from fakecluster.spec.units import is_amount
from fakecluster.spec.workload import MAX_TIME_S, Job, Workload

Edge = tuple[int, int]  # the task at the other end, and the bytes sent


class Graph:
    """Tasks are numbered in the order of their names, so the lower number wins a tie."""

    def __init__(self, workload: Workload) -> None:
        by_name = tuple(sorted(workload.jobs, key=lambda job: job.name))
        graph = JobGraph(dataclasses.replace(workload, jobs=by_name))
        _check_amounts(workload.name, graph.jobs)
        self.name = workload.name
        self.names = [job.name for job in graph.jobs]
        self.work_s = [job.duration_s for job in graph.jobs]
        self.parents: list[list[Edge]] = [
            [(need, job.input_bytes.get(self.names[need], 0)) for need in needs]
            for job, needs in zip(graph.jobs, graph.needs, strict=True)
        ]
        self.children: list[list[Edge]] = [[] for _ in graph.jobs]
        for child, edges in enumerate(self.parents):
            for parent, size in edges:
                self.children[parent].append((child, size))
        self._children_first = graph.dependents_first()

    def order(self, keys: Sequence[float]) -> list[int]:
        """Again and again, the task with the lowest key among those whose parents have gone."""
        waiting = [len(edges) for edges in self.parents]
        ready = sorted((keys[task], task) for task, count in enumerate(waiting) if not count)
        order = []
        while ready:
            _, task = heapq.heappop(ready)
            order.append(task)
            for child, _ in self.children[task]:
                waiting[child] -= 1
                if not waiting[child]:
                    heapq.heappush(ready, (keys[child], child))
        return order

    def earliest_starts_s(self, durations_s: Sequence[float], bytes_per_s: float) -> list[float]:
        """When each task could start, with a VM for every task."""
        starts = [0.0] * len(self.names)
        for task in reversed(self._children_first):
            finish = starts[task] + durations_s[task]
            for child, size in self.children[task]:
                starts[child] = max(starts[child], finish + size / bytes_per_s)
        return starts

    def upward_ranks_s(self, durations_s: Sequence[float], bytes_per_s: float) -> list[float]:
        """The longest way from each task's start to the workflow's end."""
        ranks = list(durations_s)
        for task in self._children_first:
            if edges := self.children[task]:
                ranks[task] += max([size / bytes_per_s + ranks[child] for child, size in edges])
        return ranks

    def layers(self) -> list[int]:
        """1 for an exit task, and otherwise one more than its highest child."""
        return list(map(round, self.upward_ranks_s([1] * len(self.names), float("inf"))))


def _check_amounts(source: str, jobs: Sequence[Job]) -> None:
    """Files are checked by their readers; this is for workloads that were built in Python."""
    faults = [] if jobs else [("it has no jobs to run.", "Give it at least one.")]
    for job in jobs:
        if not (is_amount(job.duration_s) and job.duration_s <= MAX_TIME_S):
            cause = f"{quoted(job.name)} lasts {job.duration_s!r}."
            faults.append((cause, f"Give 0 to {MAX_TIME_S:,} seconds."))
        if not all(map(is_amount, job.input_bytes.values())):
            faults.append((f"{quoted(job.name)} has bad input_bytes.", "Give sizes of 0 or more."))
    if faults:
        raise InputError(*(Problem(source, cause, remedy) for cause, remedy in faults))
