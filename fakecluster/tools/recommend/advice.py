"""From a scenario and its expectations to a recommendation, with the evidence for it."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import printable
from fakecluster.report.figures import format_duration, format_hours, format_usd
from fakecluster.tools.recommend import samples, values
from fakecluster.tools.recommend.knobs import Knob, Role, named_knobs
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.recommend.search import Budget, Search
from fakecluster.tools.recommend.trials import COST, HOURS, Bench, Trial, Unusable
from fakecluster.tools.replay.comparison import row_of
from fakecluster.tools.replay.many import Runs
from fakecluster.tools.replay.pricing import PriceBook
from fakecluster.tools.replay.scenario import Scenario

_SLOWER_BOOTS = (1.25, 1.5, 2, 3)
_HIGHER_LOADS = (1.1, 1.25, 1.5, 2)
_MOST_REFUSALS = 3  # in the notes


class Adviser:
    """`tries` are the keys and texts of `--try`. Bad ones raise an InputError before any run."""

    def __init__(
        self,
        today: Scenario,
        expectations: Sequence[Expectation],
        prices: PriceBook,
        tries: Sequence[tuple[str, str]],
        runs: Runs,
    ) -> None:
        self._today, self._runs = today, runs
        self._bench = Bench(today, expectations, prices, runs)
        self._named = named_knobs(today.file)
        self._asked = values.asked_for(tries, self._named, today.file)
        self._notes: list[str] = []
        self._bench.knobs = {knob.name: knob for knob in self._asked}
        for knob in self._asked:
            self._check_asked(knob)

    def advise(self, budget: Budget) -> tuple[dict[str, Any], Scenario]:
        """The recommendation as JSON, and the scenario of its settings."""
        began_s, bench = time.monotonic(), self._bench
        first = bench.run([({}, Sample())]) if self._asked else self._choose_knobs()
        today, measure = first[0], self._measure(first[0])
        search = Search(bench, measure, budget, began_s)
        search.add(each for each in first if each.changes.keys() <= bench.knobs.keys())
        self._runs.describe = lambda: self._progress(search, measure)
        best, unseen = search.run(self._named, self._today.seed)
        search.stage = "finding how much it bears"
        bears = self._borne(best) if unseen else None
        held = sum(each.is_met for each in unseen)
        if search.is_cut_short:
            self._notes.append(
                "The budget ended the search. A larger one may find better settings."
            )
        for cause in itertools.islice(bench.refusals, _MOST_REFUSALS):
            self._notes.append(f"Some settings were not run, because {cause}")
        rows = {"today": self._row(today), "best": self._row(best)}
        old, new = today.figure(measure), best.figure(measure)
        advice = {
            "met": 2 * held > len(unseen),
            "measure": measure,
            "settings": [_described(knob, best) for knob in bench.knobs.values()],
            **rows,
            "saving": None if old is None or new is None else round(old - new, 9),
            "expectations": [_evidence(each, today, best, unseen) for each in bench.expectations],
            "unseen": {
                "samples": len(unseen),
                "held": held,
                "differ_by": samples.how_samples_differ(self._today),
            }
            if unseen
            else None,
            "bears": bears,
            "limits": [] if unseen else list(self._limits(best)),
            "assumptions": rows["best"]["assumptions"],
            "notes": [*self._notes, *rows["best"]["notes"]],
            "runs": len(self._runs.asked),
            "trials": [self._brief(each, measure) for each in search.trials.values()],
        }
        return advice, bench.scenario_with(best.changes)

    def _check_asked(self, knob: Knob) -> None:
        option = f"--try {printable(knob.name)}"
        if why := self._bench.why_unwritable(knob):
            raise InputError(Problem(option, f"it cannot be changed in the file: {why}."))
        for machine in knob.values if knob.role is Role.MACHINE and knob.pool else ():
            try:
                quotes = self._bench.scenario_with({knob.name: machine}).prices
            except Unusable as error:
                raise InputError(Problem(option, f"with {printable(machine)}, {error}")) from None
            if quotes[str(knob.pool)].usd_per_hour is None:
                cause = f"{printable(machine)} has no price to compare it by."
                raise InputError(Problem(option, cause, f"Give --price {printable(machine)}=USD."))

    def _choose_knobs(self) -> list[Trial]:
        """Run today's settings, and the same with high caps, to see how much the work can use."""
        bench, today = self._bench, self._today
        writable, fixed = [], {}
        for knob in values.worth_varying(self._named, today, bench.expectations):
            if why := bench.why_unwritable(knob):
                fixed[knob] = why
            else:
                writable.append(knob)
        bench.knobs = {knob.name: knob for knob in writable}
        caps = {k: values.roomiest(k, today.file) for k in writable if k.role is Role.MOST}
        roomy = {knob.name: cap for knob, cap in caps.items() if cap != knob.today}
        first = bench.run([({}, Sample()), (roomy, Sample())])
        peaks = {knob: max(_peak(knob, each) for each in first) for knob in (*writable, *fixed)}
        used = [knob for knob in writable if _bears_on_the_run(knob, peaks[knob])]
        pools = [*dict.fromkeys(knob.pool for knob in used if knob.pool)]
        chosen = values.with_one_idle_timeout(used, pools)
        if "idle_timeout_s" in today.settings or "idle_timeout_minutes" in today.settings.get(
            "overrides", {}
        ):
            chosen = [knob for knob in chosen if knob.role is not Role.LINGER or knob.deployment]
        valued = (values.with_usual_values(k, peaks[k], today, self._named) for k in chosen)
        bench.knobs = {knob.name: knob for knob in valued if len(knob.values) > 1}
        for knob, why in fixed.items():
            is_covered = knob.role is Role.LINGER and knob.pool and "idle_timeout" in bench.knobs
            if _bears_on_the_run(knob, peaks[knob]) and not is_covered:
                self._notes.append(f"{knob.name} stays as it is: {why}.")
        return first

    def _measure(self, today: Trial) -> str:
        """The cost, if it is known today or every pool has a price. Otherwise the hours."""
        quotes, pools = self._today.prices, self._today.spec.pools
        are_priced = pools and all(quotes[pool.name].usd_per_hour is not None for pool in pools)
        if are_priced or today.figure(COST) is not None:
            return COST
        if any(knob.role is Role.MACHINE for knob in self._asked):
            cause = "instance types can be compared only if every pool that runs has a price."
            raise InputError(Problem("--try", cause, "Give the others with --price."))
        return HOURS

    def _progress(self, search: Search, measure: str) -> str:
        """Safe in any thread."""
        figures = (each.figure(measure) for each in [*search.trials.values()] if each.is_met)
        found = "none meets the expectations yet"
        if (least := min(filter(None, figures), default=None)) is not None:
            amount = format_usd(least) if measure == COST else f"{format_hours(least)} hours"
            found = f"the least so far is {amount}"
        return f"{search.stage}: {len(self._runs.done):,} runs are done, and {found}"

    def _borne(self, best: Trial) -> dict[str, Any]:
        """For boot time and load, the factor up to which it holds, and the first at which not."""
        ladders = {"boot": _SLOWER_BOOTS, "load": _HIGHER_LOADS}
        if not samples.can_add_load(self._today.workload):
            del ladders["load"]
        steps = [(kind, factor) for kind, factors in ladders.items() for factor in factors]
        harder = [(best.changes, Sample(0, **{kind: factor})) for kind, factor in steps]
        trials = dict(zip(steps, self._bench.run(harder, may_stop=True), strict=True))
        borne: dict[str, Any] = {"boot": None, "load": None}
        for kind, factors in ladders.items():
            fails_at = next((each for each in factors if not trials[kind, each].is_met), None)
            holds_at = max(each for each in (1, *factors) if not fails_at or each < fails_at)
            borne[kind] = {"holds_at": holds_at, "fails_at": fails_at}
        return borne

    def _limits(self, nearest: Trial) -> Iterator[str]:
        """What keeps the nearest result from meeting the expectations."""
        assert nearest.result is not None
        summary, spec = nearest.result["summary"], self._bench.scenario_with(nearest.changes).spec
        unmet = [each for each in self._bench.expectations if each.complaint(summary)]
        if nearest.result["failure"]:
            return
        for name in dict.fromkeys(each.path[1] for each in unmet if each.path[0] == "serve"):
            yield (
                nearest.result["limits"].get(name)
                or f"{name} has no queue, so its own work takes this long"
            )
        if any(each.path[0] in (COST, HOURS, "idle_cost_usd", "node_seconds") for each in unmet):
            yield "no setting that was tried is cheap enough, and meets the other expectations"
        if not any(each.path[0] in _ABOUT_WAITING for each in unmet):
            return
        peaks = nearest.result["peak_nodes"]
        full = [pool for pool in spec.pools if 0 < pool.max_workers <= peaks.get(pool.name, 0)]
        if not summary["wait_s"]["max"]:
            yield "no job waits, so the jobs' own arrivals, durations and needs take this long"
            return
        yield from (f"{pool.name} reaches its maximum of {pool.max_workers:,}" for pool in full)
        if spec.max_workers and summary["peak_workers"] >= spec.max_workers:
            yield f"the cluster reaches its max_workers of {spec.max_workers:,}"
        for pool in spec.pools:
            if pool.name in peaks and pool.boot_s and pool not in full:
                yield f"a new node of {pool.name} takes {format_duration(pool.boot_s)} to boot"

    def _row(self, trial: Trial) -> dict[str, Any]:
        """As a row of `compare`."""
        assert trial.result is not None
        row = row_of({self._today.seed: trial.result})
        unmet = [each for each in trial.complaints if each != row["failure"]]
        return {name: x for name, x in row.items() if name != "jobs"} | {
            "unmet_expectations": unmet
        }

    def _brief(self, trial: Trial, measure: str) -> dict[str, Any]:
        return {
            "changes": dict(trial.changes),
            "met": trial.is_met,
            measure: trial.figure(measure),
            "figures": [_figure(each, trial) for each in self._bench.expectations],
        }


_ABOUT_WAITING = ("wait_s", "mean_wait_s", "makespan_s", "end_s", "missed_deadlines")


def _peak(knob: Knob, trial: Trial) -> int:
    """The most nodes or replicas at once, of those that the setting is about."""
    if trial.result is None:
        return 0
    summary = trial.result["summary"]
    if knob.deployment:
        return int(summary.get("serve", {}).get(knob.deployment, {}).get("peak_replicas", 0))
    return int(
        trial.result["peak_nodes"].get(knob.pool, 0) if knob.pool else summary["peak_workers"]
    )


def _bears_on_the_run(knob: Knob, peak: int) -> bool:
    if knob.name == "max_workers":
        return bool(peak >= knob.today)
    return peak > 0 or knob.role is Role.FIXED or knob.deployment is not None


def _described(knob: Knob, best: Trial) -> dict[str, Any]:
    return {
        "name": knob.name,
        "key": knob.place.path,
        "unit": "s" if knob.is_time else None,
        "today": knob.today,
        "best": best.changes.get(knob.name, knob.today),
        "tried": list(knob.values),
    }


def _figure(expectation: Expectation, trial: Trial) -> float | None:
    is_whole = trial.result and not trial.result["failure"]
    return expectation.figure(trial.result["summary"]) if trial.result and is_whole else None


def _evidence(
    expectation: Expectation, today: Trial, best: Trial, unseen: Sequence[Trial]
) -> Mapping[str, Any]:
    finished = [each.result for each in unseen if each.result and not each.result["failure"]]
    return {
        **dataclasses.asdict(expectation),
        "today": _figure(expectation, today),
        "best": _figure(expectation, best),
        "unseen": [_figure(expectation, each) for each in unseen],
        "held": sum(not expectation.complaint(each["summary"]) for each in finished),
    }
