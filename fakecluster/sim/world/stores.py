"""The object stores of all nodes."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING

from fakecluster.sim.world.node_store import NodeStore, Storable
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_COLLECTION_PERIOD_S = 30  # Ray's global_gc_min_interval_s


class Stores(dict[Node, NodeStore]):
    """A node's store is made when it is first used, since most nodes never store anything."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.spilled_outside: set[Storable] = set()  # to S3 or the like, where they outlive a node
        self._next_collection_s = 0.0
        world.on_node_death.append(self._stop_store)
        world.on_stop.append(self._stop_all)

    def __missing__(self, node: Node) -> NodeStore:
        store = NodeStore(self._world, node)
        if store.is_running:
            self[node] = store
        return store

    def is_spilled(self, stored: Storable) -> bool:
        is_on_disk = stored.node is not None and stored in self[stored.node].spilled
        return is_on_disk or stored in self.spilled_outside

    def delete(self, stored: Storable) -> None:
        """Drop every copy, while the object still has its size."""
        for node in (stored.node, *stored.copies):
            if node is not None and node in self:
                self[node].delete(stored)
        self.spilled_outside.discard(stored)
        stored.node, stored.copies = None, ()

    def collect_garbage(self) -> None:
        """A full store has all workers collect, since a cycle may hold a ref or an array.

        That takes real time, so unlike Ray we do it less often as the run goes on.
        """
        if self._world.now >= self._next_collection_s:
            self._next_collection_s = 1.5 * self._world.now + _COLLECTION_PERIOD_S
            self._world.kernel.soon(gc.collect)

    def _stop_store(self, node: Node) -> None:
        if node in self:
            self.pop(node).stop()

    def _stop_all(self) -> None:
        for node in list(self):
            self._stop_store(node)
