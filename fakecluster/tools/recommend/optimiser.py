"""Chooses which settings to try next, by Bayesian optimisation under a constraint.

scikit-learn's Gaussian processes model the cost, and how far the expectations are missed. The
next point is the one whose likely saving, times its chance of meeting them, is greatest. Optuna's
sampler of this kind needs torch, and its default one is far less exact after so few runs.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from threadpoolctl import threadpool_limits

Point = tuple[int, ...]  # for each setting, the place of its value in the list of its values

_BEST_POINTS = 4  # around which new ones are drawn
_DRAWS = 300  # around each
_MOVED_SETTINGS = 2.2  # in one draw, on average
_WORST_EXCESS = 3  # a greater miss says no more about where the limit lies


class Outcome(NamedTuple):
    """`excess` is above 0 if an expectation is missed. A run that did not finish has no cost."""

    cost: float | None
    excess: float


class Optimiser:
    """The same seed and outcomes give the same points. `sizes` count each setting's values."""

    def __init__(
        self, sizes: Sequence[int], is_allowed: Callable[[Point], bool], seed: int
    ) -> None:
        self._sizes, self._is_allowed = sizes, is_allowed
        self._last = np.array(sizes) - 1
        self._dice = np.random.default_rng(seed)
        # With longer length scales, a few runs can make it sure that a setting has no effect.
        shape = kernels.Matern([0.7] * len(sizes), (0.15, 3), nu=2.5)
        noise = kernels.WhiteKernel(1e-3, (1e-5, 0.1))
        self._kernel = kernels.ConstantKernel(1, (0.1, 30)) * shape + noise
        self.hope = math.inf  # the share of the cost that the last points were expected to save

    def next_points(self, outcomes: Mapping[Point, Outcome], count: int) -> list[Point]:
        """At most `count` new points, to run at once. There are none if all have been tried."""
        candidates = [each for each in self._candidates(outcomes) if each not in outcomes]
        candidates = [*filter(self._is_allowed, dict.fromkeys(candidates))]
        priced = {point: cost for point, (cost, _) in outcomes.items() if cost}
        if len(candidates) <= count or len(priced) < 2:
            return [candidates[at] for at in self._dice.permutation(len(candidates))[:count]]
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a setting may have no effect
            return self._most_promising(outcomes, priced, candidates, count)

    def _candidates(self, outcomes: Mapping[Point, Outcome]) -> list[Point]:
        if math.prod(self._sizes) <= _BEST_POINTS * _DRAWS:
            return list(itertools.product(*map(range, self._sizes)))
        ranked = sorted(outcomes, key=lambda p: (max(outcomes[p].excess, 0), outcomes[p].cost or 0))
        centres = np.repeat(ranked[:_BEST_POINTS], _DRAWS, axis=0)
        reach = np.maximum(self._last * self._dice.uniform(0, 0.5, (len(centres), 1)), 1)
        is_moved = self._dice.random(centres.shape) < _MOVED_SETTINGS / len(self._sizes)
        moved = centres + np.round(self._dice.normal(0, reach) * is_moved)
        return [*map(tuple, np.clip(moved, 0, self._last).astype(int).tolist())]

    def _most_promising(
        self,
        outcomes: Mapping[Point, Outcome],
        priced: Mapping[Point, float],
        candidates: list[Point],
        count: int,
    ) -> list[Point]:
        costs = _Model(self._scaled(priced), np.log([*priced.values()]), self._kernel)
        misses = np.minimum([each.excess for each in outcomes.values()], _WORST_EXCESS)
        flattened = np.sign(misses) * np.log1p(2 * np.abs(misses))
        excesses = _Model(self._scaled(outcomes), flattened, self._kernel)
        met = [cost for point, cost in priced.items() if outcomes[point].excess <= 0]
        best = math.log(min(met)) if met else None
        places, chosen = self._scaled(candidates), list[int]()
        for _ in range(count):
            (cost, cost_spread), (excess, spread) = costs.predict(places), excesses.predict(places)
            worth = norm.cdf(-excess / spread)
            if best is not None:
                z = (best - cost) / cost_spread
                worth *= cost_spread * (z * norm.cdf(z) + norm.pdf(z))
            worth[chosen] = -1
            if not chosen:
                self.hope = float(worth.max()) if met else math.inf
            chosen.append(at := int(worth.argmax()))
            # Its run has not been made yet. Believing the models spreads the points of a batch.
            costs.assume(places[at], cost[at])
            excesses.assume(places[at], excess[at])
            if best is not None and excess[at] <= 0:
                best = min(best, cost[at])
        return [candidates[at] for at in chosen]

    def _scaled(self, points: Mapping[Point, object] | list[Point]) -> Any:
        return np.array(list(points)) / np.maximum(self._last, 1)


class _Model:
    """A Gaussian process over one figure. The parameters of its kernel are fitted once."""

    def __init__(self, places: Any, figures: Any, kernel: Any) -> None:
        self._places, self._mean, self._unit = places, figures.mean(), figures.std() or 1
        self._figures = (figures - self._mean) / self._unit
        self._process = GaussianProcessRegressor(kernel).fit(places, self._figures)
        self._kernel = self._process.kernel_

    def predict(self, places: Any) -> tuple[Any, Any]:
        """The mean and the standard deviation at each."""
        mean, spread = self._process.predict(places, return_std=True)
        return self._mean + mean * self._unit, spread * self._unit

    def assume(self, place: Any, figure: float) -> None:
        self._places = np.vstack([self._places, place])
        self._figures = np.append(self._figures, (figure - self._mean) / self._unit)
        self._process = GaussianProcessRegressor(self._kernel, optimizer=None)
        self._process.fit(self._places, self._figures)
