"""From a pasted `ray status` and the cluster's file to a Snapshot, with what is not shown."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from fakecluster.analysis.explain import fitting
from fakecluster.analysis.explain.held import timeout_s
from fakecluster.analysis.explain.pasted_pods import PodEvidence
from fakecluster.analysis.explain.pasted_pools import PoolNames
from fakecluster.analysis.explain.pasted_untyped import with_pools_of_untyped_nodes
from fakecluster.analysis.explain.shapes import amount_text
from fakecluster.analysis.explain.supply import autoscaler_trouble
from fakecluster.record import events
from fakecluster.record.explanation import Cause
from fakecluster.record.pasted import PastedNode, PastedStatus, PastedUsage
from fakecluster.record.snapshot import (
    ALIVE,
    BOOTING,
    GROUP,
    REQUEST,
    TASK,
    Ask,
    AutoscalerState,
    MachineState,
    Snapshot,
    Waiting,
)
from fakecluster.sim.world.nodes import HEAD_RESOURCE, OBJECT_STORE
from fakecluster.spec.pools import ClusterSpec, is_implicit
from fakecluster.spec.units import format_clock

MOST_EQUAL_GROUPS = 20
_RETRIED_WITHIN_S = 60
_NOT_SHOWN = Cause("not_shown", "only `ray status -v` shows whether it is busy or idle")
_BOOTING = Cause("booting", "booting; a status does not show for how long")


class PastedCluster:
    def __init__(self, status: PastedStatus, spec: ClusterSpec, name: str | None) -> None:
        """`name` is the one with which the names of its pods begin, if the file says."""
        self._status, self._spec = with_pools_of_untyped_nodes(status, spec), spec
        self.names = PoolNames(self._status, spec)
        coming = {self.names[each] for each in status.booting + status.launching}
        self.pods = PodEvidence(status.pods, spec, name, coming)
        self._numbers = Counter[str]()
        self._has_head = False

    def snapshot(self) -> Snapshot:
        status, failures = self._status, self._failures()
        alive = list(self._alive())
        if not self._has_head:  # the paste begins after the list of nodes
            alive.append(self._machine(self._spec.head.name, {}, {}))
        error = events.Event(0, events.AUTOSCALER_ERROR, detail=status.error)
        snapshot = Snapshot(
            0,
            self._spec,
            (),
            tuple(self._waiting(alive)),
            AutoscalerState(down=status.has_exited, failing=bool(status.error)),
            errors=(error,) if status.error else (),
        )
        trouble = autoscaler_trouble(snapshot)
        in_hand = {} if trouble else self._launches_in_hand()
        machines = [*alive, *self._coming(alive, failures, trouble)]
        return dataclasses.replace(
            snapshot,
            machines=tuple(sorted(machines, key=lambda machine: not machine.is_head)),
            obstacles=in_hand | failures | self.pods.obstacles(),
        )

    def _coming(
        self, alive: list[MachineState], failures: Mapping[str, Cause], trouble: Cause | None
    ) -> Iterator[MachineState]:
        """The nodes on which Ray has not started, each with what holds it up, if that is shown."""
        counts = Counter[str]()
        for name, count in self._status.booting.items():
            counts[self.names[name]] += count
        for name, count in self._status.launching.items():
            counts[self.names[name]] += 0 if self.names[name] in failures else count
        if self._spec.autoscaler is None:  # only an autoscaler lists the nodes that are to come
            up = Counter(machine.pool for machine in alive if not machine.is_head)
            for pool in (pool for pool in self._spec.pools if self.pods.has_unready(pool.name)):
                counts[pool.name] = max(counts[pool.name], pool.fixed_workers - up[pool.name])
        for name, count in counts.items():
            for cause in self.pods.causes(name, count):
                yield dataclasses.replace(self._booting(name), held_up=cause or trouble)

    def _failures(self) -> dict[str, Cause]:
        """An old failure still counts, unless a later launch has given a machine."""
        causes = {}
        for name, failure in self._status.failed_launches.items():
            ago_s, pool = failure.ago_s, self.names[name]
            if (ago_s or 0) <= _RETRIED_WITHIN_S or not self._status.booting[name]:
                when = "" if ago_s is None else f" {format_clock(ago_s)} earlier"
                text = f'a launch of pool "{pool}" failed{when}: {failure.reason}'
                causes[pool] = Cause("launch_failed", text)
        return causes

    def _launches_in_hand(self) -> dict[str, Cause]:
        """v2's "N launching" counts requests, each of which may be for many nodes."""
        causes = {}
        for name in self._status.launching if self._spec.autoscaler == "v2" else ():
            pool = self.names[name]
            if self._status.booting[name]:
                speed = f"upscaling_speed={self._spec.upscaling_speed:g}"
                text = f'launches of pool "{pool}" wait while others boot ({speed})'
                causes[pool] = Cause("throttled", text)
            else:
                causes[pool] = Cause("booting", f'v2 has asked for nodes of pool "{pool}"')
        return causes

    def _alive(self) -> Iterator[MachineState]:
        """Those with a section of their own, and then those that are only counted."""
        status = self._status
        active = status.active.copy() if status.active or status.idle else status.alive
        idle, usage = status.idle.copy(), _copy(status.usage)
        for node in (node for node in status.nodes if node.pool and node.usage.total):
            machine = self._in_detail(node)
            is_idle = idle[node.pool] > 0 and not (machine.shown and active[node.pool] > 0)
            (idle if is_idle else active)[node.pool] -= 1
            for name, amount in node.usage.taken.items():
                usage.taken[name] = max(0, usage.taken.get(name, 0) - amount)
            yield machine
        for name in idle.elements():
            yield self._machine(name, self._size(name), {})
        sizes = [(name, self._size(name)) for name in active.elements()]
        room = Counter[str]()
        for _, size in sizes:
            room.update(size)
        if not (status.idle or status.nodes):  # the file may not know all of the nodes
            room |= Counter(status.usage.total)
        for name, size in sizes:
            yield self._by_totals(name, size, usage, room)

    def _size(self, name: str) -> dict[str, float]:
        """Where the file does not say how much memory a node has, it has its share."""
        totals, count = self._status.usage.total, self._status.alive.total()
        shares = {each: totals[each] / count for each in totals if each.endswith("memory")}
        return shares | self.names.resources(name)

    def _in_detail(self, node: PastedNode) -> MachineState:
        hidden = {n: x for n, x in self.names.resources(node.pool).items() if ":" in n}
        size = {**hidden, **node.usage.total, f"node:{node.name}": 1}
        shown = tuple(_contents(node.usage, is_busy=node.has_busy_workers and not node.idle_s))
        machine = self._machine(node.pool, size, node.usage.taken, shown)
        if node.idle_s is not None:
            machine = dataclasses.replace(machine, idle_s=node.idle_s, untimed=None)
        name = node.name[:12] if re.fullmatch(r"[0-9a-f]{32,}", node.name) else node.name
        return dataclasses.replace(machine, name=name or machine.name)

    def _by_totals(
        self, name: str, size: dict[str, float], usage: PastedUsage, room: Mapping[str, float]
    ) -> MachineState:
        """What is in use is taken to be spread evenly over the nodes that are not idle."""
        used = {each: n for each in size if size[each] and (n := usage.taken.get(each, 0))}
        share = {each: size[each] * min(1, n / room[each]) for each, n in used.items()}
        must_hold = any(n > room[each] - size[each] + 1e-4 for each, n in used.items())
        if "idle" not in self._status.sections and not must_hold:  # idle nodes are listed as active
            machine = self._machine(name, size, share)
            return dataclasses.replace(machine, untimed=_NOT_SHOWN) if used else machine
        if not used:
            cause = Cause("task", "Ray lists it as active, as for actors that hold no resources")
        elif any(usage.reserved.get(each, 0) >= n for each, n in used.items()):
            cause = Cause("placement_group", "in use, as by a placement group")
        elif set(used) == {OBJECT_STORE}:
            cause = Cause("object", "in use, as by objects that are still referred to")
        else:
            cause = Cause("task", "in use, as by tasks or actors")
        return self._machine(name, size, share, (cause,))

    def _booting(self, name: str) -> MachineState:
        pool = next((p for p in self._spec.pools if p.name == name), None)
        size, labels = (pool.ray_resources, pool.labels) if pool else ({}, {})
        own = self._next_name(name)
        return MachineState(own, name, BOOTING, size, size, labels, untimed=_BOOTING)

    def _machine(
        self,
        name: str,
        size: Mapping[str, float],
        taken: Mapping[str, float],
        shown: tuple[Cause, ...] = (),
    ) -> MachineState:
        pool = self.names[name]
        is_head = pool == self._spec.head.name and not self._has_head
        self._has_head |= is_head
        size = {**size, HEAD_RESOURCE: 1} if is_head else size
        free = {each: max(0, amount - taken.get(each, 0)) for each, amount in size.items()}
        limit = f"its {timeout_s(self._spec, pool):g} s timeout"
        idle = Cause("idle_timeout", f"idle, until {limit}; the paste does not show since when")
        own = "the head" if is_head else self._next_name(pool)
        return MachineState(own, pool, ALIVE, size, free, {}, is_head, shown=shown, untimed=idle)

    def _next_name(self, pool: str) -> str:
        self._numbers[pool] += 1
        return f"{pool} #{self._numbers[pool]}"

    def _waiting(self, alive: list[MachineState]) -> Iterator[Waiting]:
        status = self._status
        for ask in status.tasks:
            yield _task(ask, alive)
        state = "PENDING" if status.groups and not status.usage.reserved else "CREATED"
        for ask in status.tasks_in_groups:
            yield Waiting(TASK, (ask,), group="(unnamed)", group_state=state)
        groups = (each for each in status.groups for _ in range(min(each[2], MOST_EQUAL_GROUPS)))
        for number, (strategy, asks, _) in enumerate(groups, start=1):
            yield Waiting(GROUP, asks, (f"#{number}",), strategy)
        if status.requested:
            yield Waiting(REQUEST, tuple(status.requested))


def _task(ask: Ask, alive: list[MachineState]) -> Waiting:
    addresses = (n for n in ask.resources if n.startswith("node:") and not is_implicit(n))
    for address in addresses:
        if not any(address in machine.resources for machine in alive):  # a status hides these
            return Waiting(TASK, (ask,), pinned_to=f"{address} (if that is still up)")
    # Nor does it show what is left of them, or of Serve's limits on replicas.
    if not any(name.startswith("node:") for name in ask.resources):
        for machine in alive:
            if fitting.how_many_fit(ask, fitting.Room(machine.name, dict(machine.available), {})):
                return Waiting(TASK, (ask,), room_on=machine.name)
    return Waiting(TASK, (ask,))


def _copy(usage: PastedUsage) -> PastedUsage:
    return dataclasses.replace(usage, taken=dict(usage.taken))


def _contents(usage: PastedUsage, is_busy: bool) -> Iterator[Cause]:
    loose = {
        name: left
        for name, amount in usage.taken.items()
        if name != OBJECT_STORE and (left := amount - usage.reserved.get(name, 0)) > 1e-6
    }
    if loose:
        yield Cause("task", f"tasks or actors hold {_amounts(loose)}")
    elif is_busy and not usage.reserved:
        yield Cause("task", "it has tasks or actors that hold no resources")
    if usage.reserved:
        yield Cause("placement_group", f"placement groups reserve {_amounts(usage.reserved)}")
    if (size := usage.taken.get(OBJECT_STORE)) == 1:  # how a raylet reports spilled objects
        yield Cause("spilled_object", "objects that are still referred to are spilled to its disk")
    elif size:
        yield Cause("object", f"its object store holds {amount_text('memory', size)}")


def _amounts(resources: Mapping[str, float]) -> str:
    return ", ".join(f"{amount_text(name, n)} {name}" for name, n in resources.items())
