"""Gives one seed's verdict: whether what real Ray did is among what the simulator does."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from fakecluster.backends.protocol import Backend
from fakecluster.tools.cache import Cache
from fakecluster.tools.diff import runner, scenarios
from fakecluster.tools.diff.matching_run import closest_run
from fakecluster.tools.diff.observations import Observation
from fakecluster.tools.diff.observer import QUIET_S
from fakecluster.tools.diff.runner import Transcript

AGREES = "agrees"
DIFFERS = "differs"
RACED = "raced"  # only real Ray's second take is among the simulator's runs


@dataclass(frozen=True)
class Difference:
    """One part of what was seen, after the step with this number (0: before any)."""

    step: int
    what: str
    real: str
    simulated: str


@dataclass(frozen=True)
class Verdict:
    """How a scenario compared. The steps, differences and runs are of real Ray's first take."""

    seed: int
    cluster: str
    steps: list[str]
    result: str
    differences: list[Difference]  # from the closest run, after the first step that has any
    simulator_runs: int


def first_differences(real: Transcript, simulated: Transcript) -> list[Difference]:
    for number, pair in enumerate(zip(real.seen, simulated.seen, strict=False)):
        if pair[0] != pair[1]:
            names = [field.name for field in dataclasses.fields(Observation)]
            parts = {name: [getattr(seen, name) for seen in pair] for name in names}
            return [
                Difference(number, name.replace("_", " "), _text(one), _text(other))
                for name, (one, other) in parts.items()
                if one != other
            ]
    return []


def compare(
    seed: int,
    real: Callable[[], Backend],
    simulated: Callable[[], Backend],
    cache: Cache | None = None,
) -> Verdict:
    """Real Ray goes first, and its results choose the steps. A difference gets a second take."""
    first = record(seed, 1, real, cache)
    closest = closest_run(simulated, seed, first)
    differences = first_differences(first, closest.transcript)
    result = AGREES
    if differences:
        second = record(seed, 2, real, cache)
        is_among = second != first and closest_run(simulated, seed, second).transcript == second
        result = RACED if is_among else DIFFERS
    steps = [str(step) for step in first.steps]
    return Verdict(seed, scenarios.describe(seed), steps, result, differences, closest.runs)


def record(seed: int, take: int, real: Callable[[], Backend], cache: Cache | None) -> Transcript:
    """What real Ray does in a scenario. The second take waits twice as long for rest."""
    key = f"ray-{version('ray')}-seed-{seed}-take-{take}"
    transcript = Transcript.from_data(seed, cache.get(key)) if cache else None
    if transcript is None:
        next_step = functools.partial(scenarios.draw_step, seed)
        transcript = runner.play(real(), seed, next_step, quiet_s=take * QUIET_S)
        if cache:
            cache.put(key, transcript.as_data(seed))
    return transcript


def _text(part: object) -> str:
    return "; ".join(map(str, part)) or "none" if isinstance(part, list) else str(part)
