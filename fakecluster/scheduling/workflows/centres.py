"""Data centres: their VMs, their electricity prices and the links between them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from fakecluster.errors import InputError, Problem
from fakecluster.spec.units import is_amount

HOUR_S = 3600
MAX_VMS = 1000
MAX_USD_PER_KWH = 1e6
_SPEEDS = (1e-3, 1e6)
_MAX_POWER_KW = 1e6


@dataclass(frozen=True)
class Vm:
    """A machine that runs one task at a time, and draws `power_kw` only while it does."""

    speed: float
    power_kw: float

    def __post_init__(self) -> None:
        low, high = _SPEEDS
        if not (is_amount(self.speed) and low <= self.speed <= high):
            remedy = f"Give a number from {low:g} to {high:,.0f}."
            raise InputError(Problem("Vm", f"speed is {self.speed!r}.", remedy))
        if not (is_amount(self.power_kw) and self.power_kw <= _MAX_POWER_KW):
            remedy = f"Give a number from 0 to {_MAX_POWER_KW:,.0f}."
            raise InputError(Problem("Vm", f"power_kw is {self.power_kw!r}.", remedy))


@dataclass(frozen=True)
class Centre:
    """VMs that share a price for each hour. The prices start at time 0 and repeat."""

    name: str
    vms: Sequence[Vm]
    usd_per_kwh: Sequence[float]

    def __post_init__(self) -> None:
        object.__setattr__(self, "vms", tuple(self.vms))
        object.__setattr__(self, "usd_per_kwh", tuple(map(float, self.usd_per_kwh)))
        source = f"Centre {self.name!r}"
        if not self.vms:
            raise InputError(Problem(source, "it has no VMs.", "Give it at least one."))
        if not self.usd_per_kwh or not all(abs(p) <= MAX_USD_PER_KWH for p in self.usd_per_kwh):
            remedy = f"Give one for each hour, within {MAX_USD_PER_KWH:,.0f} of zero."
            raise InputError(Problem(source, "a price is missing or out of range.", remedy))

    def usd_per_kw(self, start_s: float, finish_s: float) -> float:
        """What it costs to draw one kilowatt between two times."""
        prices = self.usd_per_kwh
        first, last = int(start_s // HOUR_S), int(finish_s // HOUR_S)
        if first == last:
            return prices[first % len(prices)] * (finish_s - start_s) / HOUR_S
        head = prices[first % len(prices)] * (first + 1 - start_s / HOUR_S)
        tail = prices[last % len(prices)] * (finish_s / HOUR_S - last)
        if last == first + 1:
            return head + tail
        return head + tail + (self._sum_before(last) - self._sum_before(first + 1))

    def _sum_before(self, hour: int) -> float:
        cycles, rest = divmod(hour, len(self.usd_per_kwh))
        return cycles * self._running_sums[-1] + self._running_sums[rest]

    @functools.cached_property
    def _running_sums(self) -> list[float]:
        return list(itertools.accumulate(self.usd_per_kwh, initial=0.0))


@dataclass(frozen=True)
class System:
    """Centres, and the bandwidth between two VMs of the same centre or of different ones.

    VMs are numbered from 0 through all the centres in order.
    """

    centres: Sequence[Centre]
    _: KW_ONLY
    within_bytes_per_s: float = 1.25e9
    between_bytes_per_s: float = 125e6

    def __post_init__(self) -> None:
        object.__setattr__(self, "centres", tuple(self.centres))
        problems = [
            Problem("System", f"{name} is {value!r}.", "Give a finite number of 1 or more.")
            for name in ("within_bytes_per_s", "between_bytes_per_s")
            if not (is_amount(value := getattr(self, name)) and value >= 1)
        ]
        if not 0 < len(self.vms) <= MAX_VMS:
            cause = f"there are {len(self.vms):,} VMs."
            problems.append(Problem("System", cause, f"Give it 1 to {MAX_VMS:,} in all."))
        if len({centre.name for centre in self.centres}) < len(self.centres):
            problems.append(Problem("System", "two centres have one name.", "Rename one."))
        if problems:
            raise InputError(*problems)

    @functools.cached_property
    def vms(self) -> tuple[Vm, ...]:
        return tuple(vm for centre in self.centres for vm in centre.vms)

    @functools.cached_property
    def addresses(self) -> tuple[tuple[int, int], ...]:
        """For each VM, its centre's number and its own number within that centre."""
        return tuple(
            (number, within)
            for number, centre in enumerate(self.centres)
            for within in range(len(centre.vms))
        )

    @functools.cached_property
    def bytes_per_s(self) -> list[list[float]]:
        """The bandwidth from each VM to each VM: infinite to itself."""

        def link(source: tuple[int, int], target: tuple[int, int]) -> float:
            if source == target:
                return math.inf
            return self.within_bytes_per_s if source[0] == target[0] else self.between_bytes_per_s

        return [[link(source, target) for target in self.addresses] for source in self.addresses]

    @functools.cached_property
    def links(self) -> list[float]:
        """The bandwidth of each pair of different VMs."""
        return [link for source, row in enumerate(self.bytes_per_s) for link in row[:source]]

    @functools.cached_property
    def mean_speed(self) -> float:
        return math.fsum(vm.speed for vm in self.vms) / len(self.vms)

    @functools.cached_property
    def mean_bytes_per_s(self) -> float:
        return math.fsum(self.links) / len(self.links) if self.links else math.inf
