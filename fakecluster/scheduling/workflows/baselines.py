"""Baseline policies. A policy takes a Decision and returns the number of a VM."""

from __future__ import annotations

from collections.abc import Callable

from fakecluster.scheduling.workflows.board import Decision, lateness_s
from fakecluster.sim.kernel.random_streams import stream

Policy = Callable[[Decision], int]

BUILT_IN = ("random", "earliest-finish", "heft", "cheapest-on-time", "learned")


def random_policy(seed: int) -> Policy:
    draws = stream(seed, "workflows/policy")
    return lambda decision: draws.randrange(len(decision.finish_s))


def earliest_finish(decision: Decision) -> int:
    return decision.finish_s.index(min(decision.finish_s))


def cheapest_on_time(decision: Decision) -> int:
    """The cheapest VM that meets the sub-deadline or, if none does, the earliest to finish."""
    sub_deadline_s = decision.sub_deadline_s
    on_time = [
        # Rounded, so that equal costs tie wherever in the hour they fall, and the sooner wins.
        (round(decision.cost_usd[vm], 12), finish_s, vm)
        for vm, finish_s in enumerate(decision.finish_s)
        if not lateness_s(finish_s, sub_deadline_s)
    ]
    return min(on_time)[2] if on_time else earliest_finish(decision)
