"""The machines under pods: our small imitation of Kubernetes' scheduler and a node autoscaler."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.sim.kernel.clock import Timer
from fakecluster.spec.machines import CLUSTER_AUTOSCALER, MachineType, shortfall
from fakecluster.spec.pools import Pool

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World


@dataclass(eq=False)
class SharedMachine:
    """A machine that pods share. It has the `pool` and the `labels` of the pod that it came for."""

    name: str
    pool: str
    kind: MachineType
    labels: frozenset[str]
    launched_s: float
    free: Counter[str]
    ready_s: float | None = None  # None until its first pod has drawn a boot time
    removed_s: float | None = None
    pods: dict[str, Counter[str]] = field(default_factory=dict)  # the requests of each
    is_preempted: bool = False
    removal: Timer | None = None  # while it is empty


class Fleet:
    """Only the pods of the groups that the spec has a `packing` for are on its machines."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.machines: dict[str, SharedMachine] = {}  # those not removed, by name
        self.homes: dict[str, SharedMachine] = {}  # of every pod that has had one
        self.on_fill: list[Callable[[SharedMachine], object]] = []  # a pod came, or grew
        self._launches: Counter[str] = Counter()
        self._last_launch_s = 0.0
        world.on_stop.append(self._cancel_removals)

    @property
    def has_empty_machines(self) -> bool:
        return any(not machine.pods for machine in self.machines.values())

    def misfit(self, pool: Pool) -> str | None:
        """Why no machine will ever hold a pod of this pool, if none will."""
        if (packing := self._world.spec.packing.get(pool.name)) is None:
            return None
        return shortfall(packing.machine_type, packing.requests_at(pool.ray_resources))

    def machine_with_room(self, pool: Pool) -> SharedMachine | None:
        """The machine that a new pod of the pool would get, unless it needs a new one."""
        if (packing := self._world.spec.packing.get(pool.name)) is None:
            return None
        requests, now = packing.requests_at(pool.ray_resources), self._world.now
        fitting = (
            machine
            for machine in self.machines.values()
            if all(amount <= machine.free[name] for name, amount in requests.items())
            if machine.kind == packing.machine_type and packing.labels <= machine.labels
            if not machine.is_preempted
        )
        # The scheduler spreads pods, but avoids the machines that are marked for removal.
        return min(
            fitting,
            key=lambda each: (max(each.ready_s or 0, now), not each.pods, -each.free["cpu"]),
            default=None,
        )

    def bind(self, pod: str, pool: Pool, is_up: bool = False) -> None:
        """Put a pod on a machine, launched if need be. With `is_up`, a new one needs no boot."""
        packing = self._world.spec.packing.get(pool.name)
        if packing is None or self.misfit(pool):
            return
        machine = self.machine_with_room(pool) or self._launch(pool, is_up)
        if machine.removal is not None:
            machine.removal.cancel()
        self.homes[pod], machine.pods[pod], machine.removal = machine, Counter(), None
        self.grow(pod, packing.requests_at(pool.ray_resources))

    def grow(self, pod: str, more: Mapping[str, int]) -> None:
        """Add to a pod's requests. An amount may be negative."""
        if machine := self.machine_of(pod):
            machine.pods[pod].update(more)
            machine.free.subtract(more)
            for observer in self.on_fill:
                observer(machine)

    def start_delay_s(self, pod: str, pool: Pool, boot_s: float | None) -> float | None:
        """How long a pod takes to start, if on a new machine it takes `boot_s`. None is never."""
        machine, now = self.machine_of(pod), self._world.now
        if machine is None:
            return boot_s
        if machine.ready_s is None:
            machine.ready_s = now + (pool.boot_s if boot_s is None else boot_s)
            return boot_s
        warm_s = min(self._world.spec.pod_start_s, pool.boot_s)
        return None if boot_s is None else max(machine.ready_s - now, warm_s)

    def machine_of(self, pod: str) -> SharedMachine | None:
        machine = self.homes.get(pod)
        return machine if machine and pod in machine.pods else None

    def release(self, pod: str) -> None:
        if machine := self.machine_of(pod):
            machine.free.update(machine.pods.pop(pod))
            if not machine.pods:
                self._remove_later(machine, self._world.now)

    def remove(self, machine: SharedMachine, why: str) -> None:
        """End a machine whose pods have gone."""
        if machine.removal is not None:
            machine.removal.cancel()
        if self.machines.pop(machine.name, None):
            machine.removed_s = self._world.now
            self._world.record(
                events.MACHINE_REMOVED, pool=machine.pool, detail=why, name=machine.name
            )

    def _launch(self, pool: Pool, is_up: bool) -> SharedMachine:
        packing, now = self._world.spec.packing[pool.name], self._world.now
        kind = packing.machine_type
        self._launches[kind.name] += 1
        name = f"{kind.name}#{self._launches[kind.name]}"
        machine = SharedMachine(name, pool.name, kind, packing.labels, now, Counter(kind.room))
        self.machines[name], self._last_launch_s = machine, now
        machine.ready_s = now if is_up else None
        self._world.record(events.MACHINE_LAUNCHED, pool=pool.name, name=name)
        return machine

    def _remove_later(self, machine: SharedMachine, since_s: float) -> None:
        """The Cluster Autoscaler also waits that long after any launch in the whole cluster."""
        world = self._world

        def remove_if_due() -> None:
            if world.spec.node_autoscaler == CLUSTER_AUTOSCALER and self._last_launch_s > since_s:
                self._remove_later(machine, self._last_launch_s)
            else:
                self.remove(machine, "empty")

        left_s = max(since_s + world.spec.empty_machine_s - world.now, 0)
        machine.removal = world.kernel.clock.after(left_s, remove_if_due, background=True)

    def _cancel_removals(self) -> None:
        for machine in self.machines.values():
            if machine.removal is not None:
                machine.removal.cancel()
