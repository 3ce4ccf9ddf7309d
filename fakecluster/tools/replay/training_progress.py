"""How far a training has come at any moment, by arithmetic: it costs nothing per step."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from fakecluster.sim.kernel.clock import to_ns
from fakecluster.spec.training import StepPlan, Training


@dataclass(frozen=True)
class Conditions:
    """For each rank, its node and how many times slower than normal that is."""

    nodes: tuple[str, ...]
    compute_slowdowns: tuple[float, ...]
    link_slowdowns: tuple[float, ...]

    @property
    def spans_nodes(self) -> bool:
        return len(set(self.nodes)) > 1

    @property
    def exchange_slowdowns(self) -> tuple[float, ...]:
        """Each rank's slowdown in the exchange. Ranks that all share one node use no link."""
        return self.link_slowdowns if self.spans_nodes else (1,) * len(self.nodes)

    def step_durations_ns(self, cycle: tuple[StepPlan, ...]) -> list[int]:
        """How long each step takes: the slowest compute, and then the slowest exchange."""
        compute, link = max(self.compute_slowdowns), max(self.exchange_slowdowns)
        return [
            to_ns(plan.free_s + plan.compute_s * compute + plan.communication_s * link)
            for plan in cycle
        ]


class Stretch:
    """The steps from `first_step` on, counted from 0, for as long as the conditions hold."""

    def __init__(
        self, training: Training, conditions: Conditions, first_step: int, start_ns: int
    ) -> None:
        self.conditions, self.first_step, self.start_ns = conditions, first_step, start_ns
        self._training = training
        self._cycle_ns = [0, *itertools.accumulate(conditions.step_durations_ns(training.cycle))]

    def start_of_ns(self, step: int) -> int:
        """When the steps before this one are done, and any checkpoint of them is written."""
        return self.start_ns + self._from_zero_ns(step) - self._from_zero_ns(self.first_step)

    def duration_of_ns(self, step: int) -> int:
        return self._stepping_ns(step + 1) - self._stepping_ns(step)

    def _stepping_ns(self, steps: int) -> int:
        cycles, rest = divmod(steps, len(self._training.cycle))
        return cycles * self._cycle_ns[-1] + self._cycle_ns[rest]

    def _from_zero_ns(self, step: int) -> int:
        checkpoints = self._training.checkpoints_before(step)
        return self._stepping_ns(step) + checkpoints * to_ns(self._training.checkpoint_s)

    def steps_begun_before(self, time_ns: int) -> int:
        steps = range(self._training.steps)
        return bisect.bisect_left(steps, time_ns, self.first_step, key=self.start_of_ns)


class TrainingProgress:
    """One training, over all its attempts."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self.kept_steps = 0  # those that no interruption can undo
        self.lost_steps = 0  # begun, and then undone
        self.attempts = 0
        self._earlier: list[Stretch] = []
        self._current: list[Stretch] = []  # of the attempt that is running

    @property
    def finish_ns(self) -> int:
        """When the running attempt ends if nothing changes."""
        return self._current[-1].start_of_ns(self.training.steps)

    def start(self, now_ns: int, conditions: Conditions) -> None:
        """Begin an attempt, from the last checkpoint if there is one."""
        start_ns = now_ns + (to_ns(self.training.restart_s) if self.attempts else 0)
        self.attempts += 1
        self._current = [Stretch(self.training, conditions, self.kept_steps, start_ns)]

    def change(self, now_ns: int, conditions: Conditions) -> None:
        """Apply new conditions from the next step on. A step keeps the speeds it began with."""
        last = self._current[-1]
        if conditions != last.conditions:
            step = last.steps_begun_before(now_ns)
            if step == last.first_step:
                self._current.pop()
            self._current.append(Stretch(self.training, conditions, step, last.start_of_ns(step)))

    def resume(self, stalled_ns: int, now_ns: int) -> None:
        """Go on after a stall. The step that was under way ends no earlier than now."""
        last = self._current[-1]
        step = last.steps_begun_before(stalled_ns)
        if last.start_of_ns(step) < now_ns:
            if step == last.first_step:
                self._current.pop()
            self._current.append(Stretch(self.training, last.conditions, step, now_ns))

    def interrupt(self, now_ns: int) -> None:
        """Go back to the last checkpoint that was written in full."""
        begun = [stretch for stretch in self._current if stretch.start_ns <= now_ns]
        if begun:
            kept_steps, every = self.kept_steps, self.training.checkpoint_every
            if every:
                step_under_way = begun[-1].steps_begun_before(now_ns + 1) - 1
                kept_steps = step_under_way - step_under_way % every
            self.lost_steps += begun[-1].steps_begun_before(now_ns) - kept_steps
            self._keep(kept_steps)
        self._current = []

    def finish(self) -> None:
        self._keep(self.training.steps)

    def _keep(self, steps: int) -> None:
        self.kept_steps = steps
        self._earlier += [stretch for stretch in self._current if stretch.first_step < steps]
        self._current = []

    def kept_stretches(self) -> Iterator[tuple[Stretch, range]]:
        """The steps that counted, under the conditions that they ran in."""
        ends = [*(stretch.first_step for stretch in self._earlier[1:]), self.kept_steps]
        for stretch, end in zip(self._earlier, ends, strict=False):
            yield stretch, range(stretch.first_step, end)
