"""A Ray node: a raylet with its resources and what it holds."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TYPE_CHECKING

from fakecluster.record.status import NodeInfo
from fakecluster.sim.world.resources import (
    UNIT,
    Capacity,
    split_into_devices,
    to_amounts,
    to_floats,
)
from fakecluster.spec.labels import NODE_ID_LABEL
from fakecluster.spec.pools import default_store_bytes, is_implicit

if TYPE_CHECKING:
    from fakecluster.sim.world.groups import Bundle
    from fakecluster.sim.world.leases import Lease

HEAD_RESOURCE = "node:__internal_head__"
OBJECT_STORE = "object_store_memory"
# A real node always reports both kinds of memory, and Ray's scoring of pools depends on that.
DEFAULT_MEMORY_BYTES = 16 * 2**30
_FIRST_RAYLET_PID = 2**30  # far above any worker's
by_rank = attrgetter("rank")


class Exit(enum.Enum):
    """Why a node leaves, in the words of Ray's NodeDeathInfo."""

    EXPECTED_TERMINATION = "terminated"
    UNEXPECTED_TERMINATION = "died"
    AUTOSCALER_DRAIN_PREEMPTED = "preempted"
    AUTOSCALER_DRAIN_IDLE = "idle"


@dataclass(frozen=True)
class Departure:
    reason: Exit
    message: str
    deadline_ms: int = 0
    stays_when_idle: bool = False  # a head's GCS does, until its machine goes


@dataclass
class Silence:
    """A node does not answer, so the cluster goes by what it last reported."""

    since_ns: int
    total: dict[str, float]
    available: dict[str, float]
    was_busy: bool
    is_final: bool = False  # its raylet has ended
    held_up: list[Callable[[], object]] = field(default_factory=list)  # until it answers again


class Node:
    """A Ray node. `version` rises with every change, so others can cache what they derive."""

    def __init__(
        self,
        node_id: str,
        name: str,
        pool: str,
        ip: str,
        resources: Mapping[str, float],
        labels: Mapping[str, str],
        device_resources: Collection[str],
    ) -> None:
        self.name = name
        self.pool = pool
        self.ip = ip
        self.ray_name = ip  # Ray's NodeName
        # As its raylet tells the GCS; a node that was started by hand tells none of them.
        self.instance_id, self.type_name, self.instance_type = name, pool, ""
        self.is_head = HEAD_RESOURCE in resources
        memory = resources.get("memory", DEFAULT_MEMORY_BYTES)
        implied = {
            "memory": memory,
            OBJECT_STORE: default_store_bytes(memory),
            f"node:{ip}": 1,
        }
        total = to_amounts({**implied, **resources})
        self.capacity = Capacity(total, split_into_devices(total, device_resources))
        self._registered = self._size = to_floats(total)
        self.has_gpu = "GPU" in self.capacity.total
        self.labels = dict(labels)
        self.set_id(node_id)
        self.serial = 0  # its place in the order of joining
        self.rank = 0.0  # of equal nodes, the lowest is chosen
        self.alive = False
        self.drain: Departure | None = None
        self.death: Departure | None = None
        self.silence: Silence | None = None
        self.own_settings: Mapping[str, str] = {}  # from the variables that it was started with
        self.joined_ns = self.died_ns = self.idle_since_ns = 0
        self.version = 0
        self.leases: dict[Lease, None] = {}
        self.bundles: dict[Bundle, None] = {}
        self.object_count = self.object_bytes = 0  # as its store reports them
        self.compute_slowdown = self.link_slowdown = 1.0

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    def set_id(self, node_id: str) -> None:
        """Only before it joins."""
        self.id = self.labels[NODE_ID_LABEL] = node_id

    def is_called(self, id_or_name: str) -> bool:
        """Every head answers to "head" too."""
        return id_or_name in (self.id, self.name) or (self.is_head and id_or_name == "head")

    @property
    def raylet_pid(self) -> int:
        return _FIRST_RAYLET_PID + self.serial

    @property
    def has_raylet(self) -> bool:
        """Whether the process exists. The GCS cannot tell that of a silent node."""
        return self.alive if self.silence is None else not self.silence.is_final

    @property
    def busy(self) -> bool:
        if self.silence is not None:
            return self.silence.was_busy
        return bool(self.leases or self.bundles or self.object_count)

    @property
    def schedulable(self) -> bool:
        return self.alive and self.drain is None

    def registered_resources(self) -> dict[str, float]:
        """What it joined with. The GCS lists this, even after a resize."""
        return dict(self._registered)

    def size(self) -> dict[str, float]:
        return dict(self._size)

    def resize(self, targets: Mapping[str, float]) -> None:
        """Change its totals, but to no less than is in use (HandleResizeLocalResourceInstances)."""
        total, free = self.capacity.total, self.capacity.free
        for name, target in targets.items():
            change = max(round(target * UNIT) - total.get(name, 0), -max(free.get(name, 0), 0))
            total[name], free[name] = total.get(name, 0) + change, free.get(name, 0) + change
            if not total[name]:
                del total[name], free[name]
        self._size = to_floats(each for each in total.items() if not is_implicit(each[0]))

    def total_resources(self) -> dict[str, float]:
        """As Ray reports them, with the resources that bundles add."""
        if self.silence is not None:
            return dict(self.silence.total)
        added = _summed({}, [bundle.reported_total() for bundle in self.bundles])
        return self._size | added

    def available_resources(self) -> dict[str, float]:
        if self.silence is not None:
            return dict(self.silence.available)
        changes = [bundle.reported_free() for bundle in self.bundles]
        if self.object_bytes:
            changes.append({OBJECT_STORE: -self.object_bytes * UNIT})
        available = _summed(self.capacity.free, changes)
        if len(self.capacity.total) > len(self._size):  # left out, they would count as free
            available = dict.fromkeys(filter(is_implicit, self.capacity.total), 0.0) | available
        return available

    def info(self) -> NodeInfo:
        return NodeInfo(
            id=self.id,
            name=self.name,
            pool=self.pool,
            ip=self.ip,
            is_head=self.is_head,
            resources=self.total_resources(),
            available=self.available_resources(),
            labels=dict(self.labels),
            idle=not self.busy,
            draining=self.drain is not None,
        )


def _summed(base: Mapping[str, int], changes: list[dict[str, int]]) -> dict[str, float]:
    if changes:
        base = Counter(base)
        for change in changes:
            base.update(change)
    return to_floats(base.items())
