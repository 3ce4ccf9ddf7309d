"""Looks for a run of the simulator that does all that real Ray did."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fakecluster.backends.protocol import Backend
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.tools.diff import runner
from fakecluster.tools.diff.observations import Observation
from fakecluster.tools.diff.runner import Transcript
from fakecluster.tools.diff.scenario_steps import Step
from fakecluster.tools.diff.timing import DrawnTiming, Timing

TRIES_PER_STEP = 60


@dataclass(frozen=True)
class _Seeds:
    """The simulator's seed, and a seed for each step's timing (0: as the step is written)."""

    seed: int
    timings: tuple[int, ...]

    def timing_of(self, index: int) -> Timing:
        return DrawnTiming(self.timings[index]) if self.timings[index] else Timing()


@dataclass(frozen=True)
class Closest:
    """The run that followed real Ray furthest, and how many runs were made in all."""

    transcript: Transcript
    runs: int


def closest_run(simulated: Callable[[], Backend], scenario: int, real: Transcript) -> Closest:
    """Search for a run that matches `real`, drawing anew from the first step that differs."""
    dice = stream(scenario, "differential search")
    seeds = _Seeds(0, (0,) * len(real.steps))
    best = _replay(simulated(), scenario, real, seeds)
    runs, tries = 1, 0
    while best != real and tries < TRIES_PER_STEP:
        runs, tries = runs + 1, tries + 1
        stuck = _matched(best, real) - 1  # the index of the step
        # An earlier step may have left a hidden difference, such as the order of joining.
        redraw_from = stuck if dice.random() < 0.75 else dice.randint(0, max(stuck, 0))
        timings = [
            dice.getrandbits(32) if index >= redraw_from else kept
            for index, kept in enumerate(seeds.timings)
        ]
        other = dataclasses.replace(seeds, timings=tuple(timings))
        if dice.random() < 0.6:
            other = dataclasses.replace(other, seed=runs)
        run = _replay(simulated(), scenario, real, other)
        if _matched(run, real) > _matched(best, real):
            best, seeds, tries = run, other, 0
        elif _matched(run, real) == _matched(best, real):
            seeds = other
    return Closest(best, runs)


def _matched(run: Transcript, real: Transcript) -> int:
    """How many observations are equal. A replay ends at the first that is not."""
    return len(run.seen) - (run.seen[-1] != real.seen[len(run.seen) - 1])


def _replay(backend: Backend, scenario: int, real: Transcript, seeds: _Seeds) -> Transcript:
    def next_step(done: Sequence[Step], seen: Observation) -> Step | None:
        on_course = len(done) < len(real.steps) and seen == real.seen[len(done)]
        return real.steps[len(done)] if on_course else None

    return runner.play(backend, scenario, next_step, seed=seeds.seed, timing_of=seeds.timing_of)
