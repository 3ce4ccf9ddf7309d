"""What a cluster still waits for, whether it gets anywhere, and running it until it rests."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any

from fakecluster.errors import Deadlock
from fakecluster.record import events

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

BOOT = "a boot"
ALLOCATION_TIMEOUT_S = 3600  # after which v2 tries another pool
_LOOKS_PER_DOUBLING = 8


def cluster_waits(world: World) -> Iterator[tuple[str, float]]:
    """What is under way, and how many seconds it may take in all."""
    if world.operator and any(pod.machine is None for pod in world.operator.api.pods.values()):
        yield "a machine for a pod", ALLOCATION_TIMEOUT_S
    if world.fleet.has_empty_machines:
        yield "the removal of an empty machine", world.spec.empty_machine_s
    idle_pools = set()
    for machine in world.cloud.machines.values():
        if machine.boot is not None:
            yield BOOT, (machine.boot.due_ns - machine.launched_ns) / 1e9
        elif not machine.joined:
            yield "a node that does not join", ALLOCATION_TIMEOUT_S
        elif not (machine.node.is_head or machine.node.busy):
            idle_pools.add(machine.node.pool)
    if idle_pools and world.spec.autoscaler:
        workers = world.cloud.workers_by_pool()
        if idle_pools - {p.name for p in world.spec.pools if workers[p.name] <= p.min_workers}:
            yield "an idle timeout", world.spec.longest_idle_timeout_s


class ClusterProgress:
    """A cluster progresses while the program runs, work is placed, or it reaches a new size."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.pollers: Set[str] = set()
        self._marks: object = None
        self._most_nodes = 0

    def has_progressed(self) -> bool:
        has_progressed = self._has_worked() or len(self._world.nodes) > self._most_nodes
        if has_progressed:
            self._most_nodes = len(self._world.nodes)
        return has_progressed

    def patience_s(self, waits: Mapping[str, float]) -> float:
        return 2 * max(waits.values(), default=0)  # one may follow another

    def _has_worked(self) -> bool:
        kernel = self._world.kernel
        before, self._marks = self._marks, (kernel.foreground_turns, self._world.grants)
        return before != self._marks or kernel.clock.foreground_timers > 0


class Ending(enum.Enum):
    REST = enum.auto()  # what was awaited holds
    CHURN = enum.auto()  # it has launched more nodes than it may have, and is not done
    STUCK = enum.auto()  # nothing more will happen, or not in time


def run_until_rest(
    world: World,
    is_done: Callable[[], bool] = lambda: False,
    within_s: float | None = None,
    wake_on: list[Any] | None = None,
) -> Ending:
    """Run until `is_done()`, for at most `within_s`, or else until the wait is a deadlock.

    `is_done` is asked whenever the observers in `wake_on` are called, such as `world.on_event`.
    Without them it is asked at growing intervals, which needs `within_s`.
    """
    kernel, strand = world.kernel, world.kernel.current
    started_s, first_event = world.now, len(world.events)
    observers = [] if wake_on is None else wake_on

    def wake_if_done() -> None:
        if is_done():  # every turn of a strand would pass for progress
            kernel.wake(strand)

    observers.append(look := lambda _: kernel.soon(wake_if_done))  # once the change is complete
    try:
        if within_s is None or wake_on is not None:
            kernel.wait(is_done, "the cluster to come to rest", within_s)
        else:
            while not is_done() and (waited_s := world.now - started_s) < within_s - 1e-6:
                step_s = max(world.spec.update_interval_s, waited_s // _LOOKS_PER_DOUBLING)
                kernel.sleep(min(step_s, within_s - waited_s))
    except Deadlock:
        pass  # the caller explains what is left
    finally:
        observers.remove(look)
    if is_done():
        return Ending.REST
    launches = sum(event.kind == events.LAUNCH_REQUESTED for event in world.events[first_event:])
    return Ending.CHURN if launches > world.spec.worker_limit else Ending.STUCK
