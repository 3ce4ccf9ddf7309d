"""Gives one seed's verdict: whether the simulator did what real Ray did."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fakecluster.backends.protocol import Backend
from fakecluster.differential import runner, scenarios
from fakecluster.differential.cache import Cache
from fakecluster.differential.steps import Observation, Step, Transcript

AGREES = "agrees"
DIFFERS = "differs"
RACED = "raced"  # real Ray disagreed with itself


@dataclass(frozen=True)
class Difference:
    """One part of what was seen, after the step with this number (0: before any)."""

    step: int
    what: str
    real: str
    simulated: str


@dataclass(frozen=True)
class Verdict:
    seed: int
    cluster: str
    steps: list[str]
    result: str
    differences: list[Difference]  # after the first step that has any


def first_differences(real: Transcript, simulated: Transcript) -> list[Difference]:
    for number, pair in enumerate(zip(real.seen, simulated.seen, strict=False)):
        if pair[0] != pair[1]:
            at_rest = all(seen.at_rest for seen in pair)
            names = [f.name for f in dataclasses.fields(Observation)] if at_rest else ["at_rest"]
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
    """Real Ray goes first, and its results choose the steps. A difference must show twice."""
    spec = scenarios.draw_cluster(seed)
    transcript = cache.load(seed) if cache else None
    if transcript is None:
        transcript = runner.play(real(), spec, seed, functools.partial(scenarios.draw_step, seed))
        if cache:
            cache.save(seed, transcript)
    differences = first_differences(transcript, replay(simulated(), seed, transcript))
    result = AGREES
    if differences:
        last = differences[0].step
        so_far = Transcript(transcript.steps[:last], transcript.seen[: last + 1])
        again = replay(real(), seed, so_far, quiet_s=2 * runner.QUIET_S)
        result = DIFFERS if again == so_far else RACED
        if cache and result == RACED:
            cache.forget(seed)
    steps = [str(step) for step in transcript.steps]
    return Verdict(seed, scenarios.describe(spec), steps, result, differences)


def replay(
    backend: Backend, seed: int, script: Transcript, quiet_s: float = runner.QUIET_S
) -> Transcript:
    """Play the script's steps, for as long as the cluster looks as it did."""

    def next_step(done: Sequence[Step], seen: Observation) -> Step | None:
        on_course = len(done) < len(script.steps) and seen == script.seen[len(done)]
        return script.steps[len(done)] if on_course else None

    return runner.play(backend, scenarios.draw_cluster(seed), seed, next_step, quiet_s)


def _text(part: object) -> str:
    return "; ".join(map(str, part)) or "none" if isinstance(part, list) else str(part)
