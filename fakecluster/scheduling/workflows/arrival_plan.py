"""What is decided before any task is placed: deadlines, and the order of workflows and tasks."""

from __future__ import annotations

import collections
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fakecluster.scheduling.workflows.centres import System
from fakecluster.scheduling.workflows.graph import Graph

Alphas = tuple[float, float, float]

RHOS = (0.2, 0.4, 0.6, 0.8, 1.0)
BETAS = (1.5, 2.0, 4.0, 8.0, 16.0)
# Counted in whole tenths, because some of these triples do not add up to 1.0 in floats.
ALPHAS: tuple[Alphas, ...] = tuple(
    (slack / 10, work / 10, (10 - slack - work) / 10)
    for slack, work in itertools.product(range(1, 9), repeat=2)
    if slack + work < 10
)
TASK_ORDERS = ("upward-rank", "earliest-start", "sub-deadline")


@dataclass(frozen=True)
class Method:
    """The weights of the workflow order, the weight of a bottleneck, and the task order."""

    alphas: Alphas
    beta: float
    task_order: str


class Estimate:
    """A workflow's times at the system's mean speed and bandwidth, with a VM for every task."""

    def __init__(self, graph: Graph, system: System) -> None:
        self.graph = graph
        self.bytes_per_s = system.mean_bytes_per_s
        self.durations_s = [work / system.mean_speed for work in graph.work_s]
        self.starts_s = graph.earliest_starts_s(self.durations_s, self.bytes_per_s)
        self.upward_ranks_s = graph.upward_ranks_s(self.durations_s, self.bytes_per_s)
        self.span_s = max(map(sum, zip(self.starts_s, self.durations_s, strict=True)))
        self.work_s = math.fsum(graph.work_s)
        self.layers = graph.layers()
        self.contention = self._contention()
        top_speed = max(vm.speed for vm in system.vms)
        self.least_span_s = max(graph.upward_ranks_s(graph.work_s, math.inf)) / top_speed

    def _contention(self) -> int:
        """The largest group of tasks that start by the time that the group's first one ends."""
        largest, size, group_end_s = 0, 0, -math.inf
        for task in sorted(range(len(self.starts_s)), key=self.starts_s.__getitem__):
            if self.starts_s[task] > group_end_s:
                size, group_end_s = 0, self.starts_s[task] + self.durations_s[task]
            size += 1
            largest = max(largest, size)
        return largest

    def bottleneck_ranks_s(self, beta: float) -> list[float]:
        """Upward ranks with more time for each layer that feeds a narrower one."""
        widths = collections.Counter(self.layers)
        extra_s = {
            layer: _capped_power(beta, width / widths[layer - 1], self.span_s) if layer > 1 else 0
            for layer, width in widths.items()
        }
        padded = [
            own + extra_s[layer] for own, layer in zip(self.durations_s, self.layers, strict=True)
        ]
        return self.graph.upward_ranks_s(padded, self.bytes_per_s)


class ArrivalPlan:
    """One arrival of a workflow, with its deadline shared out among its tasks."""

    def __init__(self, estimate: Estimate, arrival_s: float, rho: float, method: Method) -> None:
        self.estimate, self.graph, self.method = estimate, estimate.graph, method
        self.arrival_s = arrival_s
        self.slack_s = rho * estimate.span_s
        self.allowed_s = estimate.span_s + self.slack_s
        self.deadline_s = arrival_s + self.allowed_s
        ranks = estimate.bottleneck_ranks_s(method.beta)
        top = max(ranks)
        self.sub_deadlines_s = [
            arrival_s + self.allowed_s * (1 - (rank - own) / top) if top else self.deadline_s
            for rank, own in zip(ranks, estimate.durations_s, strict=True)
        ]
        keys = (
            [-rank for rank in estimate.upward_ranks_s],
            estimate.starts_s,
            self.sub_deadlines_s,
        )
        self.order = self.graph.order(keys[TASK_ORDERS.index(method.task_order)])


def order_scores(batch: Sequence[ArrivalPlan], alphas: Alphas) -> list[float]:
    """Weighted slack, work and contention, each as a share of the batch's largest."""
    rows = [(plan.slack_s, plan.estimate.work_s, plan.estimate.contention) for plan in batch]
    maxima = [max(column) or 1 for column in zip(*rows, strict=True)]
    return [
        sum(alpha * value / top for alpha, value, top in zip(alphas, row, maxima, strict=True))
        for row in rows
    ]


def order_workflows(batch: Sequence[ArrivalPlan], alphas: Alphas) -> list[ArrivalPlan]:
    """Sort a batch by its scores, the lowest first. Ties stay in the order of arrival."""
    scores = order_scores(batch, alphas)
    return [batch[index] for index in sorted(range(len(batch)), key=scores.__getitem__)]


def _capped_power(base: float, exponent: float, cap: float) -> float:
    """`min(base ** exponent, cap)`, without the overflow that a very wide layer would cause."""
    if cap <= 0 or exponent * math.log(base) >= math.log(cap):
        return cap
    return math.pow(base, exponent)
