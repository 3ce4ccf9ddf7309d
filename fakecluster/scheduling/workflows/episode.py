"""One pass through a scenario: workflows wait for their slot's end, then go task by task."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator

from fakecluster.scheduling.workflows.arrival_plan import ArrivalPlan, Estimate, order_workflows
from fakecluster.scheduling.workflows.board import Board, Decision, GapBoard, Placement, lateness_s
from fakecluster.scheduling.workflows.centres import HOUR_S
from fakecluster.scheduling.workflows.graph import Graph
from fakecluster.scheduling.workflows.heft import HeftOrder
from fakecluster.scheduling.workflows.study import Draw
from fakecluster.sim.kernel.clock import Clock, to_ns
from fakecluster.spec.workload import Job, Workload

_NOTHING = Workload("", (Job(""),))


def default_reward(placement: Placement) -> float:
    """The cost as a loss, which grows with lateness as a share of the task's duration."""
    duration_s = placement.finish_s - placement.start_s
    if not duration_s:
        return 0.0
    # Where electricity has a negative price, lateness must still count against the task.
    return -placement.cost_usd - abs(placement.cost_usd) * placement.late_s / duration_s


class Episode:
    """Offers a `decision` and takes a VM for it, until `done`.

    With `as_heft`, each workflow's tasks come in HEFT's order and may fill gaps.
    """

    def __init__(self, scenario: Draw, *, as_heft: bool = False) -> None:
        system = scenario.system
        self.scenario = scenario
        self.done = False
        self.tasks = self.workflows = self.missed_deadlines = self.hopeless_deadlines = 0
        self.cost_usd = self.late_s = 0.0
        self.energy_kwh = [0.0] * len(system.centres)
        self._board = GapBoard(system) if as_heft else Board(system)
        self._heft_order = HeftOrder(system) if as_heft else None
        self._clock = Clock()
        self._placed: dict[int, Placement] = {}  # of the current workflow
        self._workflow_late_s = 0.0
        self._plans = self._released_plans()
        self._order: list[int] = []
        self.decision = self._first_decision()

    def place(self, vm: int) -> Placement:
        """Run the current task on `system.vms[vm]`, and move on to the next."""
        decision, system = self.decision, self.scenario.system
        if self.done:
            raise ValueError("The episode is over: there is no task to place.")
        if not 0 <= (vm := operator.index(vm)) < len(system.vms):
            raise ValueError(f"There is no VM {vm}: choose from 0 to {len(system.vms) - 1}.")
        start_s, finish_s = decision.start_s[vm], decision.finish_s[vm]
        self._board.book(vm, start_s, finish_s)
        overrun_s = lateness_s(finish_s, decision.deadline_s)
        placement = self._placed[decision.task_number] = Placement(
            decision.workflow,
            decision.task,
            vm,
            start_s,
            finish_s,
            decision.cost_usd[vm],
            late_s=lateness_s(finish_s, decision.sub_deadline_s),
            misses_deadline=bool(overrun_s and not self._workflow_late_s),
        )
        self._workflow_late_s = max(self._workflow_late_s, overrun_s)
        self.tasks += 1
        self.cost_usd += placement.cost_usd
        self.missed_deadlines += placement.misses_deadline
        energy_kwh = system.vms[vm].power_kw * decision.duration_s[vm] / HOUR_S
        self.energy_kwh[system.addresses[vm][0]] += energy_kwh
        if len(self._placed) < len(self._order):
            self.decision = self._decision(decision.plan)
        else:
            self.late_s += self._workflow_late_s
            self.decision = self._first_decision()
        return placement

    def _released_plans(self) -> Iterator[ArrivalPlan]:
        slot_ns = max(1, to_ns(self.scenario.slot_s))
        batches: dict[int, list[ArrivalPlan]] = {}
        for plan in self.scenario.plans:
            slots = -(-to_ns(plan.arrival_s) // slot_ns)
            batches.setdefault(slots * slot_ns, []).append(plan)
        released: list[ArrivalPlan] = []
        for slot_end_ns, batch in batches.items():
            self._clock.at_ns(slot_end_ns, functools.partial(released.extend, batch))
        while release := self._clock.pop():
            release()
            yield from order_workflows(released, self.scenario.method.alphas)
            released.clear()

    def _first_decision(self) -> Decision:
        """The next workflow's first task. At the end it is a task of no work, to observe."""
        if plan := next(self._plans, None):
            self.workflows += 1
            soonest_s = self._clock.now + plan.estimate.least_span_s
            self.hopeless_deadlines += lateness_s(soonest_s, plan.deadline_s) > 0
        else:
            self.done = True
            nothing = Estimate(Graph(_NOTHING), self.scenario.system)
            plan = ArrivalPlan(nothing, self._clock.now, 0, self.scenario.method)
        self._order = self._heft_order(plan.graph) if self._heft_order else plan.order
        self._placed, self._workflow_late_s = {}, 0.0
        return self._decision(plan)

    def _decision(self, plan: ArrivalPlan) -> Decision:
        board, graph, now_s = self._board, plan.graph, self._clock.now
        task = self._order[len(self._placed)]
        starts_s, durations_s, finishes_s = board.offers(
            graph.work_s[task], graph.parents[task], self._placed, now_s
        )
        return Decision(
            board.system,
            plan,
            task,
            now_s,
            fraction_placed=len(self._placed) / len(self._order),
            free_s=board.free_s.copy(),
            start_s=starts_s,
            duration_s=durations_s,
            finish_s=finishes_s,
            cost_usd=board.costs_usd(starts_s, finishes_s),
        )
