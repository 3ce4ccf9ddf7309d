"""What short cuts leave out of the reports between the GCS and v2."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass, field
from typing import Any


@dataclass
class LeftOut:
    """What one tick's report to the GCS lacks. It is added when somebody reads the report."""

    infeasible: list[tuple[Any, int]] = field(default_factory=list)  # requests, and how many
    failed_launches: Callable[[], Any] | None = None  # all of them
    dead_nodes: Set[str] = frozenset()  # the ids of those that the GCS need not report to v2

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
