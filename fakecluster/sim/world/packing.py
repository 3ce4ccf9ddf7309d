"""Where a placement group's bundles go (Ray's bundle_scheduling_policy.cc)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from fakecluster.sim.world.nodes import OBJECT_STORE, Node
from fakecluster.sim.world.resources import Amounts, Capacity
from fakecluster.spec import labels
from fakecluster.spec.labels import Selector

if TYPE_CHECKING:
    from fakecluster.sim.world.groups import Bundle, Group


def plan(group: Group, nodes: Sequence[Node]) -> dict[Bundle, Node] | None:
    """A node for every bundle that lacks one, or None if any bundle finds no room."""
    homeless = [bundle for bundle in group.bundles if bundle.node is None]
    draft = _Draft()
    if group.strategy == "STRICT_PACK":
        placed = draft.strict_pack(homeless, nodes, group.soft_target_node_id)
    elif group.strategy == "PACK":
        placed = draft.pack(_scarcest_first(homeless), nodes)
    else:
        strict = group.strategy == "STRICT_SPREAD"
        taken = {bundle.node for bundle in group.bundles} if strict else set()
        unused = [node for node in nodes if node not in taken]
        placed = draft.spread(_scarcest_first(homeless), unused, strict)
    return draft.homes if placed else None


def is_feasible(group: Group, nodes: Collection[Node]) -> bool:
    """Whether the nodes are large enough for it, however busy they are."""
    homeless = [bundle for bundle in group.bundles if bundle.node is None]
    if group.strategy == "STRICT_SPREAD" and len(nodes) < len(group.bundles):
        return False
    shapes = {(bundle.amounts, bundle.selector) for bundle in homeless}
    return all(
        any(n.capacity.could_hold(need) and labels.matches(selector, n.labels) for n in nodes)
        for need, selector in ([_together(homeless)] if group.strategy == "STRICT_PACK" else shapes)
    )


def _together(bundles: Sequence[Bundle]) -> tuple[Amounts, Selector]:
    amounts: Counter[str] = Counter()
    for bundle in bundles:
        amounts.update(dict(bundle.amounts))
    return tuple(amounts.items()), tuple(term for bundle in bundles for term in bundle.selector)


def _scarcest_first(bundles: Sequence[Bundle]) -> list[Bundle]:
    """By GPU, then custom resources, then memory, then CPU (SortRequiredResources)."""
    last = [OBJECT_STORE, "memory", "CPU"]
    custom = {name for bundle in bundles for name, _ in bundle.amounts} - {"GPU", *last}
    order = ["GPU", *sorted(custom), *last]
    return sorted(bundles, key=lambda b: [-dict(b.amounts).get(name, 0) for name in order])


class _Draft:
    """A placement in the making. It changes only copies of the nodes' capacities."""

    def __init__(self) -> None:
        self.homes: dict[Bundle, Node] = {}
        self._capacities: dict[Node, Capacity] = {}

    def pack(self, bundles: list[Bundle], nodes: Sequence[Node]) -> bool:
        while bundles:
            node = self._best(bundles[0].amounts, bundles[0].selector, nodes)
            if node is None:
                return False
            for bundle in bundles:
                if self._suits(node, bundle.amounts, bundle.selector):
                    self._assign(bundle, node)
            bundles = [bundle for bundle in bundles if bundle not in self.homes]
        return True

    def spread(self, bundles: list[Bundle], unused: list[Node], strict: bool) -> bool:
        if strict and len(unused) < len(bundles):
            return False
        for bundle in bundles:
            node = self._best(bundle.amounts, bundle.selector, unused)
            if node is not None:
                unused.remove(node)
            elif not strict:
                node = self._best(bundle.amounts, bundle.selector, list(self._capacities))
            if node is None:
                return False
            self._assign(bundle, node)
        return True

    def strict_pack(self, bundles: list[Bundle], nodes: Sequence[Node], target: str | None) -> bool:
        need, selector = _together(bundles)
        preferred = [node for node in nodes if node.id == target]
        node = self._best(need, selector, preferred) or self._best(need, selector, nodes)
        return node is not None and self.pack(bundles, [node])

    def _capacity(self, node: Node) -> Capacity:
        return self._capacities.get(node) or node.capacity

    def _suits(self, node: Node, need: Amounts, selector: Selector) -> bool:
        return self._capacity(node).fits(need) and labels.matches(selector, node.labels)

    def _best(self, need: Amounts, selector: Selector, nodes: Iterable[Node]) -> Node | None:
        """The node that keeps the largest share of what it has free (LeastResourceScorer)."""

        def share_left(node: Node) -> float:
            free = self._capacity(node).free
            return sum(1 - amount / free[name] for name, amount in need)

        return max(
            (n for n in nodes if self._suits(n, need, selector)), key=share_left, default=None
        )

    def _assign(self, bundle: Bundle, node: Node) -> None:
        if node not in self._capacities:
            self._capacities[node] = node.capacity.copy()
        self._capacities[node].take(bundle.amounts)
        self.homes[bundle] = node
