"""What is seen of a cluster that has come to rest.

No observation depends on an id, or on which of several equal tasks, nodes or GPUs is which.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

WAITING = "waiting"
RUNNING = "running"
READY = "ready"  # an object that can be read


@dataclass(frozen=True)
class NodeView:
    """A node as its pool and what it holds. It has no id, since ids differ from run to run."""

    pool: str
    work: list[str]  # a name for each task, actor or bundle
    free: dict[str, float]
    objects: list[str] = field(default_factory=list)  # a name for each copy
    gpus: list[str] = field(default_factory=list)  # for each GPU in use, the names that share it
    idle: bool = False

    @property
    def title(self) -> str:
        return f"{self.pool} [{' '.join(self.work + self.objects)}]"

    def __str__(self) -> str:
        gpus = f" GPUs {self.gpus}" if self.gpus else ""
        return f"{self.title}{gpus} free {self.free}{' idle' * self.idle}"


@dataclass(frozen=True)
class Observation:
    """The state of a cluster after a step. Every field is compared between the backends."""

    nodes: list[NodeView] = field(default_factory=list)
    outcomes: dict[str, list[str]] = field(default_factory=dict)  # by name, one for each unit
    nodes_per_pool: dict[str, int] = field(default_factory=dict)  # as the autoscaler counts
    demands: list[str] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)  # from request_resources
    labels: list[str] = field(default_factory=list)  # each distinct set, with its pool
    at_rest: bool = True

    def has(self, name: str, *states: str) -> bool:
        return any(outcome.startswith(states) for outcome in self.outcomes[name])

    def is_live(self, name: str) -> bool:
        return self.has(name, WAITING, RUNNING, READY)


class Look(NamedTuple):
    seen: Observation
    by_id: Mapping[str, NodeView]


def shared_by(looks: Sequence[Look]) -> Observation:
    """What held at every look at a cluster that never came to rest.

    Counts of nodes and sets of labels are left out: a node may be replaced between two looks.
    """
    last, nodes = looks[-1]
    steady = [
        node for key, node in nodes.items() if all(look.by_id.get(key) == node for look in looks)
    ]
    return Observation(
        nodes=sorted(steady, key=repr),
        outcomes={
            name: outcomes
            for name, outcomes in last.outcomes.items()
            if all(look.seen.outcomes[name] == outcomes for look in looks)
        },
        demands=[one for one in last.demands if all(one in look.seen.demands for look in looks)],
        requests=last.requests,
        at_rest=False,
    )
