"""Placement groups: their bundles, their life, and their return after a node dies."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.world import packing
from fakecluster.sim.world.leases import Lease, Loss, LossKind
from fakecluster.sim.world.nodes import Node, by_rank
from fakecluster.sim.world.resources import UNIT, Amounts, Capacity, DeviceShares, to_amounts
from fakecluster.spec.labels import Selector, parse_selector

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

PENDING, CREATED, RESCHEDULING, REMOVED = "PENDING", "CREATED", "RESCHEDULING", "REMOVED"
# Every bundle has 1000 of a resource named "bundle", and all work in it takes 0.001.
_BUNDLE_TOTAL = 1000 * UNIT
_BUNDLE_SHARE = 10


class Bundle:
    """While it has a node, its `capacity` is carved out of that node's."""

    def __init__(self, group: Group, index: int, amounts: Amounts, selector: Selector) -> None:
        self.group = group
        self.index = index
        self.amounts = amounts
        self.selector = selector
        self.node: Node | None = None
        self.node_id = ""  # as the GCS lists it: the removal of the group leaves it
        self.devices: DeviceShares = {}
        self.capacity = Capacity((), {})
        self.lease_count = 0

    def reported_total(self) -> dict[str, int]:
        return self.group.renamed([*self.amounts, ("bundle", _BUNDLE_TOTAL)], self.index)

    def reported_free(self) -> dict[str, int]:
        marker = ("bundle", _BUNDLE_TOTAL - _BUNDLE_SHARE * self.lease_count)
        return self.group.renamed([*self.capacity.free.items(), marker], self.index)


class Group:
    """A placement group. `observers` are called whenever `state` has changed."""

    def __init__(
        self,
        group_id: str,
        bundles: Sequence[Mapping[str, float]],
        strategy: str,
        selectors: Sequence[Mapping[str, str]],
        name: str,
        soft_target_node_id: str | None,
    ) -> None:
        self.id = group_id
        self.name = name
        self.requester = self.purpose = ""  # the library that made it, if any, and what for
        self.strategy = strategy
        self.soft_target_node_id = soft_target_node_id
        self.state = PENDING
        self.tenant: Lease | None = None  # a job that runs in all its bundles, and holds no more
        self.attempts = self.created_ns = 0
        self.placed_ns: int | None = None
        self.rank = 0.0  # its turn among the groups that wait
        self.observers: list[Callable[[], object]] = []
        self.bundles = [
            Bundle(self, i, to_amounts(bundle), parse_selector(selectors[i] if selectors else None))
            for i, bundle in enumerate(bundles)
        ]
        self.in_order_of_use = self.bundles  # by work without an index; Ray goes by a hash

    def shape(self) -> Hashable:
        """Equal for groups of which either each could be placed now, or none."""
        bundles = tuple((bundle.amounts, bundle.selector, bundle.node) for bundle in self.bundles)
        return self.strategy, self.soft_target_node_id, bundles

    def renamed(self, amounts: Iterable[tuple[str, int]], index: int) -> dict[str, int]:
        """Ray's names for resources in a group: one for any bundle, and one for this `index`."""
        suffixes = [f"_group_{self.id}", *([f"_group_{index}_{self.id}"] if index >= 0 else [])]
        return {name + suffix: amount for name, amount in amounts for suffix in suffixes}

    def demand_of(self, amounts: Amounts, index: int) -> dict[str, int]:
        """What the autoscaler sees of work that waits for room in this group."""
        return self.renamed([*amounts, ("bundle", _BUNDLE_SHARE)], index)


class Groups:
    """The GCS's placement group manager."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._ids = stream(world.seed, "groups")
        self.all: dict[str, Group] = {}
        self.waiting: dict[Group, Hashable] = {}  # with their shapes
        self._by_shape: dict[Hashable, list[Group]] = {}  # the same groups, by rank

    def create(
        self,
        bundles: Sequence[Mapping[str, float]],
        strategy: str = "PACK",
        selectors: Sequence[Mapping[str, str]] = (),
        *,
        name: str = "",
        job_id: str = "01000000",
        soft_target_node_id: str | None = None,
    ) -> Group:
        """The group is placed at once if there is room, so look at its state before observing."""
        group_id = self._ids.randbytes(14).hex() + job_id
        group = Group(group_id, bundles, strategy, selectors, name, soft_target_node_id)
        self.all[group_id], group.rank = group, self._world.new_rank()
        group.in_order_of_use = sorted(group.bundles, key=lambda _: self._world.new_rank())
        group.created_ns = self._world.kernel.clock.now_ns
        self._enqueue(group)
        self._try_place(group)
        self._world.changed()
        return group

    def remove(self, group: Group) -> None:
        if group.state == REMOVED:
            return
        placed = [bundle for bundle in group.bundles if bundle.node is not None]
        group.state = REMOVED
        self._dequeue(group)
        scheduler = self._world.scheduler
        message = f"Placement group {group.id} was removed."
        # Only the raylets that hold a bundle hear of it: work in a group never placed hangs.
        if placed:
            loss = Loss(LossKind.GROUP_REMOVED, message)
            scheduler.fail_waiting(lambda request: loss if request.group is group else None)
        for bundle in placed:
            node = bundle.node
            assert node is not None
            for lease in list(node.leases):
                if lease.bundle is bundle:
                    scheduler.fail(lease, Loss(LossKind.GROUP_REMOVED, message, node))
            self._vacate(bundle)
        self._announce(group)

    def place_waiting(self) -> None:
        """Try the groups by rank. Once one finds no room, its equals are not tried."""
        lines = [self._until_one_waits(line[:]) for line in self._by_shape.values()]
        for group in heapq.merge(*lines, key=by_rank):
            if group in self.waiting:  # an observer may have removed it
                self._try_place(group)

    def evict(self, node: Node) -> None:
        """A dead node's bundles wait for another; their groups keep the rest."""
        groups = {bundle.group: None for bundle in node.bundles}
        for bundle in list(node.bundles):
            bundle.node_id = ""
            self._vacate(bundle)
        for group in groups:
            self._dequeue(group)
            group.state, group.rank = RESCHEDULING, -self._world.revision  # ahead of all others
            self.waiting = {group: None, **self.waiting}
            self._enqueue(group)
            self._announce(group)

    def _enqueue(self, group: Group) -> None:
        shape = self.waiting[group] = group.shape()
        bisect.insort(self._by_shape.setdefault(shape, []), group, key=by_rank)

    def _dequeue(self, group: Group) -> None:
        if (shape := self.waiting.pop(group, None)) is not None:
            self._by_shape[shape].remove(group)
            if not self._by_shape[shape]:
                del self._by_shape[shape]

    def _until_one_waits(self, line: list[Group]) -> Iterator[Group]:
        for group in line:
            yield group
            if group in self.waiting:
                return

    def _try_place(self, group: Group) -> None:
        nodes = [node for node in self._world.nodes.values() if node.schedulable]
        homes = packing.plan(group, sorted(nodes, key=lambda _: self._world.new_rank()))
        group.attempts += 1
        if homes is None or self._world.head_loss.is_down:
            return
        if any(node.silence for node in homes.values()):  # the GCS waits for each node's answer
            return
        for bundle, node in homes.items():
            bundle.node, bundle.node_id = node, node.id
            bundle.devices = node.capacity.take(bundle.amounts)
            bundle.capacity = Capacity(bundle.amounts, bundle.devices)
            node.bundles[bundle] = None
            self._world.touch(node)
        group.state, group.placed_ns = CREATED, self._world.kernel.clock.now_ns
        self._dequeue(group)
        self._world.grants += 1
        self._announce(group)

    def _vacate(self, bundle: Bundle) -> None:
        node, bundle.node = bundle.node, None
        assert node is not None
        node.capacity.give_back(bundle.amounts, bundle.devices)
        del node.bundles[bundle]
        self._world.touch(node, gained=True)

    def _announce(self, group: Group) -> None:
        self._world.changed()
        for observer in list(group.observers):
            observer()
