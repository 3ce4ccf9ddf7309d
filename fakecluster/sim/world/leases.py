"""Requests for resources, and the leases that answer them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from fakecluster.sim.world.resources import Amounts, Capacity, DeviceShares, to_amounts
from fakecluster.spec.labels import NODE_ID_LABEL, Selector, parse_selector

if TYPE_CHECKING:
    from fakecluster.sim.world.groups import Bundle, Group
    from fakecluster.sim.world.node_store import Storable
    from fakecluster.sim.world.nodes import Node


class Affinity(NamedTuple):
    node_id: str
    soft: bool
    spill_on_unavailable: bool = False
    fail_on_unavailable: bool = False


class LabelRule(NamedTuple):
    """One term of a NodeLabelSchedulingStrategy. A value of None stands for a missing label."""

    key: str
    values: tuple[str | None, ...]
    negated: bool


def obeys(node: Node, rules: tuple[LabelRule, ...]) -> bool:
    return all((node.labels.get(key) in values) != negated for key, values, negated in rules)


class Request(NamedTuple):
    """What is asked for, and where. Leases with equal requests share a queue.

    A node must have `need`, and the lease then takes `hold`. They differ for a default actor,
    which needs a node with a CPU but holds none.
    """

    need: Amounts
    hold: Amounts
    selectors: tuple[Selector, ...] = ((),)  # the first, then its fallbacks
    spread: bool = False
    affinity: Affinity | None = None
    group: Group | None = None
    bundle_index: int = -1
    is_actor: bool = False
    # Unlike selectors, these are hidden from the autoscaler.
    hard_labels: tuple[LabelRule, ...] = ()
    soft_labels: tuple[LabelRule, ...] = ()

    @property
    def names_nodes(self) -> bool:
        """Whether its selector lists node ids, which Ray treats as a hard affinity."""
        return any(term.key == NODE_ID_LABEL and not term.negated for term in self.selectors[0])

    @property
    def goes_anywhere(self) -> bool:
        """An actor that needs nothing gets a random node, whatever its strategy but a hard tie."""
        is_tied = self.group is not None or (self.affinity is not None and not self.affinity.soft)
        return self.is_actor and not self.need and not is_tied

    @classmethod
    def of(
        cls, resources: Mapping[str, float], selector: Mapping[str, str] | None = None, **rest: Any
    ) -> Request:
        amounts = to_amounts(resources)
        return cls(amounts, amounts, (parse_selector(selector),), **rest)


class LossKind(enum.Enum):
    NODE_DIED = enum.auto()
    UNSCHEDULABLE = enum.auto()
    GROUP_REMOVED = enum.auto()
    OUT_OF_MEMORY = enum.auto()  # the raylet's memory monitor has killed its worker
    WORKER_KILLED = enum.auto()  # Linux has


MEMORY_KILLS = (LossKind.OUT_OF_MEMORY, LossKind.WORKER_KILLED)


@dataclass(frozen=True)
class Loss:
    """Why a lease ended against its holder's will. `node` is None if it was never granted."""

    cause: LossKind
    message: str
    node: Node | None = None
    preempted: bool = False
    is_final: bool = False  # the raylet tells the owner not to try again


class Obstacle(enum.Enum):
    """Why a lease stays at a raylet, and does not look for room elsewhere."""

    FAIR_SHARE = enum.auto()
    WORKER_CAP = enum.auto()
    SPLIT_DEVICES = enum.auto()
    STORE_FULL = enum.auto()  # its arguments are not yet in the node's object store
    STORE_PINNED = enum.auto()  # running tasks have pinned as much of that as they may


STORE_OBSTACLES = (Obstacle.STORE_FULL, Obstacle.STORE_PINNED)


@dataclass(slots=True, eq=False, repr=False)
class Lease:
    """One request, from its queue to its release. A retry is a new lease.

    `near` is the raylet that is asked first. If it `has_input` for the task, it takes the task
    whenever it has room. Leases with the same `function` are one of Ray's scheduling classes.
    A `manual` lease counts as demand, but waits until its owner calls `Scheduler.try_place`: that
    lets the owner choose the order.
    """

    name: str
    request: Request
    on_grant: Callable[[Lease], object] = lambda _: None
    on_fail: Callable[[Loss], object] = lambda _: None
    _: KW_ONLY
    near: Node | None = None
    has_input: bool = False
    inputs: Sequence[Storable] = ()  # the arguments that are in object stores, each once
    requester: str = ""  # the library that asks, if any
    function: Hashable = None
    manual: bool = False
    # For the memory monitor: whether it may run again, who submitted it, and its size if known.
    is_retriable: bool = True
    parent: Hashable = None
    uses_bytes: int | None = None
    on_queue: Callable[[Node], object] | None = None
    queued_at: Node | None = None  # known only where it makes a difference
    obstacle: Obstacle | None = None
    node: Node | None = None  # set while it is held
    bundle: Bundle | None = None
    sources: dict[str, Capacity] | None = None  # if it draws from several bundles
    devices: DeviceShares = field(default_factory=dict)
    lent_cpu: int = 0

    @property
    def own_cpu(self) -> int:
        """What counts in a raylet's fair share. A group's CPUs have other names."""
        if self.function is None or self.request.group is not None:
            return 0
        return dict(self.request.hold).get("CPU", 0)

    def source_of(self, name: str) -> Capacity:
        """What it draws a resource from while it is held."""
        assert self.node is not None
        if self.sources is not None:
            return self.sources[name]
        return self.bundle.capacity if self.bundle else self.node.capacity
