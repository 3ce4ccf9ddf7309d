"""A call to run remotely: a function, an actor's constructor or an actor's method."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from fakecluster.sim.runtime.object_values import Payload
from fakecluster.sim.runtime.objects import StoredObject
from fakecluster.sim.runtime.processes import NO_RUNTIME_ENV, DriverJob, Process, RuntimeEnv
from fakecluster.sim.world.leases import Lease, Request
from fakecluster.sim.world.node_store import Hold
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor
    from fakecluster.sim.runtime.streams import Stream

NORMAL_TASK, ACTOR_CREATION_TASK, ACTOR_TASK = "NORMAL_TASK", "ACTOR_CREATION_TASK", "ACTOR_TASK"
DYNAMIC, STREAMING = -1, -2  # Ray's values of num_returns
# From a lease to the first line of a task. Without it, a loop of tasks would stop the clock.
CALL_LATENCY_S = 0.001

running: contextvars.ContextVar[Task | None] = contextvars.ContextVar("task", default=None)


@dataclass(slots=True, eq=False)
class Attempt:
    """One row of `ray.util.state.list_tasks`. It outlives its task, and holds no values."""

    task_id: bytes
    number: int
    name: str
    function_name: str
    kind: str
    job: DriverJob
    parent_id: bytes | None
    actor_id: bytes | None
    request: Request | None
    created_ns: int
    state: str = "PENDING_ARGS_AVAIL"
    node: Node | None = None
    pid: int | None = None
    error_type: str | None = None
    error_message: str | None = None
    started_ns: int | None = None
    ended_ns: int | None = None


@dataclass(slots=True, eq=False, kw_only=True)
class Task:
    id: bytes
    kind: str
    name: str
    descriptor: Any  # Ray's FunctionDescriptor
    function_name: str
    method_name: str = ""
    owner: Process
    job: DriverJob
    parent: Task | None
    parent_id: bytes | None  # also set for a task that a thread of the parent's submits
    depth: int  # 1 for a driver's task
    arguments: list[tuple[str | None, Payload | StoredObject]]
    num_returns: int = 1
    max_retries: int = 0
    retry_on: bytes | None = None  # the pickled classes of the exceptions that are retried
    request: Request | None = None  # an actor's methods ask for nothing
    captures_children: bool = False
    is_listed: bool = True  # in the state API
    requester: str = ""  # the library that it runs for, if any
    runtime_env: RuntimeEnv = NO_RUNTIME_ENV
    actor: Actor | None = None
    concurrency_group: str = ""

    outputs: list[StoredObject] = field(default_factory=list)
    stream: Stream | None = None
    attempt: Attempt = field(init=False)
    retries_used: int = 0
    oom_retries_used: int = 0  # a budget of its own
    done: bool = False
    cancelled: bool = False
    is_recomputed: bool = False  # it runs again for a lost result
    labels: Mapping[str, str] | None = None
    missing_arguments: int = 0
    pins: list[StoredObject] = field(default_factory=list)
    open_arguments: Hold | None = None  # while it runs
    stored_outputs: dict[StoredObject, None] = field(default_factory=dict)  # the large ones
    lineage: list[StoredObject] = field(default_factory=list)
    items_yielded: int | None = None  # by the first run of a dynamic generator
    must_run_again: bool = False  # an item was lost while the generator ran
    children: dict[Task, None] = field(default_factory=dict)
    lease: Lease | None = None
    worker: Process | None = None
    interrupt: Callable[[], object] | None = None  # set while it runs and can be cancelled

    def has_lost_argument(self) -> bool:
        return any(isinstance(a, StoredObject) and a.value is None for _, a in self.arguments)

    def stored_arguments(self) -> Sequence[StoredObject]:
        """The arguments that are in object stores, each once."""
        if not self.arguments:
            return ()
        stored = (a for _, a in self.arguments if isinstance(a, StoredObject) and a.node)
        return tuple(dict.fromkeys(stored))

    def object_key(self, index: int) -> bytes:
        return self.id + index.to_bytes(4, "little")

    @property
    def scheduling_class(self) -> Hashable:
        """What a raylet queues, counts and reports together."""
        return self.descriptor.function_id.binary(), self.depth, self.request

    @property
    def has_retry(self) -> bool:
        return not (self.cancelled or 0 <= self.max_retries <= self.retries_used)

    def spend_retry(self) -> bool:
        if not self.has_retry:
            return False
        self.retries_used += 1
        return True
