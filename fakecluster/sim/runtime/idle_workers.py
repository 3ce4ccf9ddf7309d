"""A node's idle workers, reused and ended as a raylet's WorkerPool does it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING

from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.runtime.processes import Process
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import UNIT
from fakecluster.sim.world.world import World

if TYPE_CHECKING:
    from fakecluster.sim.runtime.actors import Actor

_UNUSED = "unused"  # the kind of a worker that was started ahead
_NS_PER_MS = 10**6


class IdleWorkers:
    """Work takes the worker of its kind that was last busy. The one idle longest is ended first.

    Ray looks for workers to end on a periodic timer. Ours is set only while there are too many.
    """

    def __init__(self, world: World, node: Node, end: Callable[[Process], object]) -> None:
        self._clock = world.kernel.clock
        self._settings = world.settings
        self._node = node
        self._end = end
        self._by_kind: dict[Hashable, dict[Process, None]] = {}
        self._kinds: dict[Process, Hashable] = {}
        # In the order of ending. It lacks those that were spared because they own something.
        self._idle_since_ns: OrderedDict[Process, int] = OrderedDict()
        self._timer: Timer | None = None

    def __iter__(self) -> Iterator[Process]:
        return iter(list(self._kinds))

    def add(self, worker: Process, kind: Hashable) -> None:
        self._by_kind.setdefault(kind, {})[worker] = None
        self._kinds[worker] = kind
        self._idle_since_ns[worker] = self._clock.now_ns
        self.watch()

    def add_unused(self, worker: Process) -> None:
        self.add(worker, _UNUSED)
        self._idle_since_ns.move_to_end(worker, last=False)

    def take(self, kind: Hashable, root_actor: Actor | None) -> Process | None:
        """No worker goes from one detached actor's work to another's (WorkerFitForLease)."""
        for worker in reversed(self._by_kind.get(kind, {})):
            if root_actor is None or worker.root_actor in (None, root_actor):
                self.remove(worker)
                return worker
        return None

    def take_unused(self) -> Process | None:
        worker = next(iter(self._by_kind.get(_UNUSED, ())), None)
        if worker is not None:
            self.remove(worker)
        return worker

    def remove(self, worker: Process) -> None:
        if (kind := self._kinds.pop(worker, None)) is not None:
            self._idle_since_ns.pop(worker, None)
            worker.when_unburdened = None
            del self._by_kind[kind][worker]
            if not self._by_kind[kind]:
                del self._by_kind[kind]

    def watch(self) -> None:
        """Call when a worker has become idle, or the node's free CPUs have changed."""
        if self._timer is None and self._idle_since_ns and len(self._kinds) > self._limit():
            period_ns = self._settings.kill_idle_workers_interval_ms * _NS_PER_MS
            if period_ns:
                now_ns = self._clock.now_ns
                due_ns = now_ns + period_ns - (now_ns - self._node.joined_ns) % period_ns
                self._timer = self._clock.at_ns(due_ns, self._end_surplus, background=True)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _limit(self) -> int:
        limit = self._settings.num_workers_soft_limit
        return limit if limit >= 0 else max(0, self._node.capacity.free.get("CPU", 0)) // UNIT

    def _end_surplus(self) -> None:
        """As WorkerPool::TryKillingIdleWorkers. Only those idle for long enough are counted."""
        threshold_ns = self._settings.idle_worker_killing_time_threshold_ms * _NS_PER_MS
        latest_ns = self._clock.now_ns - threshold_ns
        old = [worker for worker, since_ns in self._idle_since_ns.items() if since_ns < latest_ns]
        spared = len(self._kinds) - len(self._idle_since_ns)
        surplus = len(old) + spared - self._limit()
        for worker in old:
            if surplus <= 0:
                break
            if worker.owns_nothing:
                surplus -= 1
                self._end(worker)
            else:
                self._spare(worker)
        self._timer = None
        self.watch()

    def _spare(self, worker: Process) -> None:
        """What a worker owns would be lost with it, so it stays until that is gone."""
        since_ns = self._idle_since_ns.pop(worker)

        def count_again() -> None:
            worker.when_unburdened = None
            self._idle_since_ns[worker] = since_ns
            self.watch()

        worker.when_unburdened = count_again
