"""Measures how much of each resource a run's machines have in use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from fakecluster.record import events
from fakecluster.record.run import MachineRecord, Usage
from fakecluster.sim.world.nodes import OBJECT_STORE, Node
from fakecluster.sim.world.resources import UNIT
from fakecluster.sim.world.world import World
from fakecluster.spec.machines import RAY_NAME_OF


class UsageMeter:
    def __init__(self, world: World) -> None:
        self._world, self._clock = world, world.kernel.clock
        self._sizes: dict[str, tuple[tuple[str, int], ...]] = {}  # by machine
        self._shared: dict[object, tuple[tuple[str, int], ...]] = {}
        self._since: dict[Node, tuple[int, dict[str, int]]] = {}  # and what was free then
        self._held: dict[str, Counter[str]] = {}  # by pool, in nanoseconds of Ray's fixed point
        # A machine is billed at its last size throughout; this corrects the time before that.
        self._before_resizes: dict[tuple[str, str], float] = {}
        self._is_resizable = bool(world.spec.resize_caps)
        for machine in world.cloud.machines.values():
            self._note_size(machine.node)
        world.on_event.append(self._on_event)
        world.on_node_change.append(self._note_change)
        world.on_node_death.append(self._note_change)

    def usage(self, machines: Iterable[MachineRecord]) -> Iterator[Usage]:
        for node in list(self._since):
            self._note_change(node)
        billed, heads = dict(self._before_resizes), set()
        for machine in machines:
            if machine.is_head:
                heads.add(machine.name)
            end_s = self._world.now if machine.terminated_s is None else machine.terminated_s
            for name, amount in self._sizes.get(machine.name, ()):
                key = machine.pool, name
                billed[key] = billed.get(key, 0) + amount / UNIT * (end_s - machine.launched_s)
        for (pool, name), total in billed.items():
            held = self._held.get(pool, Counter())[name] / UNIT / 1e9
            yield Usage(pool, name, round(held, 6), round(total, 6))
        yield from self._left_by_pods(billed, heads)

    def _left_by_pods(
        self, billed: Mapping[tuple[str, str], float], heads: set[str]
    ) -> Iterator[Usage]:
        """What was paid for of the machines under workers, beyond the pods themselves."""
        world, left = self._world, dict[str, float]()
        homes = dict.fromkeys(m for pod, m in world.fleet.homes.items() if pod not in heads)
        for machine in homes:
            end_s = world.now if machine.removed_s is None else machine.removed_s
            for name, ray_name in RAY_NAME_OF.items():
                paid = machine.kind.size.get(name, 0) / 1000 * (end_s - machine.launched_s)
                left[ray_name] = left.get(ray_name, 0) + paid
        for name, paid in left.items():
            workers = (pool for pool in world.spec.packing if pool != world.head.pool)
            of_pods = sum(billed.get((pool, name), 0) for pool in workers)
            if paid > of_pods:
                yield Usage("", name, 0, round(paid - of_pods, 6))

    def _on_event(self, event: events.Event) -> None:
        if event.kind in (events.LAUNCH_REQUESTED, events.HEAD_LAUNCHED):
            self._note_size(self._world.cloud.machines[event.node].node)

    def _note_size(self, node: Node) -> None:
        size = tuple(
            (name, amount)
            for name, amount in node.capacity.total.items()
            if amount and not name.startswith((OBJECT_STORE, "node:", "accelerator_type:"))
        )
        self._sizes[node.name] = self._shared.setdefault(size, size)

    def _note_change(self, node: Node) -> None:
        now_ns = self._clock.now_ns
        since_ns, free = self._since.pop(node, (now_ns, {}))
        if since_ns != now_ns:
            held = self._held.get(node.pool) or self._held.setdefault(node.pool, Counter())
            for name, amount in self._sizes.get(node.name, ()):
                if free[name] != amount:
                    held[name] += (amount - max(free[name], 0)) * (now_ns - since_ns)
        if self._is_resizable and node.alive:
            self._note_resize(node)
        if node.alive and node.busy:
            self._since[node] = now_ns, node.capacity.free.copy()

    def _note_resize(self, node: Node) -> None:
        before = dict(self._sizes.get(node.name, ()))
        self._note_size(node)
        age_s = (self._clock.now_ns - self._world.cloud.machines[node.name].launched_ns) / 1e9
        for name, amount in self._sizes[node.name]:
            if growth := (amount - before.get(name, 0)) / UNIT:
                key = node.pool, name
                self._before_resizes[key] = self._before_resizes.get(key, 0) - growth * age_s
