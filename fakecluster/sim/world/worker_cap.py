"""A raylet's cap on the workers of one function (LocalLeaseManager's scheduling class cap).

Tasks that block in `ray.get` lend their CPUs, so a node could start more of them without end. Past
as many as its CPUs would run, it waits before each further one, twice as long every time.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.nodes import Node

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_MAX_DOUBLINGS = 32


class WorkerCap:
    """Counts each node's running tasks that have a CPU, and delays those past the cap."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.running: Counter[tuple[Node, Hashable]] = Counter()  # by node and function
        self.running_on: Counter[Node] = Counter()
        self._backoffs: dict[tuple[Node, Hashable], Timer] = {}  # until the next grant
        world.on_stop.append(self._stop)

    def admits(self, lease: Lease, node: Node) -> bool:
        """If not, the back-off has begun, and the world is settled again when it ends."""
        settings, key = self._world.settings, (node, lease.function)
        count = self.running.get(key)
        cpus = count and dict(lease.request.need).get("CPU")
        if not (count and cpus and settings.worker_cap_enabled):
            return True
        excess = count - math.floor(node.capacity.total["CPU"] / cpus + 0.5)
        if excess < 0:
            return True
        clock = self._world.kernel.clock
        if key not in self._backoffs:
            wait_ms = settings.worker_cap_initial_backoff_delay_ms << min(excess, _MAX_DOUBLINGS)
            wait_ms = min(wait_ms, settings.worker_cap_max_backoff_delay_ms)
            self._backoffs[key] = clock.after(wait_ms / 1000, self._world.changed)
        return self._backoffs[key].due_ns <= clock.now_ns

    def count(self, lease: Lease, node: Node, change: int) -> None:
        """A lease was granted (+1) or given back (-1)."""
        if lease.request.is_actor or not lease.own_cpu:
            return
        key = (node, lease.function)
        add_count(self.running, key, change)
        add_count(self.running_on, node, change)
        is_over = self._backoffs and (change > 0 or key not in self.running)
        if is_over and (backoff := self._backoffs.pop(key, None)):
            backoff.cancel()

    def _stop(self) -> None:
        for backoff in self._backoffs.values():
            backoff.cancel()


def add_count(counts: dict[Any, int], key: Hashable, change: int) -> None:
    """A key whose count falls to zero is dropped."""
    if count := counts.get(key, 0) + change:
        counts[key] = count
    else:
        del counts[key]
