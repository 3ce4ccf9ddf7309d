"""From a scenario and its expectations to a recommendation, with the evidence for it."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterator, Sequence
from typing import Any

from fakecluster.analysis.expectations import Expectation
from fakecluster.errors import InputError, Problem
from fakecluster.formats.values import printable
from fakecluster.report.figures import format_hours, format_usd
from fakecluster.tools.recommend import samples, values
from fakecluster.tools.recommend.editing import Unusable, why_fixed
from fakecluster.tools.recommend.knobs import Knob, Role, named_knobs
from fakecluster.tools.recommend.limits import limits_of
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.recommend.search import Budget, Check, Search
from fakecluster.tools.recommend.trials import COST, HOURS, Bench, Trial
from fakecluster.tools.replay.comparison import row_of
from fakecluster.tools.replay.many import Runs
from fakecluster.tools.replay.pricing import PriceBook
from fakecluster.tools.replay.scenario import Scenario

_HARDER = {"boot": (1.25, 1.5, 2, 3), "load": (1.1, 1.25, 1.5, 2)}  # factors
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
        self._today, self._expectations, self._runs = today, expectations, runs
        self._bench = Bench(today, expectations, prices, runs)
        self._named = named_knobs(today.file)
        self._asked = values.asked_for(tries, self._named, today.file)
        self._notes: list[str] = []
        self._measure = HOURS
        for knob in self._asked:
            self._check_asked(knob)

    def advise(self, budget: Budget) -> tuple[dict[str, Any], Scenario]:
        """The recommendation as JSON, and the scenario of its settings."""
        began_s, bench = time.monotonic(), self._bench
        knobs, first = self._choose_knobs()
        today, self._measure = first[0], self._choose_measure(first[0])
        search = Search(bench, knobs, self._named, self._measure, budget, began_s)
        search.add(first)
        self._runs.describe = lambda: self._progress(search)
        check = search.run()
        best, scenario = check.winner, bench.scenario_with(check.winner.changes)
        assert best.result is not None
        search.stage = "finding how much the winner bears"
        bears = self._borne(best) if check.unseen else None
        old, new = (each.figure(self._measure) for each in (today, best))
        rows = {"today": self._row(today), "best": self._row(best)}
        unseen = {"samples": len(check.unseen), "held": check.held}
        advice = {
            "met": 2 * check.held > len(check.unseen),
            "measure": self._measure,
            "settings": [_described(knob, best) for knob in knobs],
            **rows,
            "saving": None if old is None or new is None else round(old - new, 9),
            "expectations": [_evidence(each, today, check) for each in self._expectations],
            "unseen": {**unseen, "arrivals": samples.new_arrivals(self._today)} if bears else None,
            "bears": bears,
            "limits": [*limits_of(scenario, best.result, self._expectations)],
            "assumptions": rows["best"]["assumptions"],
            "notes": [*self._notes, *self._remarks(search, check, today), *rows["best"]["notes"]],
            "runs": len(self._runs.asked),
            "trials": [*map(self._brief, search.trials.values())],
        }
        return advice, scenario

    def _check_asked(self, knob: Knob) -> None:
        option = f"--try {printable(knob.name)}"
        if why := why_fixed(self._today.file, knob):
            raise InputError(Problem(option, f"it cannot be changed in the file: {why}"))
        own = [pool.name for pool in self._today.spec.pools if pool.idle_timeout_s is not None]
        if knob.name == "idle_timeout" and own:
            self._notes.append(f"These pools keep their own idle timeouts: {', '.join(own)}.")
        for machine in knob.values if knob.role is Role.MACHINE else ():
            try:
                quotes = self._bench.scenario_with({knob: machine}).prices
            except Unusable as error:
                raise InputError(Problem(option, f"with {printable(machine)}, {error}")) from None
            if quotes[str(knob.pool)].usd_per_hour is None:
                cause = f"{printable(machine)} has no price to compare it by."
                raise InputError(Problem(option, cause, f"Give --price {printable(machine)}=USD."))

    def _choose_knobs(self) -> tuple[list[Knob], list[Trial]]:
        """What to vary, and the trials that it took to tell. The first is of today's settings."""
        today = self._today
        if self._asked:
            return self._asked, self._bench.run([({}, Sample())])
        wanted = values.worth_varying(self._named, today, self._expectations)
        fixed = {knob: why for knob in wanted if (why := why_fixed(today.file, knob))}
        free = [knob for knob in wanted if knob not in fixed]
        # With high caps, a run shows how much the work can use.
        caps = {knob: values.roomiest(knob, today.file) for knob in free if knob.role is Role.MOST}
        roomy = {knob: cap for knob, cap in caps.items() if cap != knob.today}
        first = self._bench.run([({}, Sample()), (roomy, Sample())])
        peaks = {knob: max(_peak(knob, each) for each in first) for knob in wanted}
        used = [knob for knob in wanted if _bears_on_the_run(knob, peaks[knob])]
        chosen = values.with_one_idle_timeout([knob for knob in used if knob in free])
        valued = [values.with_usual_values(x, peaks[x], today, self._named) for x in chosen]
        has_shared_timeout = any(knob.name == "idle_timeout" for knob in chosen)
        for knob in (each for each in used if each in fixed):
            if not (knob.role is Role.LINGER and knob.pool and has_shared_timeout):
                self._notes.append(f"{knob.name} stays as it is: {fixed[knob]}")
        return [knob for knob in valued if len(knob.values) > 1], first

    def _choose_measure(self, today: Trial) -> str:
        """The cost, if it is known today or every pool has a price. Otherwise the hours."""
        quotes, pools = self._today.prices, self._today.spec.pools
        are_priced = pools and all(quotes[pool.name].usd_per_hour is not None for pool in pools)
        if are_priced or today.figure(COST) is not None:
            return COST
        if any(knob.role is Role.MACHINE for knob in self._asked):
            cause = "instance types can be compared only if every pool that runs has a price."
            raise InputError(Problem("--try", cause, "Give the others with --price."))
        return HOURS

    def _amount(self, figure: float | None) -> str:
        is_money = self._measure == COST or figure is None
        return format_usd(figure) if is_money else f"{format_hours(figure or 0)} hours"

    def _progress(self, search: Search) -> str:
        """Safe in any thread."""
        figures = (each.figure(self._measure) for each in [*search.trials.values()] if each.is_met)
        found = "none meets the expectations yet"
        if (least := min(filter(None, figures), default=None)) is not None:
            found = f"the least so far is {self._amount(least)}"
        return f"{search.stage}: {len(self._runs.done):,} runs are done, and {found}"

    def _borne(self, best: Trial) -> dict[str, Any]:
        """For boot time and load, the factor up to which it holds, and the first at which not."""
        kinds = ["boot", "load"] if samples.can_add_load(self._today) else ["boot"]
        borne: dict[str, Any] = dict.fromkeys(_HARDER)

        def failing(steps: list[tuple[str, float]]) -> list[tuple[str, float]]:
            harder = [(best.changes, Sample(0, **{kind: factor})) for kind, factor in steps]
            trials = self._bench.run(harder, may_stop=True)
            return [step for step, each in zip(steps, trials, strict=True) if not each.is_met]

        # What bears the hardest step needs no run of the easier ones.
        failed = failing([(kind, _HARDER[kind][-1]) for kind in kinds])
        failed += failing([(kind, factor) for kind, _ in failed for factor in _HARDER[kind][:-1]])
        for kind in kinds:
            fails_at = min((factor for own, factor in failed if own == kind), default=None)
            holds_at = max(each for each in (1, *_HARDER[kind]) if not fails_at or each < fails_at)
            borne[kind] = {"holds_at": holds_at, "fails_at": fails_at}
        return borne

    def _remarks(self, search: Search, check: Check, today: Trial) -> Iterator[str]:
        """What else the user should know of the search."""
        if search.is_cut_short:
            yield "The budget ended the search. More --trials or --time may find better settings."
        for cause in itertools.islice(self._bench.refusals, _MOST_REFUSALS):
            yield f"Some settings were not run, because {cause}"
        met = [each.result for each in search.trials.values() if each.result and each.is_met]
        unpriced = dict.fromkeys(pool for each in met for pool in each["caveats"]["unpriced_pools"])
        if unpriced and self._measure == COST:
            yield f"Settings that use {', '.join(unpriced)} cannot win without a --price for it."
        if (first := next(iter(search.checks), check)) is not check:
            yield (
                f"Settings for {self._amount(first.winner.figure(self._measure))} also meet the "
                f"expectations, but held on only {first.held} of {len(first.unseen)} other samples."
            )
        old, new = (each.standing(self._measure) for each in (today, check.winner))
        if new > old:
            yield (
                f"More workers stay up after the workload: they add {self._amount(new)} in each "
                f"hour, against {self._amount(old)} today."
            )

    def _row(self, trial: Trial) -> dict[str, Any]:
        """As a row of `compare`."""
        assert trial.result is not None
        row = row_of({self._today.seed: trial.result})
        del row["jobs"]
        return {**row, "unmet_expectations": list(trial.complaints)}

    def _brief(self, trial: Trial) -> dict[str, Any]:
        return {
            "changes": {knob.name: value for knob, value in trial.changes.items()},
            "met": trial.is_met,
            self._measure: trial.figure(self._measure),
            "figures": [_figure(each, trial) for each in self._expectations],
        }


def _peak(knob: Knob, trial: Trial) -> int:
    """The most nodes or replicas at once, of those that the setting is about."""
    if trial.result is None:
        return 0
    summary, by_pool = trial.result["summary"], trial.result["peak_nodes"]
    if knob.deployment:
        return int(summary.get("serve", {}).get(knob.deployment, {}).get("peak_replicas", 0))
    return int(by_pool.get(knob.pool, 0) if knob.pool else summary["peak_workers"])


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
        "best": best.changes.get(knob, knob.today),
        "tried": list(knob.values),
    }


def _figure(expectation: Expectation, trial: Trial) -> float | None:
    if trial.result is None or trial.result["failure"]:
        return None
    return expectation.figure(trial.result["summary"])


def _evidence(expectation: Expectation, today: Trial, check: Check) -> dict[str, Any]:
    unseen = check.unseen.values()
    finished = [each.result for each in unseen if each.result and not each.result["failure"]]
    return {
        **dataclasses.asdict(expectation),
        "today": _figure(expectation, today),
        "best": _figure(expectation, check.winner),
        "unseen": [_figure(expectation, each) for each in unseen],
        "held": sum(not expectation.complaint(each["summary"]) for each in finished),
    }
