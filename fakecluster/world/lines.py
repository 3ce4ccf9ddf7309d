"""The leases that wait with one request, and which of them goes next."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Collection, Hashable, Iterator, Mapping

from fakecluster.world.leases import Lease


class Line:
    """A raylet keeps a queue for each function, and gives those that wait a fair share each.

    `rank` orders the lines that compete for freed room. It is infinite until this one has waited.
    """

    __slots__ = ("_arrivals", "_leases", "by_function", "rank")

    def __init__(self) -> None:
        self._leases: OrderedDict[Lease, int] = OrderedDict()
        self._arrivals = itertools.count()
        self.by_function: dict[Hashable, OrderedDict[Lease, None]] = {}
        self.rank = math.inf

    def __len__(self) -> int:
        return len(self._leases)

    def __iter__(self) -> Iterator[Lease]:
        """Oldest first."""
        return iter(self._leases)

    def __contains__(self, lease: Lease) -> bool:
        return lease in self._leases

    def add(self, lease: Lease) -> None:
        self._leases[lease] = next(self._arrivals)
        if lease.function not in self.by_function:
            self.by_function[lease.function] = OrderedDict()
        self.by_function[lease.function][lease] = None

    def discard(self, lease: Lease) -> None:
        if self._leases.pop(lease, None) is not None:
            del self.by_function[lease.function][lease]
            if not self.by_function[lease.function]:
                del self.by_function[lease.function]

    def next(self, running: Mapping[Hashable, int], held_up: Collection[Hashable]) -> Lease | None:
        """The oldest lease of the function that runs least. Newcomers go in order of arrival."""
        oldest = next(iter(self._leases), None)
        is_contest = self.rank < math.inf and len(self.by_function) > 1
        if oldest is None or not (held_up or (is_contest and oldest.function in running)):
            return oldest
        return min(
            (next(iter(q)) for function, q in self.by_function.items() if function not in held_up),
            key=lambda lease: (is_contest and running.get(lease.function, 0), self._leases[lease]),
            default=None,
        )
