"""Quicker copies, with equal results, where v2's scheduler makes deep ones.

It copies all its nodes at each stage of scheduling, and one node for each place that it tries.
"""

from __future__ import annotations

import copy
import types
from collections.abc import Callable
from typing import Any

from ray.autoscaler.v2 import scheduler

from fakecluster.rayside.autoscaler.short_cuts.detours import Detours


def install(detours: Detours) -> None:
    stand_in = types.SimpleNamespace(**vars(copy))
    detours.add(stand_in, "deepcopy", _deepcopy)
    detours.patches.attribute(scheduler, "copy", stand_in)
    # Each node has dicts keyed by this enum, whose own hash is written in Python.
    detours.patches.attribute(scheduler.ResourceRequestSource, "__hash__", object.__hash__)


def _deepcopy(deepcopy: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is scheduler.SchedulingNode:
        return copy_node(value)
    if type(value) is list:
        # For a pool's minimum, Ray lists one node several times. A deep copy keeps that.
        copies = {id(node): _copy_for_a_stage(node) for node in value}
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
