"""What is seen of a cluster that has come to rest.

Nothing here depends on an id, or on which of several equal tasks, nodes or GPUs is which.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

WAITING = "waiting"
RUNNING = "running"
READY = "ready"  # an object that can be read


@dataclass(frozen=True)
class NodeView:
    """Node ids differ from run to run, so a node is known by its pool and by what it holds."""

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
    """All of it is compared."""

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


def shared_by(looks: Sequence[Observation]) -> Observation:
    """What held at every look at a cluster that never came to rest.

    The autoscaler's count of nodes is left out: it may miss a node that comes and goes.
    """
    last = looks[-1]
    return Observation(
        nodes=[node for node in last.nodes if all(node in seen.nodes for seen in looks)],
        outcomes={
            name: outcomes
            for name, outcomes in last.outcomes.items()
            if all(seen.outcomes[name] == outcomes for seen in looks)
        },
        demands=[each for each in last.demands if all(each in seen.demands for seen in looks)],
        requests=last.requests,
        labels=[each for each in last.labels if all(each in seen.labels for seen in looks)],
        at_rest=False,
    )
