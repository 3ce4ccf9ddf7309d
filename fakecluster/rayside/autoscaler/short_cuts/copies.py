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

_ONLY_SOME_HAVE = ("termination_request", "ippr_status", "ippr_spec")


def install(detours: Detours) -> None:
    stand_in = types.SimpleNamespace(**vars(copy))
    detours.add(stand_in, "deepcopy", _deepcopy)
    detours.patches.attribute(scheduler, "copy", stand_in)


def _deepcopy(deepcopy: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is scheduler.SchedulingNode:
        return copy_node(value)
    if type(value) is list:
        # For a pool's minimum, Ray lists one node several times. A deep copy keeps that.
        copies = {key: _deepcopy(deepcopy, x) for key, x in {id(x): x for x in value}.items()}
        return [copies[id(each)] for each in value]
    return {} if type(value) is dict and not value else deepcopy(value)


def copy_node(node: Any) -> Any:
    """The requests on it are shared, since the scheduler only reads them."""
    copied = object.__new__(type(node))
    copied.__dict__ = fields = node.__dict__.copy()
    fields["labels"] = node.labels.copy()
    fields["total_resources"] = node.total_resources.copy()
    for name in ("available_resources_for_sched", "sched_requests"):
        fields[name] = by_source = fields[name].copy()
        for source, each in by_source.items():
            by_source[source] = each.copy()
    for name in _ONLY_SOME_HAVE:
        if fields.get(name) is not None:
            fields[name] = copy.deepcopy(fields[name])
    return copied
