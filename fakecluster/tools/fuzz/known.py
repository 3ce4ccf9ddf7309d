"""Failures that are Ray's own, as docs/ray-behaviour.md describes them.

Each is known only where it was raised or by its cause, and only on the releases that have it. So a
bug that comes back after its fix is news.
"""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from fakecluster.rayside.versions import release
from fakecluster.record.violations import RAY
from fakecluster.tools.fuzz.runner import FuzzFailure
from fakecluster.tools.fuzz.written_test import FuzzCase


class _Known(NamedTuple):
    title: str  # as the docs have it
    symptom: str  # a pattern for "autoscaler rule where"
    said: str = ""  # a pattern that the failure's message must contain
    done: str = ""  # one that the scenario must contain
    since: tuple[float, float] = (0, 0)
    fixed_in: tuple[float, float] = (math.inf, 0)


_TRANSITION = "v2 autoscaler_error _update_instance"
_SLOW = "(pending_unneeded|idle_timeout|overdue|booting)"
_REMOVAL = r"ConfigChange\(pools=\{'\w+': None"
_OPEN = (
    _Known(
        "v1 waits for ever for a node that never joins",
        "v1 (demand_met|idle_nodes_leave) (never_joined|pending_unneeded)",
        said="Ray has not started",
        done="NeverJoins",
    ),
    _Known(
        "v1 runs nodes for a group that can never be placed",
        f"v1 idle_nodes_leave (pending_group|{_SLOW})",
        said=r"placement group .*\n +(no pool|a group is placed whole|STRICT_SPREAD needs)",
    ),
    _Known(
        "v1 replaces the pods of a multi-host group for ever",
        f"v1 ((demand_met|idle_nodes_leave) {_SLOW}|launch_is_needed|stays_settled)",
        done="several hosts",
    ),
    _Known(
        "Removing a pool that has nodes makes rounds fail",
        "v1 autoscaler_error (_get_nodes_needed_for_request_resources|_worker_group_index)"
        "|v2 autoscaler_error (_enforce_max_workers_per_type|_initialize_scale_request)",
        done=_REMOVAL,
    ),
    _Known(
        "A group that fits the live nodes may never be placed",
        "v[12] (demand_met greedy_placement|idle_nodes_leave pending_group)",
        said="places one bundle after another",
    ),
    _Known(
        "Work waits for ever on a node whose GPUs are partly in use",
        "v[12] demand_met fragmented",
        said="GPU",
    ),
    _Known(
        "Raising a minimum in a full cluster makes v2's rounds fail",
        "v2 autoscaler_error _create_instance",
        said="upsert must be true",
    ),
    _Known(
        "Lowering a maximum during a launch makes v2's rounds fail",
        _TRANSITION,
        said="from REQUESTED to RAY_STOP_REQUESTED",
    ),
    _Known(
        "Lowering a maximum under stale reports makes v2's rounds fail",
        _TRANSITION,
        said="from RAY_STOP_REQUESTED to RAY_STOP_REQUESTED",
    ),
    _Known(
        "v2 refuses a request that a larger pool could meet",
        "v2 demand_met request_refused",
    ),
    _Known(
        "v2 launches nothing for part of a multi-host replica",
        "v2 (demand_met launch_lost|idle_nodes_leave pending_group)",
        said="v2 asked for part of a replica",
    ),
    _Known(
        "v2 launches nothing for part of a multi-host replica",
        "v2 launch_is_answered",
        said="several hosts",
    ),
    _Known(
        "v2 keeps to a pool that refuses its launches",
        "v2 equal_pool_is_tried",
        said="has refused",
    ),
    _Known(
        "v2 never counts a node that joins before its pod is listed",
        "v2 (metrics_agree|launch_is_answered)",
        done="StalePodList",
    ),
)
_FIXED = (
    _Known(
        "v2 keeps to a pool whose nodes never start",
        "v2 equal_pool_is_tried",
        said="has timed out",
        fixed_in=(2, 53),
    ),
    _Known(
        "request_resources makes every round of v1 fail",
        "v1 autoscaler_error .*",
        said="unhashable type: 'dict'",
        fixed_in=(2, 54),
    ),
    _Known(
        "Lowering a maximum while launches are queued stops all scaling",
        _TRANSITION,
        said="from (QUEUED|RAY_INSTALLING) to RAY_STOP_REQUESTED",
        fixed_in=(2, 54),
    ),
    _Known(
        "A node that vanishes after a failed termination stops all scaling",
        _TRANSITION,
        said="from (TERMINATION_FAILED|ALLOCATION_TIMEOUT) to TERMINATED",
        fixed_in=(2, 55),
    ),
    _Known("Every round counts a stopped node again", "v2 stops_counted_once", fixed_in=(2, 56)),
    _Known(
        "Removing a pool that once had a node makes every round fail",
        "v2 autoscaler_error (report_instances|_add_resources)",
        done=_REMOVAL,
        fixed_in=(2, 57),
    ),
    _Known(
        "A node that the GCS forgets makes every round fail",
        "v2 autoscaler_error new",
        said="ray node should not be None",
        fixed_in=(2, 57),
    ),
    _Known(
        "A node that the GCS forgets makes every round fail",
        "v2 idle_nodes_leave ray_stopped",
        done="maximum_gcs_dead_node_cached_count",
        fixed_in=(2, 57),
    ),
    _Known(
        "When two pools fail in one launch, one waits ten minutes for its retry",
        "v2 launch_is_answered",
        said="refused",
        fixed_in=(2, 59),
    ),
    _Known(
        "v1 keeps a machine on which Ray has ended",
        "v1 idle_nodes_leave (ray_stopped|termination_failed)",
        fixed_in=(2, 59),
    ),
    _Known(
        "v1 takes a restarted Ray for the dead one at its address",
        "v1 (idle_nodes_leave overdue|metrics_agree|status_agrees|launch_is_needed)",
        done=(
            "(?s)RayCluster.*(keep_instance=True|Api|FailedTermination|AutoscalerRestart"
            f"|SilentNode|'head'|{_REMOVAL})"
        ),
        fixed_in=(2, 59),
    ),
    _Known(
        "One machine is ended twice",
        "v2 (ended_once|autoscaler_error _initialize_scale_request)",
        fixed_in=(2, 59),
    ),
    _Known(
        "A launch that maxReplicas has capped is awaited for ten minutes",
        "v2 launch_is_answered",
        said="at its maxReplicas|has not been raised",
        fixed_in=(2, 60),
    ),
    _Known(
        "A long queue hides other shapes from v1",
        "v1 launch_is_prompt",
        done=r"range\((40|150)\)",
        fixed_in=(2, 61),
    ),
    _Known(
        "replicas is written below minReplicas", "v[12] replicas_within_minimum", fixed_in=(2, 61)
    ),
)
_KNOWN = (*_OPEN, *_FIXED)


def known_as(autoscaler: str, case: FuzzCase, failure: FuzzFailure) -> str:
    """The title of the behaviour, or "" for a new one."""
    symptom = f"{autoscaler} {failure.rule} {failure.where}".rstrip()
    done = "\n".join([*case.settings, case.file_text, *(step.text for step in case.steps)])
    done += "".join(f"\nseveral hosts: {group}" for group in sorted(case.multi_host))
    for known in _KNOWN if failure.at_fault == RAY else ():
        if (
            known.since <= release() < known.fixed_in
            and re.fullmatch(known.symptom, symptom)
            and re.search(known.said, failure.message)
            and re.search(known.done, done)
        ):
            return known.title
    return ""
