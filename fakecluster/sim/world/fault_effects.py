"""Gives each fault its effect on the simulated world, and takes it away again."""

from __future__ import annotations

import contextlib
import dataclasses
import random
from collections.abc import Callable

from fakecluster.errors import NotSimulated
from fakecluster.injection.injector import Injector
from fakecluster.record import events
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.kernel.random_streams import stream
from fakecluster.sim.world.cloud import CRASHED, TERMINATED
from fakecluster.sim.world.kube.fleet import SharedMachine
from fakecluster.sim.world.nodes import Departure, Exit, Node
from fakecluster.sim.world.world import World
from fakecluster.spec import faults
from fakecluster.spec.faults import Fault
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.workload import MAX_TIME_S

_PREEMPTED = Departure(Exit.AUTOSCALER_DRAIN_PREEMPTED, "preempted by the cloud")
_EVICTED = "Node received SIGTERM; draining before shutdown."
_DRAIN_TIMEOUT = "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"
_DEFAULT_DRAIN_S = _DEFAULT_GRACE_S = 30  # Ray's, and Kubernetes'
_Target = Node | SharedMachine  # what the cloud takes away in one piece


class SimulatedInjector(Injector):
    def __init__(
        self, world: World, restart_autoscaler: Callable[[faults.AutoscalerRestart], None]
    ) -> None:
        super().__init__(world.spec, world.faults)
        self._world = world
        self._restart_autoscaler = restart_autoscaler
        self.drains_on_sigterm = True  # older releases end at once
        self._silenced: dict[int, Node] = {}  # by the fault's id
        self._evicted: set[str] = set()  # the pods that are draining
        self._timers: set[Timer] = set()
        self._doom: dict[tuple[int, _Target], Timer] = {}  # by the rate's id: when it strikes
        self._dice: random.Random = stream(world.seed, "preemptions")
        world.on_event.append(self._on_event)

    def after(
        self, delay_s: float, action: Callable[[], object], background: bool = False
    ) -> Timer:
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

    def _now_s(self) -> float:
        return self._world.now

    def _is_running(self) -> bool:
        return not self._world.stopped

    def _refuse_if_unable(self, fault: Fault, spec: ClusterSpec) -> None:
        world = self._world
        if isinstance(fault, faults.SilentNode):
            if world.head.is_called(fault.node_id):
                raise NotSimulated("A silent head is not simulated. Crash ends a head.")
        elif isinstance(fault, faults.ConfigChange) and world.operator:
            world.operator.render(spec)
        elif isinstance(fault, faults.OF_KUBERNETES) and world.operator is None:
            raise ValueError(f"{type(fault).__name__} needs a KubeRay cluster with autoscaling on.")
        elif isinstance(fault, faults.OF_RESIZING) and not spec.resize_caps:
            raise ValueError(
                f"{type(fault).__name__} needs pods that can be resized: the annotation "
                "ray.io/ippr, autoscaler v2, and Ray 2.56 or later."
            )

    def _node_of(self, fault: Fault) -> Node | None:
        return self._world.find_node(fault.node_id) if hasattr(fault, "node_id") else None

    def _announce(self, fault: Fault) -> None:
        pool = getattr(fault, "pool", "") or ""
        self._world.record(events.FAULT_INJECTED, self._node_of(fault), pool, repr(fault))

    def _begin(self, fault: Fault) -> None:
        world, node = self._world, self._node_of(fault)
        if any(each is fault for each in world.faults):
            self._apply_lasting_faults()
        if isinstance(fault, faults.PreemptionRate):
            for alive in world.nodes.values():
                self._roll(fault, alive)
        elif isinstance(fault, faults.AutoscalerRestart):
            self._restart_autoscaler(fault)
        elif isinstance(fault, faults.SetReplicas) and world.operator:
            world.operator.set_replicas(fault.pool, fault.replicas)
        elif isinstance(fault, faults.Preempt) and node:
            self._preempt(self._target(node), fault.notice_s)
        elif isinstance(fault, faults.Evict) and node:
            self._evict(node)
        elif isinstance(fault, faults.Crash) and node and fault.keep_instance:
            self._expect_loss(node)
            world.remove(node, CRASHED)
        elif isinstance(fault, faults.Crash) and node:
            for each in self._nodes_on(target := self._target(node)):
                self._expect_loss(each)
                world.remove(each, CRASHED)
            self._destroy(target, "crashed")
        elif isinstance(fault, faults.SilentNode) and node and node.alive:
            self._silence(fault, node)
        elif isinstance(fault, faults.MemoryPressure) and node:
            world.memory.watch(node)

    def _end(self, fault: Fault) -> None:
        world = self._world
        for key in [key for key in self._doom if key[0] == id(fault)]:
            self._cancel(self._doom.pop(key))
        world.record(events.FAULT_HEALED, pool=getattr(fault, "pool", "") or "", detail=repr(fault))
        if (node := self._silenced.pop(id(fault), None)) and node not in self._silenced.values():
            world.health.thaw(node)
        self._apply_lasting_faults()

    def _apply_lasting_faults(self) -> None:
        world = self._world
        if (spec := self.spec) != world.spec:
            world.spec = spec
        for machine in world.cloud.machines.values():
            self._set_slowdowns(machine.node)
        world.changed()

    def _set_slowdowns(self, node: Node) -> None:
        compute = link = 1.0
        for fault in self._world.faults:
            if isinstance(fault, faults.SlowNode) and node.is_called(fault.node_id):
                compute *= fault.factor
            elif isinstance(fault, faults.SlowLink) and node.is_called(fault.node_id):
                link *= fault.factor
        node.compute_slowdown, node.link_slowdown = compute, link

    def _on_event(self, event: events.Event) -> None:
        if event.kind == events.NODE_ALIVE:
            node = self._world.cloud.machines[event.node].node
            for rate in self._world.faults.of(faults.PreemptionRate, node.pool):
                self._roll(rate, node)
            for fault in self._world.faults.of(faults.SilentNode):
                if id(fault) not in self._silenced and node.is_called(fault.node_id):
                    self._silence(fault, node)  # it was still booting when the fault began
        elif event.kind in (events.NODE_DEAD, events.MACHINE_REMOVED):
            for key in [key for key in self._doom if key[1].name == event.node]:
                self._cancel(self._doom.pop(key))
            if event.node in self._evicted:  # it has drained, so its container ends
                self._world.kernel.soon(lambda: self._end_pod(event.node, TERMINATED))

    def _silence(self, fault: faults.SilentNode, node: Node) -> None:
        self._silenced[id(fault)] = node
        self._world.health.freeze(node)

    def _expect_loss(self, node: Node) -> None:
        self._world.head_loss.is_expected |= node.is_head and node.alive

    def _evict(self, node: Node) -> None:
        """As the handler of SIGTERM in `ray start --block` (Node._drain_node_before_shutdown)."""
        world = self._world
        assert world.operator is not None
        if (pod := world.operator.api.pods.get(node.name)) is None or node.name in self._evicted:
            return
        self._expect_loss(node)
        drain_s: float = _DEFAULT_DRAIN_S
        with contextlib.suppress(KeyError, ValueError):
            drain_s = float(world.spec.variables_on(node.pool, node.is_head)[_DRAIN_TIMEOUT])
        grace_s = pod.template.get("terminationGracePeriodSeconds", _DEFAULT_GRACE_S)
        if not (self.drains_on_sigterm and node.alive and drain_s > 0):
            self._end_pod(node.name, TERMINATED)
            return
        self._evicted.add(node.name)
        pod.is_evicted = not pod.is_head  # the autoscaler shares a head's pod, and its SIGTERM
        deadline_ms = self._deadline_ms(min(drain_s, MAX_TIME_S))
        world.drain(node, Departure(Exit.AUTOSCALER_DRAIN_PREEMPTED, _EVICTED, deadline_ms))
        ending = TERMINATED if drain_s <= grace_s else CRASHED  # the kubelet's SIGKILL comes first
        self.after(min(drain_s, grace_s), lambda: self._end_pod(node.name, ending), background=True)

    def _end_pod(self, name: str, departure: Departure) -> None:
        self._evicted.discard(name)
        if machine := self._world.cloud.machines.get(name):
            self._world.cloud.destroy(machine, departure)

    def _deadline_ms(self, after_s: float) -> int:
        return int((self._world.epoch_s + self._world.kernel.clock.now + after_s) * 1000)

    def _roll(self, rate: faults.PreemptionRate, node: Node) -> None:
        if node.is_head or rate.pool not in (None, node.pool) or not rate.per_node_hour:
            return
        target = self._target(node)
        if target is node and self._world.fleet.machine_of(node.name):
            return  # it is on the head's machine

        def strike() -> None:
            del self._doom[id(rate), target]
            detail = repr(faults.Preempt(target.name, rate.notice_s))
            self._world.record(
                events.FAULT_INJECTED, pool=target.pool, detail=detail, name=target.name
            )
            self._preempt(target, rate.notice_s)

        lifetime_s = self._dice.expovariate(rate.per_node_hour / 3600)
        if (id(rate), target) not in self._doom:
            self._doom[id(rate), target] = self.after(lifetime_s, strike, background=True)

    def _target(self, node: Node) -> _Target:
        """The machine under a pod. A fault that names a worker spares the head beside it."""
        machine = self._world.fleet.machine_of(node.name)
        spares_head = machine and not node.is_head and self._world.head.name in machine.pods
        return node if machine is None or spares_head else machine

    def _nodes_on(self, target: _Target) -> list[Node]:
        if isinstance(target, Node):
            return [target]
        return [self._world.cloud.machines[pod].node for pod in target.pods]

    def _preempt(self, target: _Target, notice_s: float) -> None:
        departure = dataclasses.replace(_PREEMPTED, deadline_ms=self._deadline_ms(notice_s))
        if isinstance(target, SharedMachine):
            target.is_preempted = True
        for node in self._nodes_on(target):
            self._world.drain(node, dataclasses.replace(departure, stays_when_idle=node.is_head))
        if notice_s == 0:
            self._destroy(target, "preempted")
        else:
            self.after(notice_s, lambda: self._destroy(target, "preempted"), background=True)

    def _destroy(self, target: _Target, why: str) -> None:
        for node in self._nodes_on(target):
            if machine := self._world.cloud.machines.get(node.name):
                self._expect_loss(machine.node)
                self._world.cloud.destroy(machine, TERMINATED)
        if isinstance(target, SharedMachine):
            self._world.fleet.remove(target, why)
        self._world.head_loss.replace_without_operator()  # a new head may have been booting there
