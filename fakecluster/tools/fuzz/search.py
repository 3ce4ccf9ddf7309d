"""Explores scenarios with Hypothesis, and shrinks one of each kind of failure."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis.configuration import set_hypothesis_home_dir

from fakecluster.backends.active import using_backend
from fakecluster.scratch import scratch_folder
from fakecluster.tools.fuzz.clusters import PLAIN_POOLS, Subject
from fakecluster.tools.fuzz.known import known_as
from fakecluster.tools.fuzz.runner import FuzzFailure, as_test, run_scenario
from fakecluster.tools.fuzz.strategies import scenarios
from fakecluster.tools.fuzz.written_test import FuzzCase

_SHRINK_RUNS = 300
_MOST_DRAWS_PER_CASE = 50


@dataclass
class Counterexample:
    """The smallest scenario found for one kind of failure, and how many cases were of that kind."""

    autoscaler: str
    failure: FuzzFailure
    scenario: FuzzCase
    known_as: str
    cases: int = 1

    @property
    def test(self) -> str:
        return as_test(self.scenario, self.failure.rule)


class _Stop(BaseException):
    """Leaves Hypothesis, which would take an Exception for a failure to shrink."""


class _Reproduced(Exception):
    """The failure that is being shrunk."""


class Search:
    """Runs random cases. The same seed gives the same cases, with the same Hypothesis."""

    def __init__(
        self, autoscaler: str, cases: int, seed: int, subject: Subject = PLAIN_POOLS
    ) -> None:
        self._subject = subject
        self.autoscaler = autoscaler
        self.cases_run = 0
        self.is_shrinking = False
        self.findings: list[Counterexample] = []
        self._cases = cases
        self._seed = seed
        self._parts_drawn: set[tuple[str, ...]] = set()
        self._results: dict[FuzzCase, FuzzFailure | None] = {}

    def run(self) -> list[Counterexample]:
        """Run the cases and shrink each new failure. Ray's known behaviour is only counted."""
        with _scratch_folder_for_hypothesis(), using_backend("simulated"):
            self._each_scenario(self._explore, [Phase.generate])
            self.is_shrinking = True
            for finding in self.findings:
                if not finding.known_as:
                    self._shrink(finding)
        return self.findings

    def _explore(self, scenario: FuzzCase) -> None:
        # Hypothesis follows each fresh draw with variations of it, which seldom show more.
        parts = {scenario.steps}
        if self._subject.spec is None:
            parts.add((*scenario.settings, scenario.file_text))
        is_variation = not self._parts_drawn.isdisjoint(parts)
        self._parts_drawn |= parts
        if is_variation:
            return
        failure = self._results[scenario] = run_scenario(scenario)
        self.cases_run += 1
        if failure is not None:
            name = known_as(self.autoscaler, scenario, failure)
            alike = (f for f in self.findings if (f.failure.key, f.known_as) == (failure.key, name))
            if finding := next(alike, None):
                finding.cases += 1
            else:
                self.findings.append(Counterexample(self.autoscaler, failure, scenario, name))
        if self.cases_run == self._cases:
            raise _Stop

    def _shrink(self, finding: Counterexample) -> None:
        """Look for a smaller case with this failure. Cases that have run are not run again."""
        most_runs = len(self._results) + _SHRINK_RUNS
        first, is_found = finding.scenario, False

        def attempt(scenario: FuzzCase) -> None:
            nonlocal is_found
            is_found |= scenario == first
            if not is_found:
                return
            if scenario not in self._results:
                if len(self._results) == most_runs:
                    raise _Stop
                self._results[scenario] = run_scenario(scenario)
            failure = self._results[scenario]
            if failure is None or failure.key != finding.failure.key:
                return
            if not known_as(self.autoscaler, scenario, failure):
                if len(scenario.source()) < len(finding.scenario.source()):
                    finding.scenario, finding.failure = scenario, failure
                raise _Reproduced

        self._each_scenario(attempt, [Phase.generate, Phase.shrink])

    def _each_scenario(self, visit: Callable[[FuzzCase], None], phases: list[Phase]) -> None:
        @hypothesis.seed(self._seed)
        @hypothesis.settings(
            max_examples=self._cases * _MOST_DRAWS_PER_CASE,
            phases=phases,
            database=None,
            deadline=None,
            derandomize=False,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(scenarios(self.autoscaler, self._subject))
        def explore(scenario: FuzzCase) -> None:
            visit(scenario)

        with contextlib.suppress(_Stop, _Reproduced):
            explore()


@contextlib.contextmanager
def _scratch_folder_for_hypothesis() -> Iterator[None]:
    """Keep Hypothesis's caches out of the working directory."""
    with scratch_folder() as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)
