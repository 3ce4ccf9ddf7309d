"""Tries settings: runs the cluster file's text with them, and judges the result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fakecluster.analysis.expectations import Expectation
from fakecluster.errors import InputError
from fakecluster.tools.recommend.editing import Changes, Unusable, edited
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.replay.many import Result, Runs
from fakecluster.tools.replay.pricing import PriceBook
from fakecluster.tools.replay.scenario import Scenario

COST, HOURS = "cost_usd", "billed_hours"  # the figures that a search can lower


@dataclass(frozen=True, eq=False)
class Trial:
    """One run of some settings. It has no `result` if it stopped early, or could not be made."""

    changes: Changes
    excess: float  # above 0 if an expectation is missed
    result: Result | None = None
    complaints: tuple[str, ...] = ()

    @property
    def is_met(self) -> bool:
        return self.excess <= 0

    def figure(self, name: str) -> float | None:
        """None if the run did not finish its work."""
        return self.result["summary"][name] if self.result and not self.result["failure"] else None

    def standing(self, name: str) -> float:
        """What the workers that stay up after the run add to that figure in each hour."""
        return float(self.result["standing"][name] or 0) if self.result else 0


class Bench:
    """Runs changes to `today`. What is simulated is the very text that `--write` gives."""

    def __init__(
        self, today: Scenario, expectations: Sequence[Expectation], prices: PriceBook, runs: Runs
    ) -> None:
        self.today, self.expectations = today, expectations
        self.refusals: dict[str, None] = {}  # why some settings were not run
        self._prices, self._runs = prices, runs

    def scenario_with(self, changes: Changes) -> Scenario:
        """Raises Unusable."""
        today = self.today
        if not changes:
            return today
        file = edited(today.file, changes)
        try:
            quotes = self._prices.quotes([today.file, file])[1]
            scenario = Scenario.of(file, today.workload, prices=quotes)
        except InputError as error:
            raise Unusable(error.problems[0].cause) from None
        if len(getattr(scenario.work, "jobs", ())) < len(getattr(today.work, "jobs", ())):
            raise Unusable("some jobs would fit no pool, and be left out.")
        return scenario

    def run(self, wanted: Sequence[tuple[Changes, Sample]], may_stop: bool = False) -> list[Trial]:
        """A trial of each. With `may_stop`, a run ends once it is certain to miss."""
        stops = tuple(self.expectations) if may_stop else ()
        scenarios: dict[int, Scenario] = {}
        for number, (changes, sample) in enumerate(wanted):
            try:
                scenario = sample.of(self.scenario_with(changes))
                scenarios[number] = dataclasses.replace(scenario, stops_unless=stops)
            except Unusable as error:
                self.refusals[str(error)] = None
        results = dict(zip(scenarios, self._runs.results([*scenarios.values()]), strict=True))
        return [self._judged(changes, results.get(n)) for n, (changes, _) in enumerate(wanted)]

    def _judged(self, changes: Changes, result: Result | None) -> Trial:
        if result is None or "excess" in result:
            return Trial(changes, result["excess"] if result else math.inf)
        summary, unpriced = result["summary"], result["caveats"]["unpriced_pools"]
        waits_s = [job["wait_s"] for job in result["jobs"] if job["ready_s"] is not None]
        excess = max(each.excess(summary, waits_s) for each in self.expectations)
        complaints = filter(None, (each.complaint(summary, unpriced) for each in self.expectations))
        brief = {**result, "jobs": [], "decisions": []}  # a search keeps every trial
        return Trial(changes, math.inf if result["failure"] else excess, brief, tuple(complaints))
