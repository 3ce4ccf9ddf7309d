"""The leases that wait with one request."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator

from fakecluster.sim.world.leases import Lease, Request

_FEW = 4
_MOST_SEARCHED = 200


class Backlog:
    """The leases of one function, oldest first. Its owner sends only the first few to raylets."""

    __slots__ = ("sent", "unsent")

    def __init__(self) -> None:
        self.sent: OrderedDict[Lease, None] = OrderedDict()
        self.unsent: OrderedDict[Lease, None] = OrderedDict()

    def __len__(self) -> int:
        return len(self.sent) + len(self.unsent)

    def __iter__(self) -> Iterator[Lease]:
        return itertools.chain(self.sent, self.unsent)


class Line:
    """Leases with equal requests. Once it has waited, `rank` is its turn for freed room."""

    __slots__ = ("_arrivals", "_leases", "by_function", "rank", "request", "to_send")

    def __init__(self, request: Request) -> None:
        self.request = request
        self._leases: OrderedDict[Lease, int] = OrderedDict()
        self._arrivals = itertools.count()
        self.by_function: dict[Hashable, Backlog] = {}
        self.to_send: dict[Backlog, None] = {}  # those that have changed since they last sent any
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
            self.by_function[lease.function] = Backlog()
        self.by_function[lease.function].unsent[lease] = None
        self.to_send[self.by_function[lease.function]] = None

    def remove(self, lease: Lease) -> None:
        del self._leases[lease]
        backlog = self.by_function[lease.function]
        del (backlog.sent if lease in backlog.sent else backlog.unsent)[lease]
        if backlog.unsent:
            self.to_send[backlog] = None
        elif not backlog.sent:
            del self.by_function[lease.function]
            self.to_send.pop(backlog, None)

    def mark_sent(self, lease: Lease) -> None:
        backlog = self.by_function[lease.function]
        backlog.unsent.pop(lease, None)
        backlog.sent[lease] = None

    def take_back(self, lease: Lease) -> None:
        backlog = self.by_function[lease.function]
        del backlog.sent[lease]
        backlog.unsent[lease] = None
        backlog.unsent.move_to_end(lease, last=False)
        self.to_send[backlog] = None

    def first(self, draws: random.Random | None) -> Lease | None:
        """The oldest, or one that is drawn: Ray keeps order only among one function's tasks."""
        oldest = next(iter(self._leases), None)
        if draws is None or oldest is None:
            return oldest
        backlog = draws.choice([*self.by_function.values()])
        return draws.choice([*itertools.islice(backlog, _FEW if oldest.request.is_actor else 1)])

    def fronts(self, count: int) -> Iterator[Lease]:
        """The first `count` leases of each function, a few at a time: the line may change."""
        seen: set[Lease] = set()
        few = min(count, _FEW)
        while leases := [lease for lease in self._fronts(few) if lease not in seen]:
            seen.update(leases)
            yield from leases
            few = min(count, 4 * few)

    def fronts_by_input(self, count: int) -> list[Lease]:
        """The first `count` leases of each function and set of large arguments.

        An owner limits its requests by both. Only the head of a long line is searched.
        """
        seen: Counter[Hashable] = Counter()
        fronts = []
        for lease in itertools.islice(self._leases, _MOST_SEARCHED):
            seen[key := (lease.function, *lease.inputs)] += 1
            if seen[key] <= count:
                fronts.append(lease)
        return fronts

    def _fronts(self, count: int) -> Iterator[Lease]:
        fronts = (itertools.islice(backlog, count) for backlog in self.by_function.values())
        return heapq.merge(*fronts, key=self._leases.__getitem__)
