"""A cluster at one moment, with all that it takes to say why it is as it is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from fakecluster.record.events import Event
from fakecluster.record.explanation import Cause
from fakecluster.spec.labels import Selector
from fakecluster.spec.pools import ClusterSpec

TASK, ACTOR, JOB, GROUP, REQUEST = "task", "actor", "job", "placement group", "request_resources"
BOOTING, ALIVE, DRAINING, DEAD = "booting", "alive", "draining", "dead"


@dataclass(frozen=True)
class Ask:
    """`count` times the same resources, each on a node that one of `selectors` matches."""

    resources: Mapping[str, float]
    selectors: tuple[Selector, ...] = ((),)
    count: int = 1
    requesters: tuple[str, ...] = ()  # the libraries behind a shape of request_resources


@dataclass(frozen=True)
class Waiting:
    """Equal tasks, actors or jobs; or one group's unplaced bundles; or `request_resources`."""

    kind: str
    asks: tuple[Ask, ...]
    names: tuple[str, ...] = ()  # the first few
    strategy: str = ""  # a group's
    placed_on: tuple[str, ...] = ()  # the nodes that hold a group's other bundles
    group: str = ""  # the group in which the work must run
    group_state: str = ""
    pinned_to: str = ""  # the node of its affinity
    has_label_strategy: bool = False  # a hard NodeLabelSchedulingStrategy
    room_on: str = ""  # a node that could start it now; only a job may wait its turn
    split_on: str = ""  # the node that was chosen for it, and has no one device with room
    capped_on: str = ""  # the node that was chosen for it, and has too many blocked workers
    passed_over_on: str = ""  # the node where it is queued, and its function has had its share
    store_full_on: str = ""  # the node in whose object store its arguments wait for room
    store_pinned_on: str = ""  # the node whose running tasks have pinned all that they may
    requesters: tuple[str, ...] = ()  # the libraries that ask
    is_reported: bool = True  # False if it falls past the limit of Ray's report to the autoscaler


@dataclass(frozen=True)
class StoreState:
    """A node's object store. The objects that are counted keep the node busy."""

    pinned_count: int = 0
    pinned_bytes: int = 0
    spilled_count: int = 0
    spilled_bytes: int = 0
    copy_count: int = 0  # only if the raylet reports copies
    requesters: tuple[str, ...] = ()  # the libraries whose tasks made these objects
    argument_bytes: int = 0  # pinned by running tasks
    fallback_bytes: int = 0
    waiting_count: int = 0  # new objects that have no room yet

    @property
    def keeps_node(self) -> bool:
        return bool(self.pinned_count or self.spilled_count or self.copy_count)


@dataclass(frozen=True)
class MachineState:
    """A machine that the cloud runs. DEAD means that Ray has ended on it."""

    name: str
    pool: str
    state: str
    resources: Mapping[str, float]
    available: Mapping[str, float]
    labels: Mapping[str, str]
    is_head: bool = False
    age_s: float = 0
    boot_left_s: float | None = None  # None: Ray has started, or never will
    idle_s: float = 0
    holders: tuple[tuple[str, str, str], ...] = ()  # kind, name, and the library if any
    store: StoreState = StoreState()
    termination_failed: bool = False
    is_silent: bool = False
    listed_for_s: float | None = None  # until the GCS gives a silent node up, if it ever does
    growth: Mapping[str, float] = field(default_factory=dict)  # what a resize may yet add
    resize_trouble: str = ""  # why it may not grow to its group's maxima
    # A pasted status names no holders and has few times, so these stand in for them.
    shown: tuple[Cause, ...] = ()
    untimed: Cause | None = None
    held_up: Cause | None = None  # why Ray has not started on it, by other evidence in the paste


@dataclass(frozen=True)
class SharedMachineState:
    """A machine under pods."""

    name: str
    pool: str  # that it came for
    pods: tuple[str, ...]
    boot_left_s: float
    removal_in_s: float | None  # while it is empty, unless a launch puts that off
    is_preempted: bool


@dataclass(frozen=True)
class AutoscalerState:
    """What the autoscaler has in hand. Counts are of nodes, by pool, and only v2 keeps them."""

    down: bool = False
    failing: bool = False  # its last round ended in an exception
    refuses_request: bool = False  # v2 has found request_resources infeasible
    report_lag_s: float = 0
    queued: Mapping[str, int] = field(default_factory=dict)  # wanted, not yet asked of the cloud
    unanswered: Mapping[str, int] = field(default_factory=dict)  # asked for, and never seen


@dataclass(frozen=True)
class Snapshot:
    time_s: float
    spec: ClusterSpec
    machines: tuple[MachineState, ...]  # the head first
    waiting: tuple[Waiting, ...]
    autoscaler: AutoscalerState = AutoscalerState()
    fleet: tuple[SharedMachineState, ...] = ()
    # By pool: the failed and lost launches since the last one that gave a machine.
    bad_launches: Mapping[str, tuple[Event, ...]] = field(default_factory=dict)
    obstacles: Mapping[str, Cause] = field(default_factory=dict)  # to a launch, by pool
    errors: tuple[Event, ...] = ()  # what the autoscaler has swallowed
    faults: tuple[str, ...] = ()  # those in force
