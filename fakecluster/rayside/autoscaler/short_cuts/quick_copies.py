"""Quicker copies, with equal results, where v2's scheduler makes deep ones.

It copies all its nodes at each stage of scheduling, and one node for each place that it tries.
"""

from __future__ import annotations

import copy
import types
from typing import Any

from ray.autoscaler.v2 import scheduler

from fakecluster.rayside import versions
from fakecluster.rayside.autoscaler.short_cuts.detours import PATCHES, SCHEDULER, Detours, Rays

PATCHES.value(
    f"{SCHEDULER}:ResourceRequestSource.__hash__",
    object.__hash__,
    "Each node has dicts keyed by this enum, whose own hash is written in Python.",
)


@PATCHES.computed(f"{SCHEDULER}:copy")
def _copy_module(*, detours: Detours) -> object:
    """Deep copies of nodes are most of a tick."""
    return types.SimpleNamespace(**vars(copy) | {"deepcopy": detours.around(_copy, copy.deepcopy)})


def _copy(_: Detours, deepcopy: Rays, value: Any) -> Any:
    if type(value) is scheduler.SchedulingNode:
        return copy_node(value)
    if type(value) is list:
        # For a pool's minimum, Ray lists one node several times. A deep copy keeps that.
        copies = {id(node): _copy_in_a_list(node) for node in value}
        return [copies[id(node)] for node in value]
    return {} if type(value) is dict and not value else deepcopy(value)


def _copy_for_a_stage(node: Any) -> Any:
    """A stage only sets attributes, unless it resizes a pod. Work is tried on a further copy."""
    if getattr(node, "ippr_status", None) is not None:
        return copy.deepcopy(node)
    copied = object.__new__(type(node))
    copied.__dict__ = node.__dict__.copy()
    return copied


def copy_node(node: Any) -> Any:
    """A copy on which work can be tried. Requests are shared, since they are only read."""
    copied = _copy_for_a_stage(node)
    copied.labels = node.labels.copy()
    copied.available_resources_for_sched = _each_copied(node.available_resources_for_sched)
    copied.sched_requests = _each_copied(node.sched_requests)
    return copied


def _each_copied(by_source: dict[Any, Any]) -> dict[Any, Any]:
    return {source: each.copy() for source, each in by_source.items()}


# Before Ray 2.55, work is tried on the nodes of a copied list themselves.
_copy_in_a_list = _copy_for_a_stage if versions.release() >= (2, 55) else copy_node
