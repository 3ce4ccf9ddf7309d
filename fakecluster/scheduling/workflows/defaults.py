"""The system that a study uses unless it is given another. Its figures are made up."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence

from fakecluster.scheduling.workflows.centres import Centre, System, Vm
from fakecluster.scheduling.workflows.electricity import read_electricity_prices

# Power grows faster than speed, so that haste costs more for the same work.
VMS = (Vm(1, 0.2), Vm(1, 0.2), Vm(1.5, 0.36), Vm(2, 0.56), Vm(3, 1.05))

# Mean price, swing and dearest hour. The peaks are apart, so the cheapest centre changes.
_TARIFFS = {
    "north": (0.10, 0.03, 18),
    "east": (0.13, 0.07, 12),
    "south": (0.12, 0.06, 1),
    "west": (0.16, 0.04, 7),
}


def default_system(prices: str | os.PathLike[str] | None = None, vms: Sequence[Vm] = VMS) -> System:
    """Four centres, or one for each column of the file `prices`, that each have `vms`."""
    if prices is None:
        hourly = {name: _daily_wave(*tariff) for name, tariff in _TARIFFS.items()}
    else:
        hourly = read_electricity_prices(prices)
    return System([Centre(name, vms, usd_per_kwh) for name, usd_per_kwh in hourly.items()])


def _daily_wave(mean: float, swing: float, peak_hour: int) -> list[float]:
    angles = (math.tau * (hour - peak_hour) / 24 for hour in range(24))
    return [round(mean + swing * math.cos(angle), 3) for angle in angles]
