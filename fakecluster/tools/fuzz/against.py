"""Runs the same scenarios on two Rays, and finds where their decisions differ."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from fakecluster.analysis.cost import node_seconds
from fakecluster.analysis.decisions import Decision, decisions, first_difference
from fakecluster.backends.active import on_simulated_start
from fakecluster.rayside import versions
from fakecluster.sim.recording.recorder import Recorder
from fakecluster.sim.world.world import World
from fakecluster.tools.fuzz.choices import Recipe
from fakecluster.tools.fuzz.scenarios import Scenarios
from fakecluster.tools.fuzz.search import Budget
from fakecluster.tools.fuzz.written_test import FuzzCase, Statement, load
from fakecluster.tools.replay.child import Child
from fakecluster.tools.replay.rays import RayChoice


class Outcome(NamedTuple):
    decisions: list[Decision]
    worker_s: float
    waited_s: float  # summed over all work


@dataclass
class Comparison:
    """What the installed Ray and another made of the scenarios. Each pair has ours first."""

    ours: Child
    theirs: Child
    budget: Budget
    cases_run: Counter[str] = field(default_factory=Counter)
    differing: Counter[str] = field(default_factory=Counter)
    worker_s: tuple[float, float] = (0, 0)
    waited_s: tuple[float, float] = (0, 0)
    smallest: tuple[Scenarios, int, Recipe] | None = None  # by its steps, with its number

    def releases(self) -> tuple[str, str]:
        return self.ours.call(_supported_release), self.theirs.call(_supported_release)

    def run(self, sources: Sequence[Scenarios], on_first: Callable[[str, int], object]) -> None:
        """`on_first` hears the autoscaler and the number of the first case that differs."""
        for source, number in self.budget.turns(sources):
            recipe = source.recipe(number)
            ours, theirs = self._both(source.case(recipe))
            self.cases_run[source.autoscaler] += 1
            self.worker_s = self.worker_s[0] + ours.worker_s, self.worker_s[1] + theirs.worker_s
            self.waited_s = self.waited_s[0] + ours.waited_s, self.waited_s[1] + theirs.waited_s
            if ours.decisions != theirs.decisions:
                self.differing[source.autoscaler] += 1
                if self.smallest is None:
                    on_first(source.autoscaler, number)
                if self.smallest is None or len(recipe.steps) < len(self.smallest[2].steps):
                    self.smallest = source, number, recipe

    def example(self) -> tuple[str, str]:
        """The first difference in the smallest scenario, and a test that only theirs passes."""
        assert self.smallest is not None
        source, _, recipe = self.smallest

        def differs(case: FuzzCase) -> bool:
            ours, theirs = self._both(case)
            return ours.decisions != theirs.decisions

        case = Budget(None).smallest(source, recipe, differs)
        ours, theirs = self._both(case)
        difference = first_difference(ours.decisions, theirs.decisions)
        assert difference is not None
        expected = [each for each in theirs.decisions if each[0] == difference.time_s]
        lines = [
            f"made = [each for each in {_DECISIONS[case.is_kuberay]} "
            f"if each[0] == {difference.time_s}]",
            f"assert made == {expected!r}",
        ]
        test = _function(case, "test_the_decisions_are_the_same()", lines)
        helper = inspect.getsource(decisions).strip()
        text = difference.describe("installed", "other")
        return text, "from __future__ import annotations\n\n" + case.module(helper, test)

    def _both(self, case: FuzzCase) -> tuple[Outcome, Outcome]:
        with ThreadPoolExecutor(1) as thread:
            theirs = thread.submit(self.theirs.call, _outcome_of, case)
            try:
                return self.ours.call(_outcome_of, case), theirs.result()
            except BaseException:
                self.theirs.close()  # or the thread would be waited for
                raise


@contextlib.contextmanager
def comparing(installed: RayChoice, other: RayChoice, budget: Budget) -> Iterator[Comparison]:
    with contextlib.ExitStack() as stack:
        ours, theirs = (
            # The order of a set of names must not pass for a decision.
            stack.enter_context(
                contextlib.closing(Child(ray.python, {**ray.environment, "PYTHONHASHSEED": "0"}))
            )
            for ray in (installed, other)
        )
        yield Comparison(ours, theirs, budget)


_DECISIONS = {
    False: "decisions(cluster.events())",
    True: "decisions(cluster.events(), cluster.kubernetes().writes)",
}


def _function(case: FuzzCase, head: str, lines: list[str]) -> str:
    steps = (Statement("cluster.expect_autoscaler_error()"), *case.steps)
    lines = [f"cluster.advance({case.settle_s / 3:g})", *lines]
    return dataclasses.replace(case, steps=steps).function(head, lines, "invariants=False")


def _supported_release() -> str:
    versions.check_supported(warn=lambda _: None)
    return versions.installed()


def _outcome_of(case: FuzzCase) -> Outcome:
    """Run it in this process, which must be a child."""
    recorders: list[Recorder] = []

    def watch(world: World) -> None:
        world.kernel.real_waits.ignore_older_threads()  # the one that listens to the parent
        recorders.append(Recorder(world))

    on_simulated_start[:] = [watch]
    recorded = "recorders[0].record((), workload='', cluster='')"
    lines = [f"return {_DECISIONS[case.is_kuberay]}, {recorded}"]
    source = case.module(_function(case, "play()", lines))
    made, record = load(source, decisions=decisions, recorders=recorders)["play"]()
    spans = itertools.pairwise([*record.pending, (record.end_s, 0)])
    waited_s = sum(count * (end_s - start_s) for (start_s, count), (end_s, _) in spans)
    return Outcome(made, sum(node_seconds(record).values()) - record.end_s, waited_s)
