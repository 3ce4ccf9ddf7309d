"""What a scenario does to a cluster."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fakecluster.tools.diff.observations import NodeView

Shape = Mapping[str, float]


@dataclass(frozen=True)
class BatchSpec:
    """`count` tasks or actors that run until they are ended, or a group of `count` bundles.

    The kind "object" is `count` tasks that each return a large result at once.
    """

    name: str
    kind: str  # "task", "actor", "object" or "group"
    shape: Shape
    count: int = 1
    retries: int = 0
    strategy: str = ""  # a group's
    pool: str = ""  # asked for with a label selector
    group: str = ""  # the one that it runs in
    bundle: int = -1  # in that group; -1 is any
    argument: str = ""  # the objects that each task is given

    def __str__(self) -> str:
        notes = [
            self.strategy,
            f"retries={self.retries}" if self.retries else "",
            f"in pool {self.pool}" if self.pool else "",
            f"in {self.group}" if self.group else "",
            f"bundle {self.bundle}" if self.bundle >= 0 else "",
            f"given {self.argument}" if self.argument else "",
        ]
        return " ".join(filter(None, [f"{self.name}: {self.count} x {dict(self.shape)}", *notes]))


@dataclass(frozen=True)
class Submit:
    """Several pieces of work that are submitted together compete from the start."""

    work: tuple[BatchSpec, ...]

    def __str__(self) -> str:
        return "submit " + " and ".join(map(str, self.work))


@dataclass(frozen=True)
class End:
    name: str
    how: str  # "finish", "fail", "cancel", "kill", "remove" or "free"

    def __str__(self) -> str:
        return f"{self.how} {self.name}"


@dataclass(frozen=True)
class FinishOne:
    """One task or actor of a batch finishes, and the rest carry on or keep waiting."""

    name: str
    node: NodeView

    def __str__(self) -> str:
        return f"finish one of {self.name} on {self.node.title}"


@dataclass(frozen=True)
class Read:
    """The driver gets the objects that are ready, which copies them to the head."""

    names: tuple[str, ...]

    def __str__(self) -> str:
        return "read " + " and ".join(self.names)


@dataclass(frozen=True)
class RequestResources:
    """A call of `request_resources`. Without bundles or CPUs, it withdraws the last one."""

    bundles: tuple[Shape, ...] = ()
    cpus: int = 0

    def __str__(self) -> str:
        return f"request_resources num_cpus={self.cpus} bundles={list(self.bundles)}"


@dataclass(frozen=True)
class Lose:
    node: NodeView
    how: str  # "crash" or "preempt"

    def __str__(self) -> str:
        return f"{self.how} {self.node.title}"


Step = Submit | End | FinishOne | Read | RequestResources | Lose


def submitted(steps: Iterable[Step]) -> list[BatchSpec]:
    return [work for step in steps if isinstance(step, Submit) for work in step.work]
