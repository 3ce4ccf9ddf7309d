"""Quicker copies, with equal results, where v2 makes deep ones in every tick.

It copies its table of instances about 17 times in a tick, and its list of nodes at each stage of
scheduling. That is most of a long run.
"""

from __future__ import annotations

import copy
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from fakecluster.sim.patching.undo import Patches

_IMMUTABLE = {bytes, str, int}


def install(patches: Patches, is_wanted: Callable[[], bool]) -> None:
    def replace_deepcopy(module_name: str, quick: Callable[[Any], Any]) -> None:
        def deepcopy(value: Any) -> Any:
            return quick(value) if is_wanted() else copy.deepcopy(value)

        module = sys.modules.get(module_name)
        if getattr(module, "copy", None) is copy:
            stand_in = types.SimpleNamespace(**{**vars(copy), "deepcopy": deepcopy})
            patches.attribute(module, "copy", stand_in)

    replace_deepcopy("ray.autoscaler.v2.instance_manager.storage", copy_table)
    replace_deepcopy("ray.autoscaler.v2.scheduler", copy_nodes)


def copy_table(table: Any) -> Any:
    """Its rows are immutable tuples. Ray builds them all alike, so checking one is enough."""
    row = next(iter(table.values()), ()) if type(table) is dict else None
    is_frozen = isinstance(row, tuple) and set(map(type, row)) <= _IMMUTABLE
    return dict(table) if is_frozen else copy.deepcopy(table)


def copy_nodes(value: Any) -> Any:
    """Pickle follows the same protocol as deepcopy, but in C."""
    if type(value) is list:
        try:
            return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        except (pickle.PicklingError, TypeError, AttributeError):
            pass  # a node holds something that has no importable name
    return copy.deepcopy(value)
