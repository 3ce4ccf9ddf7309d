"""What a scenario does, and what is seen of the cluster once it has come to rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

Shape = Mapping[str, float]
WAITING = "waiting"
RUNNING = "running"


@dataclass(frozen=True)
class Submit:
    """`count` tasks or actors that run until they are ended, or a group of `count` bundles."""

    name: str
    kind: str  # "task", "actor" or "group"
    shape: Shape
    count: int = 1
    retries: int = 0
    strategy: str = ""  # a group's
    pool: str = ""  # asked for with a label selector

    def __str__(self) -> str:
        notes = [
            self.strategy,
            "with a retry" if self.retries else "",
            f"in pool {self.pool}" if self.pool else "",
        ]
        head = f"submit {self.name}: {self.count} x {dict(self.shape)}"
        return " ".join(filter(None, [head, *notes]))


@dataclass(frozen=True)
class End:
    name: str
    how: str  # "finish", "fail", "cancel", "kill" or "remove"

    def __str__(self) -> str:
        return f"{self.how} {self.name}"


@dataclass(frozen=True)
class NodeView:
    """Node ids differ from run to run, so a node is known by its pool and by what it holds."""

    pool: str
    work: list[str]  # a name for each task, actor or bundle
    free: dict[str, float]

    def __str__(self) -> str:
        return f"{self.pool} [{' '.join(self.work)}] free {self.free}"


@dataclass(frozen=True)
class Lose:
    node: NodeView
    how: str  # "crash" or "preempt"

    def __str__(self) -> str:
        return f"{self.how} {self.node.pool} [{' '.join(self.node.work)}]"


Step = Submit | End | Lose


@dataclass(frozen=True)
class Observation:
    """All of it is compared. Of a cluster that never came to rest, nothing else is kept."""

    nodes: list[NodeView] = field(default_factory=list)
    outcomes: dict[str, list[str]] = field(default_factory=dict)  # by name, one for each unit
    nodes_per_pool: dict[str, int] = field(default_factory=dict)  # as the autoscaler counts
    demands: list[str] = field(default_factory=list)
    at_rest: bool = True

    def waiting(self, name: str) -> int:
        return self.outcomes[name].count(WAITING)

    def is_live(self, name: str) -> bool:
        return any(outcome.startswith((WAITING, RUNNING)) for outcome in self.outcomes[name])


@dataclass
class Transcript:
    """`seen[0]` is the cluster before the first step, and `seen[n]` after the nth."""

    steps: list[Step] = field(default_factory=list)
    seen: list[Observation] = field(default_factory=list)
