"""The time from the loss of the head, with its GCS, until KubeRay has brought up another."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from fakecluster.record import events
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.cloud import CRASHED, FIRST_HEAD, TERMINATED, Machine
from fakecluster.sim.world.nodes import HEAD_RESOURCE, Node

if TYPE_CHECKING:
    from fakecluster.sim.world.world import World

_ENDINGS = (events.CLUSTER_DELETED, events.CLUSTER_SUSPENDED)
_SELF_CHECK_NS = 60 * 10**9  # raylet_liveness_self_check_interval_ms


class HeadLoss:
    """While the GCS is down no node joins, and no actor or group is placed.

    With fault tolerance the next GCS reads its tables back. Without, it is a new cluster's.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self.is_expected = False  # a fault ends the head, and not the cluster's owner
        self.is_down = False
        self.on_loss: list[Callable[[], object]] = []  # before the head's node dies
        self.on_new_cluster: list[Callable[[], object]] = []  # forget all that the old GCS knew
        self.on_return: list[Callable[[], object]] = []
        self.waiting_to_join: list[Machine] = []
        self._waits: list[Timer] = []  # until each raylet gives up waiting for a GCS
        self._exits: list[Timer] = []  # of the raylets that a new cluster has shut out
        world.on_stop.append(lambda: _call_off(self._waits, self._exits))

    @property
    def has_lost_cluster(self) -> bool:
        """Whether the workers that still run will never be heard of again."""
        return self.is_down and not self._world.spec.gcs_fault_tolerance

    @property
    def will_return(self) -> bool:
        """Only KubeRay replaces a head, and only while the RayCluster exists."""
        is_ended = any(event.kind in _ENDINGS for event in self._world.events)
        return self._world.spec.kuberay is not None and not is_ended

    def begin(self) -> None:
        world = self._world
        self.is_expected, self.is_down = False, True
        world.record(events.HEAD_LOST, world.head, detail=self._outlook())
        for node in world.nodes.values():
            if not node.is_head:
                patience_s = world.settings_on(node).gcs_rpc_server_reconnect_timeout_s
                give_up = functools.partial(self._give_up, node)
                self._waits.append(world.kernel.clock.after(patience_s, give_up, background=True))
        for observer in list(self.on_loss):
            observer()
        world.kernel.soon(self.replace_without_operator)

    def replace_without_operator(self) -> None:
        """Launch a head if none is coming. Only a RayCluster that scales has our operator."""
        world, cloud = self._world, self._world.cloud
        if world.operator is None and self.is_down and self.will_return:
            if machine := cloud.machines.get(world.head.name):
                cloud.destroy(machine, TERMINATED)
            if not any(machine.node.is_head for machine in cloud.machines.values()):
                self.launch(cloud.new_name(FIRST_HEAD))

    def launch(self, name: str) -> Machine:
        """A machine for a new head. The first was there at once, so it may have no boot time."""
        world, spec = self._world, self._world.spec
        boot_s = spec.head.boot_s or min((p.boot_s for p in spec.pools), default=spec.pod_start_s)
        pool = dataclasses.replace(spec.as_running(spec.head), boot_s=boot_s)
        world.fleet.bind(name, spec.head)
        return world.cloud.start(name, pool, {**pool.ray_resources, HEAD_RESOURCE: 1}, {})

    def end(self, head: Node) -> None:
        """A new head joins, and then the machines that have waited for it."""
        world = self._world
        _call_off(self._waits)
        if self.has_lost_cluster:
            for node in list(world.nodes.values()):
                self._shut_out(node)
            for observer in self.on_new_cluster:
                observer()
            world.dead_nodes.clear()
        world.head, self.is_down = head, False
        world.join(head)
        waiting, self.waiting_to_join = self.waiting_to_join, []
        for machine in waiting:
            if machine.name in world.cloud.machines:
                world.cloud.join(machine)
        for observer in list(self.on_return):
            observer()

    def _outlook(self) -> str:
        spec = self._world.spec
        if spec.kuberay is None:
            return "nothing replaces it, so the cluster is lost"
        if spec.gcs_fault_tolerance:
            return "its workers wait for a new one"
        return "without GCS fault tolerance, the cluster is built anew"

    def _give_up(self, node: Node) -> None:
        if node.alive:
            self._world.remove(node, CRASHED)
            self._exit_container(node)

    def _shut_out(self, node: Node) -> None:
        """The new GCS never lists it. Its raylet finds that out when it next asks, and exits."""
        world, clock = self._world, self._world.kernel.clock
        world.health.freeze(node)
        world.remove(node, CRASHED)
        due_ns = clock.now_ns + _SELF_CHECK_NS - (clock.now_ns - node.joined_ns) % _SELF_CHECK_NS
        self._exits.append(clock.at_ns(due_ns, lambda: self._exit_container(node)))

    def _exit_container(self, node: Node) -> None:
        world = self._world
        world.health.thaw(node)
        if world.operator is not None:
            world.operator.wake()
        elif world.spec.kuberay is not None and (machine := world.cloud.machines.get(node.name)):
            world.cloud.restart_ray(machine)


def _call_off(*lists: list[Timer]) -> None:
    for timers in lists:
        while timers:
            timers.pop().cancel()
