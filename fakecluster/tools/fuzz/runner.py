"""Runs one scenario twice, with and without quiet ticks, and says what it broke."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fakecluster.errors import AutoscalerError, InvariantViolation
from fakecluster.record.events import Event
from fakecluster.record.violations import RAY, SIMULATOR
from fakecluster.tools.fuzz.written_test import FuzzCase

SKIPPING = "skipping_is_exact"
_FRAME = re.compile(r'^  File "(.*)", line \d+, in (\S+)', re.MULTILINE)


@dataclass(frozen=True)
class FuzzFailure:
    """What went wrong in one case. Those with the same `key` count as one finding."""

    rule: str
    at_fault: str
    detail: str
    message: str

    @property
    def key(self) -> tuple[str, str, str]:
        return self.rule, self.at_fault, self.detail


def run_scenario(scenario: FuzzCase) -> FuzzFailure | None:
    skipping, failure = _play(scenario, exact=False)
    if failure and failure.at_fault == SIMULATOR:
        return failure
    exact, _ = _play(scenario, exact=True)  # also before Ray is blamed
    if skipping == exact:
        return failure
    pairs = zip([*skipping, "nothing"], [*exact, "nothing"], strict=False)
    without, with_all = next(pair for pair in pairs if pair[0] != pair[1])
    message = f"With quiet ticks skipped: {without}\nWith exact=True:          {with_all}"
    return FuzzFailure(SKIPPING, SIMULATOR, "", message)


def as_test(scenario: FuzzCase, rule: str) -> str:
    """A pytest file that fails as the scenario did."""
    if rule != SKIPPING:
        return scenario.source(f"test_{rule}")
    play = replace(
        scenario,
        settings=(*scenario.settings, "exact=exact"),
        steps=(*scenario.steps[:-1], "cluster.advance(1200)", "return cluster.events()"),
    )
    test = f"def test_{rule}():\n    assert play(exact=False) == play(exact=True)\n"
    return f"{play.source('play(exact)')}\n\n{test}".replace("play(exact)()", "play(exact)")


def _play(scenario: FuzzCase, exact: bool) -> tuple[Sequence[Event], FuzzFailure | None]:
    clusters: list[Any] = []
    watched = replace(scenario, steps=("clusters.append(cluster)", *scenario.steps))
    namespace: dict[str, Any] = {"__name__": "fuzzed_scenario", "clusters": clusters}
    exec(compile(watched.source("play", exact), "fuzzed_scenario.py", "exec"), namespace)
    failure = None
    try:
        namespace["play"]()
    except InvariantViolation as error:
        failure = FuzzFailure(error.rule, error.at_fault, error.cause, str(error))
    except AutoscalerError as error:
        path, function = _FRAME.findall(str(error))[-1]
        at_fault = RAY if "/ray/" in path else SIMULATOR
        failure = FuzzFailure("autoscaler_error", at_fault, function, str(error))
    except Exception as error:
        function = traceback.extract_tb(error.__traceback__)[-1].name
        failure = FuzzFailure("exception", SIMULATOR, function, traceback.format_exc())
    return clusters[0].events() if clusters else (), failure
