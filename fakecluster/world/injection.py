"""Gives each fault its effect, and takes it away again."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import random
from collections.abc import Callable, Iterable

from fakecluster.errors import NotSimulated, unknown_name
from fakecluster.kernel.clock import Timer, to_ns
from fakecluster.kernel.streams import stream
from fakecluster.record import events
from fakecluster.spec import faults
from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import ClusterSpec
from fakecluster.world.cloud import CRASHED, TERMINATED
from fakecluster.world.nodes import Departure, Exit, Node
from fakecluster.world.world import World

_PREEMPTED = Departure(Exit.AUTOSCALER_DRAIN_PREEMPTED, "preempted by the cloud")
# These happen once; there is nothing to heal.
_ONE_OFF = (faults.Crash, faults.Preempt, faults.AutoscalerRestart, faults.SetReplicas)


class Injector:
    """Lasting faults stand in `world.faults`, where the cloud and the GCS look them up."""

    def __init__(self, world: World, restart_autoscaler: Callable[[float], None]) -> None:
        self._world = world
        self._restart_autoscaler = restart_autoscaler
        self._first_spec = world.spec
        self._edits_to_come: dict[Timer, faults.ConfigChange] = {}
        self._timers: set[Timer] = set()
        self._doom: dict[tuple[int, Node], Timer] = {}  # by the rate's id: when it strikes a node
        self._dice: random.Random = stream(world.seed, "preemptions")
        world.on_event.append(self._on_event)

    def inject(self, fault: Fault, after_s: float) -> Callable[[], None]:
        fault = copy.copy(fault)  # known by identity, so that each injection heals only itself
        self._check(fault, after_s)
        timer = None
        if after_s == 0:
            self._start(fault)
        else:
            timer = self.after(after_s, lambda: self._start(fault))
            if isinstance(fault, faults.ConfigChange):
                self._edits_to_come[timer] = fault

        def heal() -> None:
            if timer is not None:
                self._cancel(timer)
            self._heal(fault)

        return heal

    def after(
        self, delay_s: float, action: Callable[[], object], background: bool = False
    ) -> Timer:
        """A timer that ends with the cluster."""

        def fire() -> None:
            self._cancel(timer)
            action()

        timer = self._world.kernel.clock.after(delay_s, fire, background=background)
        self._timers.add(timer)
        return timer

    def stop(self) -> None:
        for timer in self._timers:
            timer.cancel()

    def _cancel(self, timer: Timer) -> None:
        timer.cancel()
        self._timers.discard(timer)
        self._edits_to_come.pop(timer, None)

    def _check(self, fault: Fault, after_s: float) -> None:
        """Refuse misuse at the call, where the user can see it."""
        world = self._world
        due_ns = world.kernel.clock.now_ns + to_ns(after_s)
        earlier = sorted(self._edits_to_come.items(), key=lambda entry: entry[0].due_ns)
        by_then = _edited(world.spec, (edit for timer, edit in earlier if timer.due_ns <= due_ns))
        pools = {pool.name for pool in (*self._first_spec.pools, *by_then.pools)}
        if (pool := getattr(fault, "pool", None)) is not None and pool not in pools:
            raise unknown_name("pool", pool, pools)
        if not after_s and (node_id := getattr(fault, "node_id", None)) is not None:
            world.find_node(node_id)
        if isinstance(fault, faults.Crash | faults.Preempt):
            if fault.node_id in (world.head.id, world.head.name):
                raise NotSimulated("The loss of the head node is not simulated.")
        elif isinstance(fault, faults.ConfigChange):
            try:
                edited = fault.applied_to(by_then)
            except ValueError:
                if not after_s:
                    raise
                edited = fault.applied_to(self._first_spec)  # the others may be healed by then
            if world.operator:
                world.operator.render(edited)
        elif isinstance(fault, faults.SetReplicas) and world.operator is None:
            raise ValueError("SetReplicas needs a KubeRay cluster with autoscaling on.")

    def _start(self, fault: Fault) -> None:
        world = self._world
        node = world.find_node(fault.node_id) if hasattr(fault, "node_id") else None
        if isinstance(fault, faults.ConfigChange):
            fault.applied_to(world.spec)  # raises if it no longer applies
        world.record(events.FAULT_INJECTED, node, getattr(fault, "pool", "") or "", repr(fault))
        if not isinstance(fault, _ONE_OFF):
            world.faults.append(fault)
            self._apply_lasting_faults()
        if isinstance(fault, faults.PreemptionRate):
            for alive in world.nodes.values():
                self._roll(fault, alive)
        elif isinstance(fault, faults.AutoscalerRestart):
            self._restart_autoscaler(fault.down_s)
        elif isinstance(fault, faults.SetReplicas) and world.operator:
            world.operator.set_replicas(fault.pool, fault.replicas)
        elif isinstance(fault, faults.Preempt) and node:
            self._preempt(node, fault.notice_s)
        elif isinstance(fault, faults.Crash) and node:
            world.remove(node, CRASHED)
            if not fault.keep_instance:
                self._destroy(node)

    def _heal(self, fault: Fault) -> None:
        world = self._world
        position = next((i for i, active in enumerate(world.faults) if active is fault), None)
        if position is None or world.stopped:
            return
        del world.faults[position]
        for key in [key for key in self._doom if key[0] == id(fault)]:
            self._cancel(self._doom.pop(key))
        world.record(events.FAULT_HEALED, pool=getattr(fault, "pool", "") or "", detail=repr(fault))
        self._apply_lasting_faults()

    def _apply_lasting_faults(self) -> None:
        world = self._world
        spec = _edited(self._first_spec, world.faults_on(faults.ConfigChange))
        if spec != world.spec:
            world.spec = spec
        for machine in world.cloud.machines.values():
            self._set_slowdowns(machine.node)
        world.changed()

    def _set_slowdowns(self, node: Node) -> None:
        compute = link = 1.0
        for fault in self._world.faults:
            if isinstance(fault, faults.SlowNode) and fault.node_id in (node.id, node.name):
                compute *= fault.factor
            elif isinstance(fault, faults.SlowLink) and fault.node_id in (node.id, node.name):
                link *= fault.factor
        node.compute_slowdown, node.link_slowdown = compute, link

    def _on_event(self, event: events.Event) -> None:
        if event.kind == events.NODE_ALIVE:
            node = self._world.cloud.machines[event.node].node
            for rate in self._world.faults_on(faults.PreemptionRate, node.pool):
                self._roll(rate, node)
        elif event.kind == events.NODE_DEAD:
            for key in [key for key in self._doom if key[1].name == event.node]:
                self._cancel(self._doom.pop(key))

    def _roll(self, rate: faults.PreemptionRate, node: Node) -> None:
        if node.is_head or rate.pool not in (None, node.pool) or not rate.per_node_hour:
            return

        def strike() -> None:
            del self._doom[id(rate), node]
            fault = faults.Preempt(node.name, rate.notice_s)
            self._world.record(events.FAULT_INJECTED, node, detail=repr(fault))
            self._preempt(node, rate.notice_s)

        lifetime_s = self._dice.expovariate(rate.per_node_hour / 3600)
        if (id(rate), node) not in self._doom:
            self._doom[id(rate), node] = self.after(lifetime_s, strike, background=True)

    def _preempt(self, node: Node, notice_s: float) -> None:
        deadline_s = self._world.epoch_s + self._world.kernel.clock.now + notice_s
        self._world.drain(node, dataclasses.replace(_PREEMPTED, deadline_ms=int(deadline_s * 1000)))
        if notice_s == 0:
            self._destroy(node)
        else:
            self.after(notice_s, lambda: self._destroy(node), background=True)

    def _destroy(self, node: Node) -> None:
        if machine := self._world.cloud.machines.get(node.name):
            self._world.cloud.destroy(machine, TERMINATED)


def _edited(spec: ClusterSpec, edits: Iterable[faults.ConfigChange]) -> ClusterSpec:
    """An edit of a pool lapses while it cannot apply, as after healing the edit that added it."""
    for edit in edits:
        settings = dataclasses.replace(edit, pools={})
        spec = settings.applied_to(spec)
        for name, change in edit.pools.items():
            with contextlib.suppress(ValueError):
                spec = faults.ConfigChange({name: change}).applied_to(spec)
    return spec
