"""The invariants of the world's own bookkeeping. Only the simulator can break them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from fakecluster.record.violations import SIMULATOR
from fakecluster.sim.world import groups
from fakecluster.sim.world.groups import Bundle, Group
from fakecluster.sim.world.kube.fleet import SharedMachine
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import UNIT, Amounts, Capacity
from fakecluster.sim.world.world import World
from fakecluster.spec.machines import shortfall

Report = Callable[[str, str, str], None]  # the rule, what was found, and who is at fault
_RECOUNT_SHARE = 100  # recount when this fraction of all changes so far is new
_LONGEST_GAP = 2000


class Audit:
    """Checks each grant and group as it is placed, and recounts the nodes that have changed.

    A wrong count stays wrong, so a long run can recount less and less often.
    """

    def __init__(self, world: World, report: Report) -> None:
        self._world = world
        self._report = report
        self._changed: dict[Node, None] = {}
        self._bundle_counts: dict[Node, int] = {}
        self._watched_groups: set[str] = set()
        self._due_revision = 0
        world.on_lease_grant.append(self._on_grant)
        world.on_node_change.append(self._on_change)
        world.on_node_death.append(self._on_change)
        world.on_settled.append(self._on_settled)
        world.fleet.on_fill.append(self._recount_machine)

    def recount(self) -> None:
        changed, self._changed = self._changed, {}
        for node in changed:
            self._recount_node(node)
        revision = self._world.revision
        work = sum(len(node.leases) + len(node.bundles) for node in changed)
        gap = min(revision // _RECOUNT_SHARE, _LONGEST_GAP)
        self._due_revision = revision + (gap and gap + 4 * work)

    def _on_settled(self) -> None:
        if self._world.revision >= self._due_revision:
            self.recount()

    def _on_grant(self, lease: Lease) -> None:
        for name, _ in lease.request.hold:
            if (source := lease.source_of(name)).free[name] < 0:
                self._overdrawn(lease.node, source, name, f" after placing {lease.name}")

    def _on_change(self, node: Node) -> None:
        self._changed[node] = None
        if node.bundles or self._bundle_counts:
            before = self._bundle_counts.pop(node, 0)
            if node.bundles:
                self._bundle_counts[node] = len(node.bundles)
            if len(node.bundles) > before:
                self._on_bundle(node, next(reversed(node.bundles)))

    def _on_bundle(self, node: Node, bundle: Bundle) -> None:
        for name, _ in bundle.amounts:
            if node.capacity.free[name] < 0:
                self._overdrawn(node, node.capacity, name, " after placing a bundle")
        group = bundle.group
        if group.id not in self._watched_groups:
            self._watched_groups.add(group.id)
            group.observers.append(lambda: self._check_group(group))

    def _check_group(self, group: Group) -> None:
        if found := _how_broken(group):
            name = group.name or group.id[:8]
            self._report("groups_whole", f"{group.state} group {name} {found}.", SIMULATOR)

    def _overdrawn(self, node: Node | None, capacity: Capacity, name: str, when: str) -> None:
        assert node is not None
        total, free = capacity.total[name] / UNIT, capacity.free[name] / UNIT
        found = f"{_place(node, capacity)} has {total:g} {name}, but {total - free:g} are held"
        self._report("within_capacity", f"{found}{when}.", SIMULATOR)

    def _recount_machine(self, machine: SharedMachine) -> None:
        if why := shortfall(machine.kind, sum(machine.pods.values(), Counter[str]())):
            found = f"The sum of the pods on {machine.name} {why}."
            self._report("machine_not_overfilled", found, SIMULATOR)

    def _recount_node(self, node: Node) -> None:
        if not node.alive:
            if node.leases or node.bundles:
                self._report("conserved", f"{node.name} is dead, but still holds work.", SIMULATOR)
            return
        users: dict[Bundle | None, list[Lease]] = {None: [], **{b: [] for b in node.bundles}}
        for lease in node.leases:
            if lease.node is not node or lease.bundle not in users:
                found = f"{node.name} lists {lease.name}, which does not run there."
                self._report("conserved", found, SIMULATOR)
                return
            if lease.sources is None:
                users[lease.bundle].append(lease)
                continue
            for bundle in node.bundles:  # it draws from several: count each part where it is
                users[bundle].append(_part_in(bundle, lease))
        self._balance(node, node.capacity, users[None], node.bundles)
        for bundle in node.bundles:
            self._balance(node, bundle.capacity, users[bundle], ())

    def _balance(
        self, node: Node, capacity: Capacity, leases: list[Lease], bundles: Iterable[Bundle]
    ) -> None:
        holdings: Counter[Amounts] = Counter(lease.request.hold for lease in leases)
        holdings.update(bundle.amounts for bundle in bundles)
        expected = dict(capacity.total)
        for amounts, count in holdings.items():
            for name, amount in amounts:
                expected[name] = expected.get(name, 0) - amount * count
        if lent := sum(lease.lent_cpu for lease in leases):
            expected["CPU"] += lent
        for name, amount in expected.items():
            counts = [capacity.free.get(name, 0)]
            if name in capacity.devices:
                counts.append(sum(capacity.devices[name].values()))
            for free in counts:
                if free != amount:
                    found = (
                        f"{_place(node, capacity)} counts {free / UNIT:g} {name} as free, but "
                        f"what it holds leaves {amount / UNIT:g}."
                    )
                    self._report("conserved", found, SIMULATOR)
            # As in Ray, a task takes back the CPU that it lent out even if that is in use.
            if amount < 0 and name != "CPU":
                self._overdrawn(node, capacity, name, "")


def _part_in(bundle: Bundle, lease: Lease) -> Lease:
    hold = tuple(held for held in lease.request.hold if lease.source_of(held[0]) is bundle.capacity)
    part = Lease(lease.name, lease.request._replace(hold=hold), lease.on_grant, lease.on_fail)
    part.lent_cpu = lease.lent_cpu if "CPU" in dict(hold) else 0
    return part


def _place(node: Node, capacity: Capacity) -> str:
    return node.name if capacity is node.capacity else f"a bundle on {node.name}"


def _how_broken(group: Group) -> str:
    homes = [b.node for b in group.bundles if b.node and b.node.alive and b in b.node.bundles]
    allowed = {
        groups.CREATED: [len(group.bundles)],
        groups.RESCHEDULING: list(range(len(group.bundles))),  # it keeps what it has not lost
    }
    if len(homes) not in allowed.get(group.state, [0]):
        return f"has {len(homes)} of its {len(group.bundles)} bundles placed"
    if group.strategy == "STRICT_PACK" and len(set(homes)) > 1:
        return "is STRICT_PACK, but lies on several nodes"
    if group.strategy == "STRICT_SPREAD" and len(set(homes)) < len(homes):
        return "is STRICT_SPREAD, but has two bundles on one node"
    return ""
