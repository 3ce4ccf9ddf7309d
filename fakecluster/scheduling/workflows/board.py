"""When each VM is busy, and what placing a task on it would mean."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fakecluster.scheduling.workflows.arrival_plan import ArrivalPlan
from fakecluster.scheduling.workflows.centres import System
from fakecluster.scheduling.workflows.graph import Edge

_TOLERANCE_S = 1e-6  # for sums of the same times in another order


def lateness_s(finish_s: float, deadline_s: float) -> float:
    return finish_s - deadline_s if finish_s > deadline_s + _TOLERANCE_S else 0.0


@dataclass(slots=True)
class Decision:
    """The task to place now. Each list has one entry for each VM of `system.vms`."""

    system: System
    plan: ArrivalPlan
    task_number: int
    now_s: float
    fraction_placed: float  # of this workflow's tasks
    free_s: list[float]
    start_s: list[float]
    duration_s: list[float]
    finish_s: list[float]
    cost_usd: list[float]

    @property
    def workflow(self) -> str:
        return self.plan.graph.name

    @property
    def task(self) -> str:
        return self.plan.graph.names[self.task_number]

    @property
    def work_s(self) -> float:
        return self.plan.graph.work_s[self.task_number]

    @property
    def sub_deadline_s(self) -> float:
        return self.plan.sub_deadlines_s[self.task_number]

    @property
    def deadline_s(self) -> float:
        return self.plan.deadline_s


@dataclass(slots=True)
class Placement:
    """Where and when a task runs. `vm` is its number in `system.vms`."""

    workflow: str
    task: str
    vm: int
    start_s: float
    finish_s: float
    cost_usd: float
    late_s: float = 0  # after its sub-deadline
    misses_deadline: bool = False  # true for only the first task that ends after the workflow's


class Board:
    """VMs that run their tasks in the order given."""

    def __init__(self, system: System) -> None:
        self.system = system
        self.free_s = [0.0] * len(system.vms)
        self._speeds = [vm.speed for vm in system.vms]
        self._meters = [
            (vm.power_kw, centre.usd_per_kw) for centre in system.centres for vm in centre.vms
        ]

    def offers(
        self, work_s: float, parents: Sequence[Edge], placed: dict[int, Placement], now_s: float
    ) -> tuple[list[float], list[float], list[float]]:
        """A task's start, duration and finish on each VM."""
        ready_s = [now_s] * len(self._speeds)
        for parent, size in parents:
            sent_s, links = placed[parent].finish_s, self.system.bytes_per_s[placed[parent].vm]
            ready_s = [
                arrival if (arrival := sent_s + size / link) > ready else ready
                for ready, link in zip(ready_s, links, strict=True)
            ]
        durations_s = [work_s / speed for speed in self._speeds]
        starts_s = self._starts_s(ready_s, durations_s)
        finishes_s = [start + length for start, length in zip(starts_s, durations_s, strict=True)]
        return starts_s, durations_s, finishes_s

    def costs_usd(self, starts_s: list[float], finishes_s: list[float]) -> list[float]:
        return [
            power_kw * usd_per_kw(start, finish)
            for (power_kw, usd_per_kw), start, finish in zip(
                self._meters, starts_s, finishes_s, strict=True
            )
        ]

    def book(self, vm: int, start_s: float, finish_s: float) -> None:
        self.free_s[vm] = max(self.free_s[vm], finish_s)

    def _starts_s(self, ready_s: list[float], durations_s: list[float]) -> list[float]:
        return [
            free if free > ready else ready
            for ready, free in zip(ready_s, self.free_s, strict=True)
        ]


class GapBoard(Board):
    """VMs that take a task in the first idle stretch that is long enough."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        # Stretch i of a VM is idle from _opens[i] to _closes[i], which may be the same instant.
        self._opens = [[0.0] for _ in system.vms]
        self._closes = [[math.inf] for _ in system.vms]

    def book(self, vm: int, start_s: float, finish_s: float) -> None:
        super().book(vm, start_s, finish_s)
        stretch = bisect.bisect_left(self._closes[vm], finish_s)
        self._closes[vm].insert(stretch, start_s)
        self._opens[vm].insert(stretch + 1, finish_s)

    def _starts_s(self, ready_s: list[float], durations_s: list[float]) -> list[float]:
        return list(map(_first_fit_s, self._opens, self._closes, ready_s, durations_s))


def _first_fit_s(opens: list[float], closes: list[float], ready_s: float, length_s: float) -> float:
    stretch = bisect.bisect_left(closes, ready_s + length_s)
    while opens[stretch] + length_s > closes[stretch]:
        stretch += 1
    return max(ready_s, opens[stretch])
