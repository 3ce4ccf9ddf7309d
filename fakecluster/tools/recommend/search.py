"""Searches for the cheapest settings, and checks the winner on samples that it has not seen."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fakecluster.tools.recommend.editing import Changes
from fakecluster.tools.recommend.knobs import Knob, Role
from fakecluster.tools.recommend.optimiser import Optimiser, Outcome, Point
from fakecluster.tools.recommend.samples import Sample
from fakecluster.tools.recommend.trials import Bench, Trial

_BATCH = 8  # not the number of cores, so that every machine gives the same answer
_TRIALS_PER_KNOB, _LEAST_TRIALS = 18, 60
# The share of the budget that may be spent on finding the first winner, the second and the third.
_SHARES = (0.55, 0.75, 0.9)
_LEAST_HOPE = 0.005  # the search ends when it expects to save a smaller share of the cost
_MUCH_HOPE = 0.02
_SAMPLES, _MUST_HOLD = 5, 4  # a winner is checked on so many, and must hold on so many
# What a setting may cost more for having _AMPLE_SLACK, and for each value that it leaves alone.
_PRICE_OF_SLACK, _AMPLE_SLACK, _PRICE_OF_A_CHANGE = 0.012, 0.3, 0.002
_PRICE_OF_A_LOWER_CAP = 0.008  # one that fits this sample exactly fails on the next busier one
# A run bills a pool's minimum only until its end, but an idle timeout in full. So that a minimum
# never wins by that, it is charged for as long again as the longest timeout that we try.
_STANDING_HOURS = 2
_DEARER = (1, 1.01, 1.03, 1.06, 1.1, 1.2, 1.5)  # the rivals of a winner that failed its check


@dataclass(frozen=True)
class Budget:
    """How many settings to try, and for how long. None leaves that to the search."""

    trials: int | None = None
    time_s: float | None = None


@dataclass(frozen=True)
class Check:
    """A winner, and its trials on samples that had no part in choosing it."""

    winner: Trial
    unseen: Mapping[Sample, Trial]

    @property
    def held(self) -> int:
        return sum(each.is_met for each in self.unseen.values())


class Search:
    """Varies `knobs` to lower the figure `measure`. `named` are all that the file has."""

    def __init__(
        self,
        bench: Bench,
        knobs: Sequence[Knob],
        named: Mapping[str, Knob],
        measure: str,
        budget: Budget,
        began_s: float,
    ) -> None:
        self.trials: dict[object, Trial] = {}  # on the user's own sample
        self.checks: list[Check] = []
        self.stage = "searching"
        self.is_cut_short = False  # by the budget, while there was hope of a clear saving
        self._bench, self._knobs, self._named, self._measure = bench, knobs, named, measure
        self._most_trials = budget.trials or max(_LEAST_TRIALS, _TRIALS_PER_KNOB * len(knobs))
        self._began_s = began_s
        self._time_s = math.inf if budget.time_s is None else budget.time_s
        self._at_points: dict[Point, Trial] = {}
        self._margin = 0.0  # the slack that a setting needs here, to hold on other samples
        self._refuted: set[Trial] = set()
        sizes = [len(knob.values) for knob in knobs]
        self._optimiser = Optimiser(sizes, self._is_allowed, bench.today.seed)

    def add(self, trials: Iterable[Trial]) -> None:
        """Take note of those that change only the settings that are searched."""
        for trial in (each for each in trials if each.changes.keys() <= set(self._knobs)):
            self.trials[_key(trial.changes)] = trial
            pairs = [(knob, trial.changes.get(knob, knob.today)) for knob in self._knobs]
            if all(value in knob.values for knob, value in pairs):
                self._at_points[tuple(knob.values.index(value) for knob, value in pairs)] = trial

    def run(self) -> Check:
        """The winner that held most often. If there is none, the nearest result, unchecked."""
        self._try(map(self._changes_at, filter(self._is_allowed, self._first_points())))
        self._improve(_SHARES[0])
        if self._best() is None:
            self._improve(_SHARES[-1])
        self._undo_needless_changes()
        winner = self._best()
        self.stage = "checking on other samples"
        while winner:
            first = 1 + len(self.checks) * _SAMPLES
            samples = [Sample(number) for number in range(first, first + _SAMPLES)]
            trials = self._bench.run([(winner.changes, sample) for sample in samples])
            self.checks.append(check := Check(winner, dict(zip(samples, trials, strict=True))))
            if check.held >= _MUST_HOLD or len(self.checks) == len(_SHARES) or self._is_late(1):
                break
            winner = self._sturdier(check)
        return max(self.checks, key=lambda each: each.held, default=Check(self._nearest(), {}))

    def _first_points(self) -> list[Point]:
        """A lean setting, a generous one, and two between. Caps are high in all."""
        return [
            tuple(round(_place(knob, generosity) * (len(knob.values) - 1)) for knob in self._knobs)
            for generosity in (0, 1, 0.5, 0.25)
        ]

    def _improve(self, share: float) -> None:
        """Try what the optimiser proposes, until it has no hope or that share of the budget."""
        while self._knobs:
            outcomes = {
                point: Outcome(self._cost(trial), self._excess(trial) + self._margin)
                for point, trial in self._at_points.items()
            }
            points = self._optimiser.next_points(outcomes, _BATCH)
            is_explored = len(self.trials) >= self._most_trials * _SHARES[0] / 2
            hope = self._optimiser.hope if is_explored else math.inf
            room = self._room(share)
            self.is_cut_short = bool(points) and not room and hope > _MUCH_HOPE
            if not (points and room) or hope < _LEAST_HOPE:
                return
            self._try(map(self._changes_at, points[:room]))

    def _undo_needless_changes(self) -> None:
        """Try the winner with each setting as it is today, and then with all such that did well."""
        best = self._best() or self._nearest()
        knobs = [x for x in self._knobs if x in best.changes and x.today in x.values]

        without = functools.partial(_without, best.changes)

        def is_needless(knob: Knob) -> bool:
            trial = self.trials.get(_key(without([knob])))
            if trial is None or self._excess(trial) > max(best.excess, -self._margin):
                return False
            return self._score(trial) < self._score(best)

        self._try(filter(self._are_in_order, (without([knob]) for knob in knobs)))
        self._try(filter(self._are_in_order, [without([*filter(is_needless, knobs)])]))

    def _sturdier(self, check: Check) -> Trial | None:
        """The best of a few rivals that holds on the hardest sample that a winner must pass."""
        failed, unseen = check.winner, check.unseen
        hard = sorted(unseen, key=lambda sample: unseen[sample].excess)[_MUST_HOLD - 1]
        self._refuted.add(failed)
        rivals = self._fit()
        # That sample used up more of what is allowed than the user's own. So would a rival's.
        used_here, used_there = 1 + failed.excess, 1 + unseen[hard].excess
        if used_here and used_there < math.inf:
            self._margin = max(self._margin, 1 - used_here / used_there)
            self._improve(_SHARES[len(self.checks)])
        finalists = self._fit()[:2]
        for factor in _DEARER:
            least = self._score(failed) * factor
            finalists += [each for each in rivals if self._score(each) >= least][:1]
        finalists = sorted(dict.fromkeys(self._with_caps_restored(finalists)), key=self._score)
        again = self._bench.run([(each.changes, hard) for each in finalists], may_stop=True)
        held = [each for each, there in zip(finalists, again, strict=True) if there.is_met]
        self._refuted.update(each for each in finalists if each not in held)
        return next(iter(held), None)

    def _with_caps_restored(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Yield each, or in its place the same with today's caps, if that is the better one."""
        twins = [_without(each.changes, _lowered_caps(each.changes)) for each in trials]
        self._try(filter(self._are_in_order, twins))
        for trial, changes in zip(trials, twins, strict=True):
            twin = self.trials.get(_key(changes), trial)
            is_fit = self._excess(twin) <= 0 and twin not in self._refuted
            yield min(trial, twin, key=self._score) if is_fit else trial

    def _try(self, wanted: Iterable[Changes]) -> None:
        new = {_key(each): each for each in wanted if _key(each) not in self.trials}
        # Until something meets the expectations, any run may be the nearest result.
        may_stop = any(self._excess(each) <= 0 for each in self.trials.values())
        own = [(changes, Sample()) for changes in new.values()]
        self.add(self._bench.run(own[: self._room(1)], may_stop))

    def _room(self, share: float) -> int:
        """How many more settings that share of the budget allows."""
        left = math.ceil(self._most_trials * share) - len(self.trials)
        return 0 if self._is_late(share) else max(left, 0)

    def _is_late(self, share: float) -> bool:
        return time.monotonic() - self._began_s > self._time_s * share

    def _changes_at(self, point: Point) -> Changes:
        pairs = ((knob, knob.values[at]) for knob, at in zip(self._knobs, point, strict=True))
        return {knob: value for knob, value in pairs if value != knob.today}

    def _is_allowed(self, point: Point) -> bool:
        return self._are_in_order(self._changes_at(point))

    def _are_in_order(self, changes: Changes) -> bool:
        """Whether no minimum is above its maximum."""
        values = {name: changes.get(knob, knob.today) for name, knob in self._named.items()}
        pairs = ((values[x.name], values[cap]) for x in self._named.values() for cap in x.at_most)
        return all(low is None or high is None or low <= high for low, high in pairs)

    def _fit(self) -> list[Trial]:
        """Those that meet the expectations with the margin, the best first."""
        kept = (trial for trial in self.trials.values() if trial not in self._refuted)
        return sorted((x for x in kept if self._excess(x) + self._margin <= 0), key=self._score)

    def _best(self) -> Trial | None:
        return next(iter(self._fit()), None)

    def _nearest(self) -> Trial:
        """The finished run that misses by least. Among near equals, the cheapest."""
        finished = [each for each in self.trials.values() if each.result]
        least = max(min(each.excess for each in finished), 0)
        near = [each for each in finished if each.excess <= least * 1.02]
        return min(near, key=lambda each: (self._score(each), len(each.changes)))

    def _excess(self, trial: Trial) -> float:
        """A setting whose cost is unknown cannot win."""
        return math.inf if trial.result and self._cost(trial) is None else trial.excess

    def _cost(self, trial: Trial) -> float | None:
        figure = trial.figure(self._measure)
        return figure and figure + _STANDING_HOURS * trial.standing(self._measure)

    def _score(self, trial: Trial) -> float:
        if (cost := self._cost(trial)) is None:
            return math.inf
        tightness = 1 - min(max(-trial.excess, 0) / _AMPLE_SLACK, 1)
        factor = 1 + _PRICE_OF_SLACK * tightness + _PRICE_OF_A_CHANGE * len(trial.changes)
        factor += _PRICE_OF_A_LOWER_CAP * len(_lowered_caps(trial.changes))
        return max(cost, 1e-9) * factor  # even among settings that are free


def _key(changes: Changes) -> object:
    return frozenset(changes.items())


def _without(changes: Changes, undone: Sequence[Knob]) -> Changes:
    return {knob: value for knob, value in changes.items() if knob not in undone}


def _lowered_caps(changes: Changes) -> list[Knob]:
    """Those that are below today's, where today's is one of the values to try."""
    caps = (knob for knob in changes if knob.role is Role.MOST and knob.today in knob.values)
    return [knob for knob in caps if changes[knob] < knob.today]


def _place(knob: Knob, generosity: float) -> float:
    """How far up its list of values a setting is, for a generosity from 0 to 1."""
    if knob.role is Role.MOST:
        return 1
    if knob.role is Role.LEAST:
        return generosity**3  # it is paid for all the time, so most good settings have little
    return 1 - generosity if knob.role in (Role.TARGET, Role.HESITATE) else generosity
