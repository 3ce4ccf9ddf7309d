"""Searches for the cheapest settings, and checks the winner on samples that it has not seen."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fakecluster.tools.recommend.knobs import Knob, Role
from fakecluster.tools.recommend.optimiser import Optimiser, Outcome, Point
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.recommend.trials import Bench, Changes, Trial

UNSEEN_SAMPLES = 5
BATCH = 8  # not the number of cores, so that every machine gives the same answer
_TRIALS_PER_KNOB, _LEAST_TRIALS = 14, 48
_SHARE_FOR_SEARCH = 0.75  # of the budget. The rest is for undoing needless changes, and checks
_LEAST_HOPE = 0.001  # the search ends when it expects to save a smaller share of the cost
_CHECKS = 3
# What a setting may cost more for having _AMPLE_SLACK, and for each value that it leaves alone.
_PRICE_OF_SLACK, _AMPLE_SLACK, _PRICE_OF_A_CHANGE = 0.012, 0.3, 0.002
_DEARER = (1.02, 1.05, 1.1, 1.2, 1.5)  # the fallbacks for a winner that fails on other samples


@dataclass(frozen=True)
class Budget:
    """How many settings to try, and for how long. None leaves that to the search."""

    trials: int | None = None
    time_s: float | None = None


class Search:
    """`measure` is the figure to lower. `trials` are the runs so far on the user's own sample."""

    def __init__(self, bench: Bench, measure: str, budget: Budget, began_s: float) -> None:
        self.trials: dict[object, Trial] = {}
        self.stage = "searching"
        self._bench, self._measure, self._began_s = bench, measure, began_s
        self._knobs = [*bench.knobs.values()]
        self.most_trials = budget.trials or max(_LEAST_TRIALS, _TRIALS_PER_KNOB * len(self._knobs))
        self._time_s = math.inf if budget.time_s is None else budget.time_s
        self._outcomes: dict[Point, Trial] = {}
        self._margin = 0.0  # the slack that a setting needs here, to hold on other samples
        self._refuted: set[object] = set()
        self.is_cut_short = False  # by the budget, while the search still had hope

    def add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.trials[_key(trial.changes)] = trial
            values = [trial.changes.get(knob.name, knob.today) for knob in self._knobs]
            pairs = list(zip(self._knobs, values, strict=True))
            if (
                all(x in k.values for k, x in pairs)
                and trial.changes.keys() <= self._bench.knobs.keys()
            ):
                self._outcomes[tuple(knob.values.index(x) for knob, x in pairs)] = trial

    def best(self) -> Trial | None:
        """The winner so far among those that meet the expectations with the margin."""
        return min(self._fit(), key=self._score, default=None)

    def nearest(self) -> Trial:
        """The finished run that misses by least. Among near equals, the cheapest."""
        finished = [each for each in self.trials.values() if each.result]
        least = min(each.excess for each in finished)
        near = [each for each in finished if each.excess <= least * 1.02]
        return min(near, key=lambda each: (self._score(each), len(each.changes)))

    def run(self, named: Mapping[str, Knob], seed: int) -> tuple[Trial, list[Trial]]:
        """The winner with its trials on unseen samples, or else the nearest result with none."""

        def is_allowed(point: Point) -> bool:
            return _are_in_order(self._changes_at(point), named)

        optimiser = Optimiser([len(knob.values) for knob in self._knobs], is_allowed, seed)
        self._try(map(self._changes_at, filter(is_allowed, self._first_points())))
        while points := self._next_points(optimiser):
            is_explored = len(self.trials) >= self.most_trials * _SHARE_FOR_SEARCH / 2
            if is_explored and optimiser.hope < _LEAST_HOPE:
                break
            if not (room := self._room(_SHARE_FOR_SEARCH)):
                self.is_cut_short = self._room(1) == 0 or self._time_s < math.inf
                break
            self._try(map(self._changes_at, points[:room]))
        self._undo_needless_changes(named)
        if (best := self.best()) is None:
            return self.nearest(), []
        self.stage = "checking the winner on other samples"
        for check in range(_CHECKS):
            numbers = range(1 + check * UNSEEN_SAMPLES, 1 + (check + 1) * UNSEEN_SAMPLES)
            unseen = self._bench.run([(best.changes, Sample(number)) for number in numbers])
            worst, number = max(zip((each.excess for each in unseen), numbers, strict=True))
            if worst <= 0 or check + 1 == _CHECKS or self._is_late(1):
                break
            if (sturdier := self._sturdier(best, Sample(number), worst, optimiser)) is None:
                break
            best = sturdier
        return best, unseen

    def _first_points(self) -> list[Point]:
        """A lean setting, a generous one, and two between. Caps are high in all."""
        return [
            tuple(
                round(_generous_share(knob.role, share) * (len(knob.values) - 1))
                for knob in self._knobs
            )
            for share in (0, 1, 0.5, 0.25)
        ]

    def _next_points(self, optimiser: Optimiser) -> list[Point]:
        outcomes = {
            point: Outcome(trial.figure(self._measure), self._excess(trial) + self._margin)
            for point, trial in self._outcomes.items()
        }
        return optimiser.next_points(outcomes, BATCH) if self._knobs else []

    def _undo_needless_changes(self, named: Mapping[str, Knob]) -> None:
        """Try the winner with each setting as it is today, and then with all such that did well."""
        if (best := self.best() or self.nearest()).excess == math.inf:
            return
        knobs = self._bench.knobs
        names = [n for n in best.changes if n in knobs and knobs[n].today in knobs[n].values]

        def without(undone: Sequence[str]) -> Changes:
            return {name: value for name, value in best.changes.items() if name not in undone}

        def is_as_good(name: str) -> bool:
            trial = self.trials.get(_key(without([name])))
            if trial is None or self._excess(trial) > max(best.excess, -self._margin):
                return False
            return self._score(trial) < self._score(best)

        self._try(each for name in names if _are_in_order(each := without([name]), named))
        if _are_in_order(together := without([*filter(is_as_good, names)]), named):
            self._try([together])

    def _sturdier(
        self, failed: Trial, sample: Sample, excess: float, optimiser: Optimiser
    ) -> Trial | None:
        """The best of a few other settings that holds on the sample on which this one failed."""
        self._refuted.add(_key(failed.changes))
        others = sorted(self._fit(), key=self._score)
        dearer = [
            next((each for each in others if self._score(each) >= self._score(failed) * x), None)
            for x in _DEARER
        ]
        self._margin = min(
            max(self._margin, excess - failed.excess), _AMPLE_SLACK - failed.excess, 0.9
        )
        self._try(map(self._changes_at, self._next_points(optimiser)))
        wider = sorted(self._fit(), key=self._score)[: BATCH - len(_DEARER)]
        finalists = [*{_key(x.changes): x for x in (*wider, *filter(None, dearer))}.values()]
        again = self._bench.run([(each.changes, sample) for each in finalists], may_stop=True)
        held = [each for each, there in zip(finalists, again, strict=True) if there.is_met]
        self._refuted |= {_key(each.changes) for each in finalists if each not in held}
        return min(held, key=self._score, default=None)

    def _try(self, wanted: Iterable[Changes]) -> None:
        new = [*{_key(x): x for x in wanted if _key(x) not in self.trials}.values()][
            : self._room(1)
        ]
        # Until something meets the expectations, any run may be the nearest result.
        may_stop = any(each.is_met for each in self.trials.values())
        self.add(self._bench.run([(changes, Sample()) for changes in new], may_stop))

    def _room(self, share: float) -> int:
        """How many more settings that share of the budget allows."""
        left = math.ceil(self.most_trials * share) - len(self.trials)
        return 0 if self._is_late(share) else max(left, 0)

    def _is_late(self, share: float) -> bool:
        return time.monotonic() - self._began_s > self._time_s * share

    def _changes_at(self, point: Point) -> Changes:
        pairs = ((knob, knob.values[at]) for knob, at in zip(self._knobs, point, strict=True))
        return {knob.name: value for knob, value in pairs if value != knob.today}

    def _fit(self) -> list[Trial]:
        kept = (trial for key, trial in self.trials.items() if key not in self._refuted)
        return [trial for trial in kept if self._excess(trial) + self._margin <= 0]

    def _excess(self, trial: Trial) -> float:
        """A setting whose cost is unknown cannot win."""
        is_unpriced = trial.result and trial.figure(self._measure) is None
        return math.inf if is_unpriced else trial.excess

    def _score(self, trial: Trial) -> float:
        if (cost := trial.figure(self._measure)) is None:
            return math.inf
        tightness = 1 - min(max(-trial.excess, 0) / _AMPLE_SLACK, 1)
        return cost * (1 + _PRICE_OF_SLACK * tightness + _PRICE_OF_A_CHANGE * len(trial.changes))


def _key(changes: Changes) -> object:
    return frozenset(changes.items())


def _generous_share(role: Role, generosity: float) -> float:
    """How far up its list of values a setting is, for a generosity from 0 to 1."""
    if role is Role.MOST:
        return 1
    if role is Role.LEAST:
        return generosity**3  # it is paid for all the time, so most good settings have little
    return 1 - generosity if role in (Role.TARGET, Role.HESITATE) else generosity


def _are_in_order(changes: Changes, knobs: Mapping[str, Knob]) -> bool:
    """Whether no minimum is above its maximum."""
    values = {name: changes.get(name, knob.today) for name, knob in knobs.items()}
    pairs = ((values[name], values[cap]) for name, knob in knobs.items() for cap in knob.at_most)
    return all(low is None or high is None or low <= high for low, high in pairs)
