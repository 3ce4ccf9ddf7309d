"""Each raylet's memory monitor: when a node is short of memory, and whose worker is killed.

Simulated code uses the memory of this process, which says nothing of a node. So a node is watched
only if there is a cause: a fault, a job that says what it uses, or a lowered threshold.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.kube.pods import size_of
from fakecluster.sim.world.leases import Lease, Loss, LossKind
from fakecluster.sim.world.nodes import OBJECT_STORE, Node
from fakecluster.sim.world.resources import UNIT
from fakecluster.spec.faults import MemoryPressure
from fakecluster.spec.system import SystemSettings

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

# About what Ray 2.61 reports for a raylet with its agents, and for a worker that keeps no data.
_RAY_BYTES = 256 * 2**20
_WORKER_BYTES = 64 * 2**20
_BUFFER_SHARE = 0.05  # of the node, which the policy by time frees beyond what it must
_HOPELESS_S = 2 * 3600
_LONGEST_RETRY_NS = 62 * 10**9  # Ray's longest delay, and the owner's next heartbeat
_GIB = 2**30
_NS_PER_MS = 10**6
Kill = Callable[[str], object]  # ends an idle worker, with this message


class MemoryMonitor:
    """Ray looks on a periodic timer. Ours is set only while a look would kill something."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.kills_by_group = False  # whatever the settings say, as older releases do
        self.counts_kills = True  # in the first words of its error, as newer releases do
        self.idle_workers: Callable[[Node], Sequence[Kill]] = lambda node: ()
        self._watched: dict[Node, SystemSettings] = {}
        self._looks: dict[Node, Timer] = {}
        self._is_listening = False

    def note_join(self, node: Node) -> None:
        if _is_lowered(self._world.settings_on(node)):
            self.watch(node)
        for fault in self._world.faults:
            if isinstance(fault, MemoryPressure) and node.is_called(fault.node_id):
                self.watch(node)

    def note_start(self, node: Node, uses_bytes: int | None) -> None:
        """Call when a declared job has begun on the node."""
        if uses_bytes is not None or node in self._watched:
            self.watch(node)

    def watch(self, node: Node) -> None:
        """Call when a node has a new cause to be short of memory."""
        world = self._world
        if not self._is_listening:
            self._is_listening = True
            world.on_node_change.append(self._plan_look)
            world.on_node_lost.append(self._forget)
            world.on_stop.append(self._forget_all)
        if node.alive:
            self._watched[node] = world.settings_on(node)
            self._plan_look(node)

    def _forget(self, node: Node) -> None:
        self._watched.pop(node, None)
        if look := self._looks.pop(node, None):
            look.cancel()

    def _forget_all(self) -> None:
        for node in list(self._watched):
            self._forget(node)

    def _plan_look(self, node: Node) -> None:
        if node in self._watched and node not in self._looks and self._must_kill(node):
            clock = self._world.kernel.clock
            period_ns = max(self._watched[node].memory_monitor_refresh_ms, 1) * _NS_PER_MS
            due_ns = clock.now_ns + period_ns - (clock.now_ns - node.joined_ns) % period_ns
            self._looks[node] = clock.at_ns(due_ns, lambda: self._look(node))

    def _must_kill(self, node: Node) -> bool:
        leases, settings = _tenants(node), self._watched[node]
        if node.silence is not None or not (leases or self._idle_victims(node)):
            return False
        has_cause = _is_lowered(settings) or self._pressures(node)
        if not (has_cause or any(lease.uses_bytes is not None for lease in leases)):
            return False
        return self._used_bytes(node) > self._threshold_bytes(node)

    def _look(self, node: Node) -> None:
        if self._must_kill(node):
            settings = self._watched[node]
            if settings.memory_monitor_refresh_ms <= 0:
                self._kill_largest(node)
            elif self._is_by_group(node):
                self._kill_one_of_a_group(node)
            else:
                self._kill_newest(node)
        self._looks.pop(node, None)
        self._plan_look(node)

    def _kill_newest(self, node: Node) -> None:
        """TimeBasedWorkerKillingPolicy: idle workers, retriable work, then the rest."""
        most_buffer_bytes = self._watched[node].max_kill_memory_buffer_bytes
        left_bytes = self._used_bytes(node) - self._threshold_bytes(node)
        left_bytes += min(_BUFFER_SHARE * self._total_bytes(node), most_buffer_bytes)
        idle, leases = [], []
        for kill in self._idle_victims(node):
            if left_bytes > 0:
                idle.append(kill)
                left_bytes -= _WORKER_BYTES
        newest_first = _tenants(node)[::-1]
        for lease in sorted(newest_first, key=lambda each: not each.is_retriable):
            if left_bytes > 0:
                leases.append(lease)
                left_bytes -= self._bytes_of(lease, node)
        message = self._message(node, len(idle) + len(leases))
        for kill in idle:
            kill(message)
        for lease in leases:
            if lease in _tenants(node):  # it may have gone with its owner's worker
                self._kill(lease, Loss(LossKind.OUT_OF_MEMORY, message, node))

    def _kill_one_of_a_group(self, node: Node) -> None:
        """GroupByOwnerIdWorkerKillingPolicy. The last of a group is not tried again."""
        groups: dict[Hashable, list[Lease]] = defaultdict(list)
        for lease in _tenants(node):
            groups[lease.is_retriable, lease.is_retriable and lease.parent].append(lease)
        group = max(reversed(groups.values()), key=lambda each: (each[0].is_retriable, len(each)))
        loss = Loss(LossKind.OUT_OF_MEMORY, self._message(node, 1), node, is_final=len(group) == 1)
        self._kill(group[-1], loss)

    def _kill_largest(self, node: Node) -> None:
        """With the monitor off it is left to Linux, and Ray sees only that a worker has died."""
        lease = max(reversed(_tenants(node)), key=lambda each: self._bytes_of(each, node))
        message = "The process was killed by SIGKILL by the OOM killer, due to high memory usage."
        self._kill(lease, Loss(LossKind.WORKER_KILLED, message, node))

    def _kill(self, lease: Lease, loss: Loss) -> None:
        self._world.record(events.OUT_OF_MEMORY, loss.node, detail=f"killed {lease.name}")
        self._world.scheduler.fail(lease, loss)
        self._world.kernel.soon(lambda: self._end_wait_if_hopeless(lease.name))

    def _end_wait_if_hopeless(self, name: str) -> None:
        """Ray retries without end, and a driver that waits for that work would wait with it."""
        kernel = self._world.kernel
        is_awaited = kernel.main.waiting_for == f"ray.get of {name}" and not kernel.main.alarm
        if not is_awaited or kernel.deadlocks.fruitless_s < _HOPELESS_S:
            return
        if not kernel.clock.foreground_after(_LONGEST_RETRY_NS):  # such as a fault's healing
            kernel.declare_deadlock(f"{name} is killed for lack of memory each time that it runs")

    def _message(self, node: Node, count: int) -> str:
        used, total = self._used_bytes(node), self._total_bytes(node)
        killed = f"{count} worker(s) were" if self.counts_kills else "Task was"
        return (
            f"{killed} killed due to the node running low on memory. Memory on the node "
            f"(IP: {node.ip}, ID: {node.id}) was {used / _GIB:.2f}GB / {total / _GIB:.2f}GB, "
            f"and the threshold is {self._threshold_bytes(node) / _GIB:.2f}GB."
        )

    def _is_by_group(self, node: Node) -> bool:
        return self.kills_by_group or self._watched[node].worker_killing_policy_by_group

    def _idle_victims(self, node: Node) -> Sequence[Kill]:
        is_on = self._watched[node].memory_monitor_refresh_ms > 0
        return self.idle_workers(node) if is_on and not self._is_by_group(node) else ()

    def _threshold_bytes(self, node: Node) -> float:
        settings, total = self._watched[node], self._total_bytes(node)
        if settings.memory_monitor_refresh_ms <= 0:
            return total
        free_bytes = settings.min_memory_free_bytes
        return max(
            total * settings.memory_usage_threshold, (total - free_bytes) * (free_bytes >= 0)
        )

    def _total_bytes(self, node: Node) -> float:
        """A pod has its container's limit. Under `ray up`, `memory` leaves out the store."""
        world, size = self._world, node.size()
        if world.operator and (pod := world.operator.api.pods.get(node.name)):
            size |= size_of(pod.granted)
        store_bytes = 0 if world.spec.launcher is None else size.get(OBJECT_STORE, 0)
        return size.get("memory", 0) + store_bytes

    def _used_bytes(self, node: Node) -> float:
        of_others = sum(fault.fraction for fault in self._pressures(node) if not fault.used_by)
        return (
            max(_RAY_BYTES, of_others * self._total_bytes(node))
            + node.object_bytes
            + len(self.idle_workers(node)) * _WORKER_BYTES
            + sum(self._bytes_of(lease, node) for lease in _tenants(node))
        )

    def _bytes_of(self, lease: Lease, node: Node) -> float:
        """A declared job that says no more uses what it asks for. To code, `memory=` is no size."""
        own_bytes = lease.uses_bytes
        if own_bytes is None and lease.function is None:
            own_bytes = dict(lease.request.hold).get("memory", 0) // UNIT
        added = sum(f.fraction for f in self._pressures(node) if _is_named(lease, f.used_by))
        return max(own_bytes or 0, _WORKER_BYTES) + (added and added * self._total_bytes(node))

    def _pressures(self, node: Node) -> list[MemoryPressure]:
        in_force = self._world.faults.of(MemoryPressure)
        return [fault for fault in in_force if node.is_called(fault.node_id)]


def _tenants(node: Node) -> list[Lease]:
    """The work that has a worker on the node, oldest first."""
    return [*filter(None, (bundle.group.tenant for bundle in node.bundles)), *node.leases]


def _is_named(lease: Lease, name: str | None) -> bool:
    """Also a class that is defined in a function, and a rank such as "train/0" of a job."""
    return bool(name) and name in (
        lease.name,
        lease.name.rpartition(".")[2],
        lease.name.rpartition("/")[0],
    )


def _is_lowered(settings: SystemSettings) -> bool:
    return settings.memory_usage_threshold < SystemSettings.memory_usage_threshold
