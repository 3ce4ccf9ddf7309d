"""Which nodes have room for what, without a look at every node for every task."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from fakecluster.sim.world.leases import LabelRule, obeys
from fakecluster.sim.world.nodes import Node, by_rank
from fakecluster.sim.world.resources import Amounts
from fakecluster.spec import labels
from fakecluster.spec.labels import Selector

_MIN_CHANGES_KEPT = 256


class Vacancy(NamedTuple):
    """What a node must have `free`, what it must have in `total`, and its labels."""

    free: Amounts
    total: Amounts
    selector: Selector
    rules: tuple[LabelRule, ...]

    def is_on(self, node: Node) -> bool:
        return (
            node.capacity.seems_to_fit(self.free)
            and node.schedulable
            and (self.total is self.free or node.capacity.could_hold(self.total))
            and (not self.selector or labels.matches(self.selector, node.labels))
            and (not self.rules or obeys(node, self.rules))
        )


class Vacancies:
    """Remembers each answer, and corrects it for the nodes that have changed since."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._changes: list[Node] = []
        self._answers: dict[Vacancy, tuple[list[Node], int]] = {}  # with the changes seen so far

    def note_change(self, node: Node) -> None:
        if len(self._changes) > _MIN_CHANGES_KEPT + 4 * len(self._nodes):
            self._changes.clear()
            self._answers.clear()
        self._changes.append(node)

    def nodes_with(self, vacancy: Vacancy) -> list[Node]:
        """By rank. The list is ours, and holds until the next change."""
        found, seen = self._answers.get(vacancy, (None, 0))
        if found is None:
            found = sorted(filter(vacancy.is_on, self._nodes.values()), key=by_rank)
        else:
            for node in set(self._changes[seen:]):
                index = bisect_left(found, node.rank, key=by_rank)
                is_listed = index < len(found) and found[index] is node
                if vacancy.is_on(node) != is_listed:
                    found[index : index + is_listed] = () if is_listed else (node,)
        self._answers[vacancy] = found, len(self._changes)
        return found
