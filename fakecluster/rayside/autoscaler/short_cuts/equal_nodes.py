"""Shows v2's scheduler only the first of each set of nodes that it could not tell apart.

To fill one node, Ray tries every node that is left, and takes the first with the best score. A
later node of the same pool with the same score is never taken, so it need not be tried again.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from ray.core.generated.instance_manager_pb2 import Instance

from fakecluster.rayside.autoscaler.short_cuts.detours import SCHEDULER, Detours, Rays, detour
from fakecluster.rayside.autoscaler.short_cuts.quick_copies import copy_node

_FEW_NODES = 4
_dataclasses: dict[str, type] = {}
_Taken = tuple[tuple[int, int], ...]  # the id of each request that a node takes, and how often
_Key = tuple[_Taken, Hashable]
_Result = tuple[Any, list[Any], list[Any]]  # the best node, and the requests and nodes left


@detour(f"{SCHEDULER}:ResourceDemandScheduler._sched_best_node")
def _best_node(
    detours: Detours, rays: Rays, requests: list[Any], nodes: list[Any], source: Any, *rest: Any
) -> Any:
    """Ray tries every node that is left, for each node that it fills."""
    if len(nodes) <= _FEW_NODES:
        return rays(requests, nodes, source, *rest)
    if detours.choice is None or not detours.choice.goes_on_with(requests, nodes):
        detours.choice = _Choice(requests, nodes, source)
    return detours.choice.next(lambda shown: rays(requests, shown, source, *rest))


@detour(f"{SCHEDULER}:dataclass")
def _dataclass_once(_: Detours, dataclass: Callable[[type], type], plain: type) -> type:
    """Ray defines the class of a try's result anew for each node that it fills."""
    if plain.__qualname__ not in _dataclasses:
        _dataclasses[plain.__qualname__] = dataclass(plain)
    return _dataclasses[plain.__qualname__]


class _Choice:
    """One of Ray's loops, in which a list of nodes and a list of requests only get shorter."""

    def __init__(self, requests: list[Any], nodes: list[Any], source: Any) -> None:
        self._requests, self._nodes, self._source = requests, nodes, source
        self._all, self._places = list(nodes), list(range(len(nodes)))
        self._sets: dict[_Key, deque[int]] = {}  # of places in `_all`
        self._last: tuple[list[_Key], Any] = [], None  # what Ray was shown, and what it filled
        self._sort(self._places)

    def goes_on_with(self, requests: list[Any], nodes: list[Any]) -> bool:
        is_same = requests is self._requests and nodes is self._nodes
        return is_same and len(nodes) == len(self._places)

    def next(self, choose: Callable[[list[Any]], _Result]) -> _Result:
        firsts = sorted(self._sets, key=lambda key: self._sets[key][0])
        shown = [self._all[self._sets[key][0]] for key in firsts]
        best, self._requests, others = self._as_before(firsts, shown) or choose(list(shown))
        self._last = firsts, best
        if best is not None:
            pairs = enumerate(zip(shown, others, strict=False))
            key = firsts[next((at for at, (a, b) in pairs if a is not b), len(others))]
            at = self._places.index(self._sets[key].popleft())
            del self._places[at], self._nodes[at]
            if not self._sets[key]:
                del self._sets[key]
            self._sort_again()
        return best, self._requests, self._nodes

    def _as_before(self, keys: list[_Key], shown: list[Any]) -> _Result | None:
        """A node that is still to come, and the only choice, is filled as its equal just was."""
        last_keys, filled = self._last
        if filled is None or len(keys) != 1 or keys != last_keys or keys[0][0]:
            return None
        left = list(self._requests)
        for request in filled.sched_requests[self._source]:
            if (at := next((n for n, each in enumerate(left) if each is request), None)) is None:
                return None
            del left[at]
        node, like = copy_node(shown[0]), copy_node(filled)
        node.labels = like.labels
        for name in ("available_resources_for_sched", "sched_requests"):
            getattr(node, name)[self._source] = getattr(like, name)[self._source]
        return node, left, []

    def _sort_again(self) -> None:
        """A try comes out as before for as long as all that it took is still there."""
        if keys := [key for key in self._sets if key[0]]:
            left = Counter(map(id, self._requests))
            stale = [key for key in keys if any(left[each] < count for each, count in key[0])]
            self._sort([place for key in stale for place in self._sets.pop(key)])

    def _sort(self, places: Iterable[int]) -> None:
        added: dict[_Key, list[int]] = {}
        for place in places if self._requests else ():
            if key := self._key(place):
                added.setdefault(key, []).append(place)
        for key, new in added.items():
            self._sets[key] = deque(sorted([*self._sets.get(key, ()), *new]))

    def _key(self, place: int) -> _Key | None:
        """None for a node that takes nothing."""
        node, source = self._all[place], self._source
        pool = node.node_type, getattr(node, "priority", 0)
        before = len(node.sched_requests[source])
        if node.im_instance_status == Instance.RAY_RUNNING:
            tried = copy_node(node)
            _, score = tried.try_schedule(self._requests, source)
            taken = tuple(Counter(map(id, tried.sched_requests[source][before:])).items())
            return (taken, (pool, score)) if taken else None
        if before:
            return (), place
        parts = node.total_resources, node.available_resources_for_sched[source], node.labels
        return (), (pool, *(tuple(part.items()) for part in parts))
