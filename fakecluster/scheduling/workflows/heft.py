"""HEFT (Topcuoglu, Hariri and Wu, 2002): by upward rank, to the earliest finish, filling gaps."""

from __future__ import annotations

import math
import statistics

from fakecluster.scheduling.workflows.board import GapBoard, Placement
from fakecluster.scheduling.workflows.centres import System
from fakecluster.scheduling.workflows.graph import Graph
from fakecluster.spec.workload import Workload


class HeftOrder:
    """Ranks tasks by their mean duration over all VMs and mean transfer over all pairs of VMs."""

    def __init__(self, system: System) -> None:
        self._mean_slowness = statistics.fmean(1 / vm.speed for vm in system.vms)
        # As in anrg-saga, a VM paired with itself counts in the mean, with a free transfer.
        pairs = len(system.links) + len(system.vms)
        mean_s_per_byte = math.fsum(1 / link for link in system.links) / pairs
        self._bytes_per_s = 1 / mean_s_per_byte if mean_s_per_byte else math.inf

    def __call__(self, graph: Graph) -> list[int]:
        durations_s = [work * self._mean_slowness for work in graph.work_s]
        return graph.order([-rank for rank in graph.upward_ranks_s(durations_s, self._bytes_per_s)])


def heft(workflow: Workload, system: System) -> list[Placement]:
    """One workflow on an idle system from time 0, in the order that its tasks were placed."""
    graph, board = Graph(workflow), GapBoard(system)
    placed: dict[int, Placement] = {}
    for task in HeftOrder(system)(graph):
        starts_s, _, finishes_s = board.offers(graph.work_s[task], graph.parents[task], placed, 0.0)
        vm = finishes_s.index(min(finishes_s))
        start_s, finish_s = starts_s[vm], finishes_s[vm]
        board.book(vm, start_s, finish_s)
        cost_usd = board.costs_usd(starts_s, finishes_s)[vm]
        placed[task] = Placement(graph.name, graph.names[task], vm, start_s, finish_s, cost_usd)
    return list(placed.values())
