"""What an object can hold, and how Ray's serializer is reached."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor
    from fakecluster.sim.runtime.objects import StoredObject
    from fakecluster.sim.runtime.processes import Process
    from fakecluster.sim.runtime.tasks import Task


@dataclass(slots=True)
class Payload:
    """A serialized value, or a task's serialized exception."""

    data: bytes
    metadata: bytes
    contained: Sequence[StoredObject] = ()
    is_error: bool = False
    message: str = ""  # an exception's traceback

    @property
    def size_bytes(self) -> int:
        """What it takes in an object store."""
        return len(self.data) + len(self.metadata)


@dataclass(frozen=True)
class Failure:
    """An error of the system. `kind` is a name in Ray's ErrorType."""

    kind: str
    message: str = ""
    actor: Actor | None = None
    reason: str = "UNSPECIFIED"  # a name in Ray's ActorDiedErrorContext.Reason
    preempted: bool = False
    creation_error: bytes | None = None  # what an actor's constructor raised
    is_error = True


Value = Payload | Failure
CANCELLED = Failure("TASK_CANCELLED")


class Codec(Protocol):
    """Ray's serialization, used in the process whose strand is running."""

    def prepare(self, worker: Process) -> str | None:
        """Give a new worker its runtime_env. Returns why that failed, if it did."""

    def function(self, task: Task, worker: Process) -> tuple[Callable[..., Any], int]:
        """The worker's own copy of a task's function, and its `max_calls`."""

    def actor_class(self, creation: Task) -> type:
        """A new copy of an actor's class."""

    def arguments(self, task: Task, worker: Process) -> tuple[list[Any], dict[str, Any]]:
        """Raises the error of an argument that failed."""

    def report_unread(self, owner: Process, error: Value) -> None: ...

    def dump(self, value: Any) -> Payload: ...

    def dump_refs(self, objects: Sequence[StoredObject]) -> Payload:
        """The result of a task with `num_returns="dynamic"`."""

    def receipt(self) -> Any:
        """What a `yield` evaluates to in a streaming generator."""

    def dump_error(self, task: Task, worker: Process, error: BaseException) -> Payload: ...

    def dump_interruption(self, task: Task, worker: Process, error: BaseException) -> Payload:
        """The error of a task that was cancelled while it ran, with where it was."""

    def dump_creation_error(self, task: Task, worker: Process, error: BaseException) -> bytes: ...

    def exit_code(self, error: BaseException) -> int | None:
        """0 for an exit on purpose, more for a crash, None if the exception asks for no exit."""
