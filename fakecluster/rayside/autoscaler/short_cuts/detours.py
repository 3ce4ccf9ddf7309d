"""Sends calls of Ray's functions through ours, for as long as short cuts are wanted."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fakecluster.sim.patching.undo import Patches, require


@dataclass
class LeftOut:
    """What one tick's report to the GCS lacks. It is added when somebody reads the report."""

    infeasible: list[tuple[Any, int]] = field(default_factory=list)  # requests, and how many
    failed_launches: Callable[[], Any] | None = None  # all of them

    @property
    def infeasible_count(self) -> int:
        return sum(count for _, count in self.infeasible)

    def add_to(self, state: Any) -> None:
        if self.infeasible:
            self._add_infeasible(state)
        if self.failed_launches:
            del state.failed_instance_requests[:]
            state.failed_instance_requests.extend(self.failed_launches())

    def _add_infeasible(self, state: Any) -> None:
        """Each beside its equals. Encoded, a long list is quick to repeat."""

        def encoded(request: Any) -> bytes:
            one = type(state)(infeasible_resource_requests=[request])
            return bytes(one.SerializeToString(deterministic=True))

        extra = Counter[bytes]()
        for request, count in self.infeasible:
            extra[encoded(request)] += count
        shown = [encoded(request) for request in state.infeasible_resource_requests]
        del state.infeasible_resource_requests[:]
        state.MergeFromString(b"".join(each * (1 + extra.pop(each, 0)) for each in shown))


class Detours:
    def __init__(self, patches: Patches, is_wanted: Callable[[], bool]) -> None:
        self.patches, self.is_wanted = patches, is_wanted
        self.left_out = LeftOut()

    def add(self, owner: Any, name: str, quick: Callable[..., Any]) -> None:
        """`quick` is given Ray's own function, and then the arguments."""
        original, is_wanted = require(owner, name), self.is_wanted

        def call(*args: Any, **kwargs: Any) -> Any:
            return quick(original, *args, **kwargs) if is_wanted() else original(*args, **kwargs)

        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        self.patches.attribute(owner, name, staticmethod(call) if is_static else call)
