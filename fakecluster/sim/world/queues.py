"""The leases that wait at each raylet, and the fair share that it gives their functions."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from fakecluster.sim.kernel.clock import Clock
from fakecluster.sim.world.leases import Lease
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import Amounts
from fakecluster.sim.world.worker_cap import WorkerCap, add_count

_REPORT_PERIOD_NS = 100 * 10**6  # raylet_report_resources_period_milliseconds


class _Queue:
    def __init__(self) -> None:
        self.leases: dict[Lease, None] = {}
        self.functions: Counter[Hashable] = Counter()  # of the leases that ask for CPU
        self.cpu = 0

    def count(self, lease: Lease, change: int) -> None:
        if cpu := lease.own_cpu:
            self.cpu += change * cpu
            add_count(self.functions, lease.function, change)


class Queues:
    """Every raylet's queue. A round is one pass of GrantScheduledLeasesToWorkers over them."""

    def __init__(self, clock: Clock, cap: WorkerCap) -> None:
        self._clock = clock
        self._cap = cap
        self._queues: dict[Node, _Queue] = {}
        self._turns: set[tuple[Node, Hashable]] = set()
        self._passed_over: set[Lease] = set()  # in this round
        self._promised: dict[Node, Counter[str]] = defaultdict(Counter)
        self._promised_ns = 0

    def begin_round(self) -> None:
        self._turns.clear()
        self._passed_over.clear()
        if self._promised and self._clock.now_ns >= self._promised_ns + _REPORT_PERIOD_NS:
            self._promised.clear()

    def put(self, lease: Lease, node: Node) -> None:
        self.remove(lease)
        if node not in self._queues:
            self._queues[node] = _Queue()
        self._queues[node].leases[lease] = None
        self._queues[node].count(lease, +1)
        lease.queued_at = node
        if lease.obstacle is not None and node is not lease.near:
            self._promised[node].update(dict(lease.request.need))
            self._promised_ns = self._clock.now_ns

    def remove(self, lease: Lease) -> None:
        node, lease.queued_at = lease.queued_at, None
        if node is not None:
            queue = self._queues[node]
            del queue.leases[lease]
            queue.count(lease, -1)
            if not queue.leases:
                del self._queues[node]

    def at(self, node: Node) -> list[Lease]:
        return list(self._queues[node].leases) if node in self._queues else []

    def unpromised(self, nodes: list[Node], need: Amounts) -> list[Node]:
        """A raylet deducts what it has passed to another, until it next hears from it."""
        if not self._promised:
            return nodes
        return [
            node
            for node in nodes
            if (taken := self._promised.get(node)) is None
            or node.capacity.seems_to_fit(tuple((n, x + taken[n]) for n, x in need))
        ] or nodes

    def is_over_share(self, lease: Lease, node: Node) -> bool:
        """If more CPU is queued than the node has, a function that runs more than the average
        there is passed over, whatever the others need. One that is not keeps its turn all round.
        """
        queue = self._queues.get(node)
        if queue is None or not (cpu := lease.own_cpu):
            return False
        turn, is_new = (node, lease.function), lease.queued_at is not node
        if lease in self._passed_over and not is_new:
            return True
        if turn in self._turns and not is_new:
            return False
        functions = len(queue.functions) + (lease.function not in queue.functions)
        is_crowded = queue.cpu + is_new * cpu > node.capacity.total["CPU"]
        if is_crowded and self._cap.running[turn] > self._cap.running_on[node] // functions:
            self._passed_over.add(lease)
            return True
        self._turns.add(turn)
        return False
