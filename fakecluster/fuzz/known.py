"""Failures that are Ray's own and are described in docs/ray-behaviour.md."""

from __future__ import annotations

from typing import NamedTuple

from fakecluster.fuzz.runner import Failure
from fakecluster.fuzz.scenario import Scenario
from fakecluster.record.violations import RAY


class _Known(NamedTuple):
    title: str  # its heading in the docs
    autoscalers: tuple[str, ...]
    symptoms: tuple[str, ...]  # rule:detail
    needs: tuple[str, ...]  # the scenario has one of these words


_KNOWN = (
    _Known(
        "v1 waits for ever for a node that never joins",
        ("v1",),
        (
            "demand_met:never_joined",
            "idle_nodes_leave:never_joined",
            "idle_nodes_leave:pending_unneeded",
        ),
        ("NeverJoins",),
    ),
    _Known(
        "v1 keeps idle nodes for a group that can never be placed",
        ("v1",),
        ("idle_nodes_leave:pending_group",),
        ("placement_group",),
    ),
)


def known_as(autoscaler: str, scenario: Scenario, failure: Failure) -> str:
    """The title of the behaviour, or "" for a new one."""
    source = scenario.source()
    for known in _KNOWN if failure.at_fault == RAY else ():
        if (
            autoscaler in known.autoscalers
            and f"{failure.rule}:{failure.detail}" in known.symptoms
            and any(word in source for word in known.needs)
        ):
            return known.title
    return ""
