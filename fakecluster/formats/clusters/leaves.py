"""Every leaf of a cluster's document: used, known to be harmless, or reported."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from fakecluster.errors import Problem
from fakecluster.formats.clusters.trees import DefaultValue, item_name
from fakecluster.formats.values import Value

USED, HARMLESS, REPORTED = "used", "harmless", "reported"


@dataclass(frozen=True)
class Leaf:
    """A scalar, or an empty mapping or list, and what became of it."""

    value: Any
    kind: str  # USED, HARMLESS or REPORTED
    reason: str  # why it is harmless, or what is not simulated
    place: Problem = field(compare=False)  # without a cause


def leaves_of(value: Value, key: str = "") -> Iterator[tuple[str, Value]]:
    """Yields the leaves that the user wrote, in the file's order, each with its key.

    A key is a path such as `spec.workerGroupSpecs[gpu].maxReplicas`. An item of a list goes by
    its name if it has one to itself, and otherwise by its index.
    """
    children = [child for child in value if not isinstance(child, DefaultValue)]
    if not children:
        yield key, value
    elif isinstance(value.data, dict):
        for name, child in value.data.items():
            if not isinstance(child, DefaultValue):
                yield from leaves_of(child, f"{key}.{name}" if key else name)
    else:
        counts = Counter(map(item_name, children))
        for index, child in enumerate(children):
            name = item_name(child)
            is_own = name and counts[name] == 1 and not name.isdecimal()
            yield from leaves_of(child, f"{key}[{name if is_own else index}]")


def account_for(leaves: Collection[tuple[str, Value]], used: Collection[Value]) -> dict[str, Leaf]:
    """Give each leaf its class."""
    return {
        key: Leaf(
            type(value.data)() if isinstance(value.data, dict | list) else value.data,
            *((USED, "") if value in used else (REPORTED, "it is not read")),
            value.problem(""),
        )
        for key, value in leaves
    }
