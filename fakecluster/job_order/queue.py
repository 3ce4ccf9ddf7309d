"""Which ready job starts next. It knows nothing of clocks or nodes, so every driver shares it."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence

from fakecluster.errors import unknown_name
from fakecluster.job_order.graph import JobGraph
from fakecluster.job_order.levels import ROOT, Levels
from fakecluster.spec.settings import ORDERS

_Head = tuple[float, int, int, int]  # distance, tie-break, job, anchor


class JobQueue:
    """The jobs that are ready and have not started.

    At each instant a driver reports what has finished, adds what has become ready, and then calls
    `start_ready`. Jobs with equal `shapes` ask for the same resources, so when one does not fit,
    the rest are not tried. With `strict`, nothing overtakes a job that does not fit.
    """

    def __init__(
        self, graph: JobGraph, shapes: Sequence[Hashable], order: str, strict: bool = False
    ) -> None:
        if order not in ORDERS:
            raise unknown_name("order", order, ORDERS)
        self._graph, self._shapes, self._strict = graph, shapes, strict
        self._unfinished = [len(needs) for needs in graph.needs]
        self._levels = Levels(graph) if order == "priority" else None
        self._offsets = self._levels.offsets if self._levels else {ROOT: 0}
        self._paths_s = graph.remaining_path_s() if order == "critical-path" else None
        self._ties = list(range(len(graph.jobs)))
        if order != "fifo":
            by_name = sorted(self._ties, key=lambda job: graph.jobs[job].name)
            for place, job in enumerate(by_name):
                self._ties[job] = place
        self._instant = 0
        self._first_instants: dict[int, int] = {}
        self._lines: dict[Hashable, _Line] = {}

    def without_needs(self) -> list[int]:
        """The jobs that depend on nothing."""
        return [job for job, needs in enumerate(self._graph.needs) if not needs]

    def add(self, job: int) -> None:
        """Queue a job that is ready. One that was interrupted gets its old place back."""
        shape = self._shapes[job]
        if shape not in self._lines:
            self._lines[shape] = _Line(self._offsets)
        line = self._lines[shape]
        line.jobs.add(job)
        for anchor, distance in self._offers(job):
            line.offer(anchor, distance, self._ties[job], job)

    def finish(self, job: int) -> list[int]:
        """Note a completion. Returns the jobs whose last dependency this was."""
        if self._levels:
            changes = self._levels.finish(job)
            for raised, anchor in changes.offers:
                line = self._lines.get(self._shapes[raised])
                if line and raised in line.jobs:
                    distance = self._levels.offers[raised][anchor]
                    line.offer(anchor, distance, self._ties[raised], raised)
            for anchor in changes.anchors:
                for line in self._lines.values():
                    line.announce(anchor)
        freed = []
        for dependent in self._graph.dependents[job]:
            self._unfinished[dependent] -= 1
            if not self._unfinished[dependent]:
                freed.append(dependent)
        return freed

    def start_ready(self, try_start: Callable[[int], bool]) -> None:
        """Offer the waiting jobs in order. `try_start` says whether the job fitted and started."""
        self._instant += 1
        heads = [line.head() for line in self._lines.values()]
        heapq.heapify(heads)
        while heads:
            job = heapq.heappop(heads)[2]
            if try_start(job):
                self.remove(job)
                if line := self._lines.get(self._shapes[job]):
                    heapq.heappush(heads, line.head())
            elif self._strict:
                return

    def remove(self, job: int) -> None:
        """Take a job out of the queue."""
        line = self._lines[self._shapes[job]]
        line.jobs.remove(job)
        if not line.jobs:
            del self._lines[self._shapes[job]]

    def waiting(self) -> list[set[int]]:
        """The waiting jobs, in a set for each shape. Do not change the sets."""
        return [line.jobs for line in self._lines.values()]

    def _offers(self, job: int) -> Iterable[tuple[int, float]]:
        if self._levels:
            return self._levels.offers[job].items()
        if self._paths_s is not None:
            return [(ROOT, -self._paths_s[job])]
        return [(ROOT, self._first_instants.setdefault(job, self._instant))]


class _Line:
    """The waiting jobs of one shape: a heap for each anchor, and a heap of those heaps' heads.

    Distances only shrink, so an outdated entry lies behind its successor and is dropped unread.
    """

    def __init__(self, offsets: dict[int, int]) -> None:
        self.jobs: set[int] = set()
        self._offsets = offsets
        self._by_anchor: dict[int, list[tuple[float, int, int]]] = {}
        self._heads: list[_Head] = []
        self._announced: dict[int, _Head] = {}

    def offer(self, anchor: int, distance: float, tie: int, job: int) -> None:
        heapq.heappush(self._by_anchor.setdefault(anchor, []), (distance, tie, job))
        self.announce(anchor)

    def announce(self, anchor: int) -> None:
        """Enter the anchor's best job among the heads, if it or its distance has changed."""
        heap = self._by_anchor.get(anchor)
        while heap and heap[0][2] not in self.jobs:
            heapq.heappop(heap)
        if heap:
            distance, tie, job = heap[0]
            head = (self._offsets[anchor] + distance, tie, job, anchor)
            if head != self._announced.get(anchor):
                self._announced[anchor] = head
                heapq.heappush(self._heads, head)

    def head(self) -> _Head:
        while (head := self._heads[0])[2] not in self.jobs:
            heapq.heappop(self._heads)
            if self._announced.get(head[3]) == head:
                del self._announced[head[3]]
                self.announce(head[3])
        return head
