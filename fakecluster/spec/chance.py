"""Times that a run's seed decides: when work arrives, and how long it takes."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

_Z_95 = statistics.NormalDist().inv_cdf(0.95)
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Spread:
    """A duration with this median and 95th percentile. It is log-normal, or fixed if they agree."""

    p50_s: float = 0
    p95_s: float = 0

    @property
    def is_fixed(self) -> bool:
        return self.p50_s == self.p95_s

    def draw_s(self, chance: random.Random) -> float:
        if self.is_fixed:
            return self.p50_s
        return self.p50_s * math.exp(chance.gauss(0, math.log(self.p95_s / self.p50_s) / _Z_95))


@dataclass(frozen=True)
class Rate:
    """Arrivals up to `until_s`. Each step is a time, and how many come in a second from then on."""

    steps: tuple[tuple[float, float], ...]
    until_s: float
    is_even: bool = False  # or else they are a Poisson process

    @property
    def expected(self) -> float:
        return sum((end_s - start_s) * rate for start_s, end_s, rate in self._spans())

    def times_s(self, chance: random.Random, scale: float = 1) -> Iterator[float]:
        """Yield when each one arrives.

        A gap is measured in expected arrivals and may span steps, so that cutting a rate into
        more steps changes nothing.
        """
        gap = 0 if self.is_even else chance.expovariate(1)
        for start_s, end_s, unscaled in self._spans():
            rate = unscaled * scale
            expected = rate and (end_s - start_s) * rate
            while gap < expected - _ROUNDING:
                yield start_s + max(gap, 0) / rate
                gap += 1 if self.is_even else chance.expovariate(1)
            gap -= expected

    def _spans(self) -> Iterator[tuple[float, float, float]]:
        ends_s = [*(at_s for at_s, _ in self.steps[1:]), self.until_s]
        return ((at_s, end_s, rate) for (at_s, rate), end_s in zip(self.steps, ends_s, strict=True))
