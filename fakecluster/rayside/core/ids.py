"""Tells the ids of one cluster from those of an earlier one, though their bytes repeat.

Each cluster has a mark. An ObjectRef carries it as its owner's address, and other ids as a field.
An id that was made by hand, from its bytes, has no mark and is looked up in any cluster.
"""

from __future__ import annotations

import itertools
from typing import Any

import ray

NO_MARK = b""
_serials = itertools.count(1)


def new_mark() -> bytes:
    # No Address message starts with this byte, so Ray's errors do not take it for a worker's.
    return b"\xff" + next(_serials).to_bytes(7, "little")


def marks_agree(one: bytes, other: bytes) -> bool:
    return one == other or NO_MARK in (one, other)


def mark_of(ray_id: Any) -> bytes:
    return getattr(ray_id, "mark", NO_MARK)


def _marked(kind: Any) -> Any:
    """A subclass of one of Ray's ids, whose instances differ if their clusters do."""

    class Marked(kind):  # type: ignore[misc]
        def __init__(self, binary: bytes, mark: bytes = NO_MARK) -> None:
            super().__init__(binary)
            self.mark = mark

        def __eq__(self, other: Any) -> bool:
            is_same = isinstance(other, kind) and self.binary() == other.binary()
            return is_same and marks_agree(self.mark, mark_of(other))

        def __ne__(self, other: Any) -> bool:
            return not self == other

        __hash__ = kind.__hash__

        def __reduce__(self) -> tuple[Any, ...]:
            return type(self), (self.binary(), self.mark)

    Marked.__name__ = Marked.__qualname__ = kind.__name__
    return Marked


ActorID = _marked(ray.ActorID)
ClusterID = _marked(ray.ClusterID)
PlacementGroupID = _marked(ray.PlacementGroupID)
