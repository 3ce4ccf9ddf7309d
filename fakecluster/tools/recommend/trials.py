"""Tries settings: writes them into the cluster file's text, runs that, and judges the result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.errors import InputError
from fakecluster.formats.clusters import ClusterFile, read_with_settings
from fakecluster.formats.clusters.rewriting import CannotRewrite, rewritten
from fakecluster.formats.source import Source
from fakecluster.tools.recommend.knobs import Knob, Role
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.replay.many import Result, Runs
from fakecluster.tools.replay.pricing import PriceBook
from fakecluster.tools.replay.scenario import Scenario

Changes = Mapping[str, Any]  # by the knob's name, the values that differ from today's
COST, HOURS = "cost_usd", "billed_hours"


class Unusable(Exception):
    """Settings that could not be deployed, or would look cheap for a wrong reason."""


@dataclass(frozen=True)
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


class Bench:
    """Runs changes to `today`. What is simulated is the very text that `--write` gives."""

    def __init__(
        self, today: Scenario, expectations: Sequence[Expectation], prices: PriceBook, runs: Runs
    ) -> None:
        self.today, self.expectations = today, expectations
        self.knobs: dict[str, Knob] = {}
        self.refusals: dict[str, None] = {}  # why some settings were not run
        self._prices, self._runs = prices, runs

    def source_with(self, changes: Changes) -> Source:
        values = {
            self.knobs[name].place: self.knobs[name].written(x) for name, x in changes.items()
        }
        return rewritten(self.today.cluster, values)

    def why_unwritable(self, knob: Knob) -> str:
        """Why this setting cannot be changed in the file by itself. Empty if it can."""
        file = self.today.file
        if knob.place.source != file.name:
            return f"{knob.place.source} gives its value"
        # Another value, in the direction that keeps a minimum below its maximum.
        step = knob.unit * (-1 if knob.role is Role.LEAST and knob.today else 1)
        other = next((x for x in knob.values if x != knob.today), None)
        probe = (knob.today or 0) + step if other is None or knob.at_most else other
        try:
            source = rewritten(file.source, {knob.place: knob.written(probe)})
            edited = read_with_settings(source, file.settings)
        except CannotRewrite as error:
            return str(error)
        except InputError as error:  # with values of the user's, each trial says what is wrong
            return "" if knob.values else error.problems[0].cause.rstrip(".")
        old, new = ({key: x.value for key, x in each.leaves.items()} for each in (file, edited))
        if sum(old.get(key) != value for key, value in new.items()) > 1:
            return "an alias shares its value with another key"
        return "" if knob.values else _new_complaint(file, edited).rstrip(".")

    def scenario_with(self, changes: Changes) -> Scenario:
        """Raises Unusable."""
        today = self.today
        if not changes:
            return today
        try:
            file = read_with_settings(self.source_with(changes), today.settings)
            quotes = self._prices.quotes([today.file, file])[1]
            scenario = Scenario.of(file, today.workload, prices=quotes)
        except InputError as error:
            raise Unusable(error.problems[0].cause) from None
        if complaint := _new_complaint(today.file, file) or _overstated(today.file, file):
            raise Unusable(complaint)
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
        said = [
            result["failure"],
            *(each.complaint(summary, unpriced) for each in self.expectations),
        ]
        brief = {**result, "jobs": [], "decisions": []}  # a search keeps every trial
        return Trial(
            changes, math.inf if result["failure"] else excess, brief, (*filter(None, said),)
        )


def _new_complaint(old: ClusterFile, new: ClusterFile) -> str:
    """The cause of a warning that the edit has brought, if it has."""
    known = {problem.cause for problem in old.warnings}
    added = [problem.cause for problem in new.warnings if problem.cause not in known]
    return added[0] if added and len(new.warnings) > len(old.warnings) else ""


def _overstated(old: ClusterFile, new: ClusterFile) -> str:
    """A smaller machine looks as good as a large one, while the file states the same resources."""
    for name, node in new.nodes.items():
        if (machine := node.machine) and node.instance_type != old.nodes[name].instance_type:
            has = {"CPU": machine.cpus, "GPU": machine.gpus, "memory": machine.memory_bytes}
            for resource, amount in has.items():
                is_known = amount or resource != "memory"
                if is_known and node.resources.get(resource, 0) > math.ceil(amount or 0):
                    return f"the file gives {name} more {resource} than a {node.instance_type} has."
        elif node.instance_type != old.nodes[name].instance_type:
            return f"the size of {node.instance_type} is not known."
    return ""
