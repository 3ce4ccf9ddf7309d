"""What a pasted `ray status` says, in its own names."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass, field

from fakecluster.record.snapshot import Ask


@dataclass
class PastedUsage:
    """By resource. `taken` is what work holds, and all that placement groups have reserved."""

    total: dict[str, float] = field(default_factory=dict)
    taken: dict[str, float] = field(default_factory=dict)
    reserved: dict[str, float] = field(default_factory=dict)


@dataclass
class PastedNode:
    """A node's own section, which only `ray status -v` has."""

    name: str
    pool: str
    usage: PastedUsage = field(default_factory=PastedUsage)
    idle_s: float | None = None
    has_busy_workers: bool = False


@dataclass(frozen=True)
class FailedLaunch:
    reason: str
    ago_s: float | None  # None: the paste lacks the status's own time


class PodStage(enum.Enum):
    """How far a pod has come."""

    REFUSED = enum.auto()  # the API server did not let it be created
    PENDING = enum.auto()  # for no reason that is shown
    UNSCHEDULABLE = enum.auto()
    NO_IMAGE = enum.auto()
    FAILING = enum.auto()  # a container or a volume fails, and is tried again
    STARTING = enum.auto()
    READY = enum.auto()
    ENDED = enum.auto()  # by a failure
    GONE = enum.auto()  # as it should


@dataclass
class PastedPod:
    """What kubectl's output in the paste says of a pod. `reason` is Kubernetes' own word."""

    name: str  # empty if the paste has only its events
    group: str = ""  # its label ray.io/group
    stage: PodStage | None = None
    reason: str = ""
    message: str = ""
    age_s: float | None = None
    is_waiting: bool = False  # `reason` is a container's present state, which no event overrules


@dataclass
class PastedStatus:
    """Counts of nodes are by pool. `sections` are the kinds of heading that it has."""

    sections: set[str] = field(default_factory=set)
    active: Counter[str] = field(default_factory=Counter)
    idle: Counter[str] = field(default_factory=Counter)
    booting: Counter[str] = field(default_factory=Counter)
    launching: Counter[str] = field(default_factory=Counter)
    failed_launches: dict[str, FailedLaunch] = field(default_factory=dict)
    usage: PastedUsage = field(default_factory=PastedUsage)
    nodes: list[PastedNode] = field(default_factory=list)
    tasks: list[Ask] = field(default_factory=list)
    tasks_in_groups: list[Ask] = field(default_factory=list)
    groups: list[tuple[str, tuple[Ask, ...], int]] = field(default_factory=list)  # and how many
    requested: list[Ask] = field(default_factory=list)
    error: str = ""  # with which the autoscaler has failed
    has_exited: bool = False  # the error has ended the autoscaler, and not just one round
    pods: list[PastedPod] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def autoscaler(self) -> str | None:
        """Only v2 lists idle nodes apart. None if the paste lacks that part."""
        if "idle" in self.sections:
            return "v2"
        return "v1" if self.sections >= {"active", "pending"} else None

    @property
    def alive(self) -> Counter[str]:
        return (self.active + self.idle) or Counter(node.pool for node in self.nodes)
