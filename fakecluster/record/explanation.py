"""Why work is pending and why nodes stay up, as data and as text."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fakecluster.spec.text import escaped

PENDING_HEADING = "Still pending"
NODES_HEADING = "Nodes that stay up"
MACHINES_HEADING = "Machines under the pods"
NOTHING_TO_EXPLAIN = "Nothing is pending, and no worker is up."
_MAX_ENTRIES = 20
_MAX_POOLS = 8
_MAX_NAMES = 3


@dataclass(frozen=True)
class Cause:
    """`code` is for programs and stays the same; `text` is for people."""

    code: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class PendingDemand:
    """Work that waits, its main cause, and what each pool has to do with it.

    Of a group or a `request_resources`, `resources` is the bundle that the cause is about.
    """

    kind: str
    summary: str
    count: int
    names: tuple[str, ...]
    resources: Mapping[str, float]
    label_selector: Mapping[str, str]
    cause: Cause
    pools: Mapping[str, Cause] = field(default_factory=dict)


@dataclass(frozen=True)
class HeldNode:
    """A worker's machine, and all that keeps it."""

    name: str
    pool: str
    causes: tuple[Cause, ...]


@dataclass(frozen=True)
class Explanation:
    """The text shortens long lists; the attributes and `as_dict` have everything."""

    time_s: float
    pending: tuple[PendingDemand, ...] = ()
    nodes: tuple[HeldNode, ...] = ()
    notes: tuple[str, ...] = ()
    machines: tuple[HeldNode, ...] = ()  # those under pods

    @property
    def codes(self) -> frozenset[str]:
        """The codes of each demand's main cause and of all that holds a node."""
        held = (cause for node in self.nodes for cause in node.causes)
        return frozenset(cause.code for cause in (*(d.cause for d in self.pending), *held))

    def as_dict(self) -> dict[str, Any]:
        return dict(_with_lists(dataclasses.asdict(self)))

    def machines_text(self) -> str:
        """The section on the machines under pods. It is empty if there are none."""
        lines = _shortened(_node_entries(self.machines))
        return _block(MACHINES_HEADING, lines) if lines else ""

    def __str__(self) -> str:
        sections = {
            PENDING_HEADING: _shortened([list(_demand_lines(each)) for each in self.pending]),
            NODES_HEADING: _shortened(_node_entries(self.nodes)),
            MACHINES_HEADING: _shortened(_node_entries(self.machines)),
            "Notes": list(self.notes),
        }
        blocks = [_block(heading, lines) for heading, lines in sections.items() if lines]
        if not (self.pending or self.nodes):
            blocks.insert(0, NOTHING_TO_EXPLAIN)
        return "\n\n".join(blocks)


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES:,} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def on_behalf_of(requesters: Sequence[str]) -> str:
    """The end of a phrase about something that these libraries ask for or hold, if any do."""
    return f", for {some_of(requesters)}" if requesters else ""


def _block(heading: str, lines: Sequence[str]) -> str:
    return "\n".join([heading, *(f"  {escaped(line)}" for line in lines)])


def _demand_lines(demand: PendingDemand) -> Iterator[str]:
    yield demand.summary
    yield f"  {demand.cause}"
    others = [cause for cause in demand.pools.values() if cause.text not in demand.cause.text]
    yield from (f"    {cause}" for cause in others[:_MAX_POOLS])
    if len(others) > _MAX_POOLS:
        yield f"    and {len(others) - _MAX_POOLS:,} more pools"


def _node_entries(nodes: Sequence[HeldNode]) -> list[list[str]]:
    alike: dict[tuple[Cause, ...], list[str]] = {}
    for node in nodes:
        alike.setdefault(node.causes, []).append(node.name)
    return [[f"{some_of(names)}: {'; '.join(map(str, causes))}"] for causes, names in alike.items()]


def _shortened(entries: list[list[str]]) -> list[str]:
    lines = [line for entry in entries[:_MAX_ENTRIES] for line in entry]
    left_out = len(entries) - _MAX_ENTRIES
    return [*lines, f"and {left_out:,} more"] if left_out > 0 else lines


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(each) for key, each in value.items()}
    return [_with_lists(each) for each in value] if isinstance(value, tuple) else value
