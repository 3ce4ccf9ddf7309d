"""Runs random scenarios within a budget, and shrinks one of each new kind of failure."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fakecluster.backends.active import using_backend
from fakecluster.real_time import real
from fakecluster.tools.fuzz.choices import Recipe, shrunk
from fakecluster.tools.fuzz.known import known_as
from fakecluster.tools.fuzz.runner import SKIPPING, FuzzFailure, as_test, run_scenario
from fakecluster.tools.fuzz.scenarios import Scenarios
from fakecluster.tools.fuzz.written_test import FuzzCase

SHRINK_RUNS = 150
monotonic: Callable[[], float] = real.monotonic  # the simulation replaces `time`'s
_EXACT_EVERY = 5  # cases; the run without short cuts costs several times as much


@dataclass(frozen=True)
class Budget:
    """At most so many `cases` on each autoscaler, and so many `seconds` in all."""

    cases: int | None
    seconds: float = math.inf
    _started_s: float = field(default_factory=lambda: monotonic())

    @property
    def is_spent(self) -> bool:
        return monotonic() - self._started_s >= self.seconds

    def turns(self, sources: Sequence[Scenarios]) -> Iterator[tuple[Scenarios, int]]:
        """The number of each case to run, with the autoscalers taking turns."""
        numbers = itertools.count(1) if self.cases is None else range(1, self.cases + 1)
        turns = ((source, number) for number in numbers for source in sources)
        return itertools.takewhile(lambda _: not self.is_spent, turns)

    def smallest(
        self, source: Scenarios, recipe: Recipe, fails: Callable[[FuzzCase], bool]
    ) -> FuzzCase:
        """Shrink a case that fails, for a limited number of runs."""
        tried = {source.case(recipe): True}

        def still_fails(simpler: Recipe) -> bool:
            if (case := source.case(simpler)) not in tried:
                tried[case] = len(tried) <= SHRINK_RUNS and not self.is_spent and fails(case)
            return tried[case]

        return source.case(shrunk(recipe, still_fails))


@dataclass
class Finding:
    """One kind of failure, the first case that had it, and how many had."""

    autoscaler: str
    number: int
    failure: FuzzFailure
    known_as: str
    test: str = ""
    cases: int = 1


@dataclass
class Search:
    """`on_new` hears of a finding that is not known: as it is found, and again with its test."""

    sources: Sequence[Scenarios]
    budget: Budget
    on_new: Callable[[Finding], object]
    cases_run: Counter[str] = field(default_factory=Counter)
    findings: dict[object, Finding] = field(default_factory=dict)

    def run(self) -> None:
        with using_backend("simulated"):
            for source, number in self.budget.turns(self.sources):
                self._explore(source, number)
                self.cases_run[source.autoscaler] += 1

    def _explore(self, source: Scenarios, number: int) -> None:
        recipe = source.recipe(number)
        case = source.case(recipe)
        failures = run_scenario(case, with_exact=number % _EXACT_EVERY == 1)
        if any(self._key(source, case, each) not in self.findings for each in failures):
            failures = run_scenario(case)  # Ray is blamed only for what it does in every tick
        for failure in failures:
            if (key := self._key(source, case, failure)) in self.findings:
                self.findings[key].cases += 1
                continue
            finding = self.findings[key] = Finding(source.autoscaler, number, failure, key[-1])
            if finding.known_as:
                finding.test = as_test(case, failure, failures)
            else:
                self.on_new(finding)
                self._shrink(source, recipe, finding, key)
                self.on_new(finding)

    def _key(self, source: Scenarios, case: FuzzCase, failure: FuzzFailure) -> tuple[str, ...]:
        return source.autoscaler, *failure.key, known_as(source.autoscaler, case, failure)

    def _shrink(self, source: Scenarios, recipe: Recipe, finding: Finding, key: object) -> None:
        def failures_of(case: FuzzCase) -> dict[object, FuzzFailure]:
            found = run_scenario(case, with_exact=finding.failure.rule == SKIPPING)
            return {self._key(source, case, failure): failure for failure in found}

        case = self.budget.smallest(source, recipe, lambda each: key in failures_of(each))
        failures = failures_of(case)
        finding.failure = failures.get(key, finding.failure)
        finding.test = as_test(case, finding.failure, list(failures.values()))
