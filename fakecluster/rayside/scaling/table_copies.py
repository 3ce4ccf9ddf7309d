"""A quicker copy of v2's table of instances.

v2 deep-copies that table about 17 times in a tick, which is most of a long run. Its rows are
tuples of bytes and a number, which nothing can change, so a shallow copy serves as well.
"""

from __future__ import annotations

import copy
import sys
import types
from collections.abc import Callable
from typing import Any

from fakecluster.patching.undo import Patches

_IMMUTABLE = {bytes, str, int}


def install(patches: Patches, is_wanted: Callable[[], bool]) -> None:
    def deepcopy(table: Any) -> Any:
        return dict(table) if is_wanted() and _has_frozen_rows(table) else copy.deepcopy(table)

    storage = sys.modules.get("ray.autoscaler.v2.instance_manager.storage")
    if getattr(storage, "copy", None) is copy:
        quick = types.SimpleNamespace(**{**vars(copy), "deepcopy": deepcopy})
        patches.attribute(storage, "copy", quick)


def _has_frozen_rows(table: Any) -> bool:
    """One row tells: one line of Ray's writes them all."""
    row = next(iter(table.values()), ()) if type(table) is dict else None
    return isinstance(row, tuple) and set(map(type, row)) <= _IMMUTABLE
