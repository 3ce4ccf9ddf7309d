"""Failures that are Ray's own and are described in docs/ray-behaviour.md."""

from __future__ import annotations

import re
from typing import NamedTuple

from fakecluster.rayside.versions import release
from fakecluster.record.violations import RAY
from fakecluster.tools.fuzz.runner import FuzzFailure
from fakecluster.tools.fuzz.written_test import FuzzCase


class _Known(NamedTuple):
    title: str  # its heading in the docs
    symptom: str  # a pattern for "autoscaler rule detail"
    trigger: str  # a pattern that the scenario or the failure's message must contain
    fixed_in: tuple[int, int] | None = None  # from this release of Ray on, it would be news


_MULTI_HOST = "A replica has several hosts."
_KNOWN = (
    _Known(
        "v1 waits for ever for a node that never joins",
        "v1 (demand_met|idle_nodes_leave) (never_joined|pending_unneeded)",
        "Ray has not started",
    ),
    _Known(
        "v1 runs nodes for a group that can never be placed",
        "v1 idle_nodes_leave (pending_group|idle_timeout|overdue|booting|pending_unneeded)",
        r"placement group .*\n +(no pool|a group is placed whole|STRICT_SPREAD needs)",
    ),
    _Known(
        "Removing a pool that has nodes makes rounds fail",
        "v[12] autoscaler_error .*",
        r"(?s)ConfigChange\(pools=\{('\w+'): None.*(KeyError|ValueError): \1",
    ),
    _Known(
        "Removing a pool that has nodes makes rounds fail",
        "v1 idle_nodes_leave ray_stopped",
        r"ValueError: '.*' is not in list",
    ),
    _Known(
        "A group that fits the live nodes may never be placed",
        "v[12] demand_met greedy_placement",
        "placement_group",
    ),
    _Known(
        "Work waits for ever on a node whose GPUs are partly in use",
        "v[12] demand_met fragmented",
        "GPU",
    ),
    _Known(
        "Raising a minimum in a full cluster makes v2's rounds fail",
        "v2 .*autoscaler_error.*",
        "upsert must be true",
    ),
    _Known(
        "Lowering a maximum during a launch makes v2's rounds fail",
        "v2 .*autoscaler_error.*",
        "from REQUESTED to RAY_STOP_REQUESTED",
    ),
    _Known(
        "v2 refuses a request that a larger pool could meet",
        "v2 demand_met request_refused",
        "request_resources",
    ),
    _Known(
        "v2 launches nothing for part of a multi-host replica",
        "v2 demand_met launch_lost",
        "v2 asked for part of a replica",
    ),
    _Known(
        "v1 replaces the pods of a multi-host group for ever",
        "v1 (demand_met|idle_nodes_leave) (booting|pending_unneeded|idle_timeout|overdue)",
        rf"(?s){_MULTI_HOST}.*After \d+ s, .*-\d\d",  # ten pods or more have been made
    ),
    _Known(
        "v1 keeps a machine on which Ray has ended",
        "v1 idle_nodes_leave (ray_stopped|termination_failed)",
        "keep_instance=True|FailedTermination",
        fixed_in=(2, 59),
    ),
)


def known_as(autoscaler: str, scenario: FuzzCase, failure: FuzzFailure) -> str:
    """The title of the behaviour, or "" for a new one."""
    symptom = f"{autoscaler} {failure.rule} {failure.detail}"
    account = f"{scenario.source()}\n{_MULTI_HOST * scenario.is_multi_host}\n{failure.message}"
    for known in _KNOWN if failure.at_fault == RAY else ():
        if known.fixed_in and release() >= known.fixed_in:
            continue
        if re.fullmatch(known.symptom, symptom) and re.search(known.trigger, account):
            return known.title
    return ""
