"""Simulated processes (drivers and workers), and the jobs that they serve."""

from __future__ import annotations

import enum
import traceback
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from fakecluster.sim.apart.environment import Variables
from fakecluster.sim.runtime import finalizers
from fakecluster.sim.runtime.open_things import OpenThings
from fakecluster.sim.world.leases import Loss, LossKind

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor
    from fakecluster.sim.runtime.objects import StoredObject
    from fakecluster.sim.runtime.tasks import Task
    from fakecluster.sim.world.nodes import Node

# Above Linux's highest, so that a simulated pid can never name a real process.
FIRST_PID = 2**22 + 1
FIRST_WORKER_PID = 5_000_001  # the pids below it are for drivers
INTENDED_BY_USER, INTENDED_BY_RAY = "INTENDED_USER_EXIT", "INTENDED_SYSTEM_EXIT"
OUT_OF_MEMORY = "NODE_OUT_OF_MEMORY"


class RuntimeEnv(NamedTuple):
    text: str = "{}"  # as JSON. Only work with the same text shares a worker
    env_vars: Mapping[str, str] = {}


NO_RUNTIME_ENV = RuntimeEnv()


@dataclass(eq=False)
class DriverJob:
    """One connection of a driver, from `ray.init` to `ray.shutdown`."""

    id: str
    namespace: str
    runtime_env: RuntimeEnv
    driver: Process
    started_ns: int
    config: Any = None  # Ray's JobConfig message
    ended_ns: int | None = None
    shows_output: bool = True  # whether its driver prints what its workers do (log_to_driver)
    shows_notices: bool = True


class Manner(enum.Enum):
    """How much of a worker's own code still runs when it ends."""

    KILLED = enum.auto()  # none
    INTERRUPTED = enum.auto()  # its main thread gets SystemExit, and runs until its next wait
    TERMINATED = enum.auto()  # SIGTERM: the same, but it has some seconds, for its exit hooks too
    EXITED = enum.auto()  # its exit hooks


@dataclass(frozen=True)
class Death:
    """Why a process ended. `loss` is set if its lease was taken away."""

    message: str
    loss: Loss | None = None
    exit_code: int = 1
    exit_type: str = "SYSTEM_ERROR"  # a name in Ray's WorkerExitType
    manner: Manner = Manner.KILLED

    @classmethod
    def for_memory(cls, loss: Loss) -> Death | None:
        """The death of a worker that is killed for lack of memory. None for any other loss."""
        if loss.cause is LossKind.OUT_OF_MEMORY:
            return cls(loss.message, loss, exit_type=OUT_OF_MEMORY)
        return cls(loss.message) if loss.cause is LossKind.WORKER_KILLED else None


class Ended(NamedTuple):
    """What the GCS remembers of a process."""

    pid: int
    is_worker: bool
    node: Node
    death: Death
    started_ns: int
    ended_ns: int


@dataclass(eq=False)
class Process:
    """What a real process would have to itself. It owns what it creates, as in Ray."""

    variables: Variables
    node: Node | None = None
    job: DriverJob | None = None
    is_worker: bool = False
    runtime_env: RuntimeEnv = NO_RUNTIME_ENV
    folder: str | None = None  # its working folder; None for the driver's
    was_started_ahead: bool = False
    is_prepared: bool = False  # a worker has its runtime_env
    pid: int = FIRST_PID
    device_names: Mapping[str, list[str]] = field(default_factory=dict)
    replaced_variables: dict[str, str | None] = field(default_factory=dict)  # for its last task
    last_set: object = None  # what the last task held, and the variables that it got
    started_ns: int = 0
    alive: bool = True
    actor: Actor | None = None
    task: Task | None = None  # the one that it runs, if it is not an actor
    on_death: Callable[[Death], object] | None = None
    when_unburdened: Callable[[], object] | None = None  # the last thing that it owned is gone
    root_actor: Actor | None = None  # the detached actor that it works for, however indirectly
    streams: tuple[Any, Any] | None = None  # its own stdout and stderr
    parts: list[Any] = field(default_factory=list)  # what is put in force when it runs
    children: list[Callable[[], object]] = field(default_factory=list)  # each ends one with it
    signal_handlers: dict[int, Any] = field(default_factory=dict)
    exit_hooks: list[Callable[[], object]] = field(default_factory=list)
    # While it runs: its own modules' globals, and the classes that it has unpickled.
    list_namespaces: Callable[[], list[MutableMapping[str, Any]]] = list
    open_things: OpenThings | None = None
    functions: dict[bytes, Any] = field(default_factory=dict)
    owned_tasks: dict[Task, None] = field(default_factory=dict)
    owned_actors: dict[Actor, None] = field(default_factory=dict)
    owned_objects: dict[StoredObject, None] = field(default_factory=dict)

    @property
    def owns_nothing(self) -> bool:
        return not (self.owned_objects or self.owned_tasks or self.owned_actors)

    def note_release(self) -> None:
        """Call when it has ceased to own something."""
        if self.when_unburdened is not None and self.owns_nothing:
            self.when_unburdened()

    def things_opened(self) -> OpenThings:
        if self.open_things is None:
            self.open_things = OpenThings()
            self.children.append(self.open_things.abandon)
        return self.open_things

    def run_exit_hooks(self) -> None:
        """What a graceful exit does, on one of its own strands."""
        while self.exit_hooks:
            try:
                self.exit_hooks.pop()()
            except (Exception, SystemExit):
                traceback.print_exc()
        self.drop_users_objects()
        for namespace in self.list_namespaces():
            finalizers.run_in(namespace)
        if self.open_things is not None:
            self.open_things.finish()

    def drop_users_objects(self) -> None:
        """Their finalizers run now, in this process, and not whenever it is collected."""
        self.exit_hooks.clear()
        self.signal_handlers.clear()
        self.functions.clear()
