"""Nodes and demands, as they are at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class NodeInfo:
    """A live node. `id` is Ray's node id; `name` is its pool and a serial number."""

    id: str
    name: str
    pool: str
    ip: str
    is_head: bool
    resources: Mapping[str, float]
    available: Mapping[str, float]
    labels: Mapping[str, str]
    idle: bool
    draining: bool


@dataclass(frozen=True)
class Demand:
    """`count` requests for the same resources."""

    resources: Mapping[str, float]
    count: int


@dataclass(frozen=True)
class GroupDemand:
    """`count` pending placement groups with the same bundles."""

    bundles: tuple[Demand, ...]
    strategy: str
    count: int


@dataclass(frozen=True)
class Status:
    """What `ray status` says, as text and as data. Node counts are by pool and omit zeros.

    It is the autoscaler's view, which may be a tick behind the cluster. v1 does not tell idle
    nodes from active ones.
    """

    text: str
    active_nodes: Mapping[str, int] = field(default_factory=dict)
    idle_nodes: Mapping[str, int] = field(default_factory=dict)
    pending_nodes: Mapping[str, int] = field(default_factory=dict)
    pending_demands: tuple[Demand, ...] = ()
    pending_groups: tuple[GroupDemand, ...] = ()
    requested_resources: tuple[Demand, ...] = ()

    def __str__(self) -> str:
        return self.text


WITHOUT_A_HEAD = Status(text="The head is down.\n")  # `ray status` would get no answer
