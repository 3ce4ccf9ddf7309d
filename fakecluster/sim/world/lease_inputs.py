"""A raylet grants a lease once its large arguments are in the node's store, and pinned there.

This follows PullManager, and LocalLeaseManager::PinLeaseArgsIfMemoryAvailable.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from fakecluster.sim.world.leases import Lease, Obstacle
from fakecluster.sim.world.node_store import Hold, NodeStore, Storable
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_Holds = dict[Node, dict[Lease, Hold]]


class LeaseInputs:
    """Holds the arguments of the leases that run, and of those that are about to."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._homes: dict[Lease, Node] = {}
        self._waiting: _Holds = {}
        self._running: _Holds = {}

    def obstacle(self, lease: Lease, node: Node) -> Obstacle | None:
        """Start to fetch a lease's arguments if it may, and say what keeps it from running."""
        for stored in lease.inputs:
            if stored.node is None:
                return None  # it is lost: the owner gives the lease back, and has it made again
        store = self._world.stores[node]
        if self._homes.get(lease) is not node:
            self.release(lease)
            if self._may_fetch(lease, store):
                self._add(lease, node, Hold(store, lease.inputs), self._waiting)
        else:
            for stored in lease.inputs:
                store.fetch(stored)  # in case it was lost on its way, and has been made again
        if not all(map(store.__contains__, lease.inputs)):
            if self._world.changed not in store.on_arrival:
                store.on_arrival.append(self._world.changed)
            return Obstacle.STORE_FULL
        return None if self._may_pin(lease, store) else Obstacle.STORE_PINNED

    def is_blocked(self, lease: Lease, node: Node) -> bool:
        """Whether the node lacks its arguments, and would not even start to fetch them."""
        if node not in self._waiting or self._homes.get(lease) is node:
            return False
        store = self._world.stores[node]
        return not (all(each in store for each in lease.inputs) or self._may_fetch(lease, store))

    def pin(self, lease: Lease, node: Node) -> None:
        """Keep the arguments of a lease for which `obstacle` has just found none."""
        if all(stored.node for stored in lease.inputs):
            hold = self._remove(lease) or Hold(self._world.stores[node], lease.inputs)
            self._add(lease, node, hold, self._running)

    def release(self, lease: Lease) -> None:
        if hold := self._remove(lease):
            hold.close()

    def pinned_bytes(self, node: Node) -> int:
        return _size(inputs_of(self._running.get(node, ())))

    def _add(self, lease: Lease, node: Node, hold: Hold, holds: _Holds) -> None:
        self._homes[lease] = node
        holds.setdefault(node, {})[lease] = hold

    def _remove(self, lease: Lease) -> Hold | None:
        if (node := self._homes.pop(lease, None)) is None:
            return None
        holds = self._running if lease in self._running.get(node, ()) else self._waiting
        hold = holds[node].pop(lease)
        if not holds[node]:
            del holds[node]
        return hold

    def _may_fetch(self, lease: Lease, store: NodeStore) -> bool:
        """The first lease that waits for the store always may. Others need room that is unused."""
        if store.node not in self._waiting:
            return True
        is_pinning = store.node in self._running
        is_behind_another = any(
            not hold.is_ready or (is_pinning and other.obstacle is Obstacle.STORE_PINNED)
            for other, hold in self._waiting[store.node].items()
        )
        return not is_behind_another or store.could_open(lease.inputs)

    def _may_pin(self, lease: Lease, store: NodeStore) -> bool:
        """Arguments that are over the limit by themselves are let through, or would never run."""
        limit = self._world.settings.max_task_args_memory_fraction * store.size_bytes
        if not limit or store.used_bytes + store.fallback_bytes <= limit:
            return True
        together = inputs_of((lease, *self._running.get(store.node, ())))
        return _size(lease.inputs) > limit or _size(together) <= limit


def inputs_of(leases: Iterable[Lease]) -> set[Storable]:
    return {stored for lease in leases for stored in lease.inputs}


def _size(objects: Iterable[Storable]) -> int:
    return sum(stored.size_bytes for stored in objects)
