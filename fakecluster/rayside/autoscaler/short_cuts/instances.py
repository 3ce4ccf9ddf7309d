"""Keeps v2's table of instances decoded, and those that have ended out of the way.

Ray decodes the whole table some 17 times in a tick, and only reads the result. A failed launch
stays in the table for a day, but has no machine and no node: it matters only to the status, and
to the step that deletes it. A terminated instance stays for as long as the GCS lists its dead
node. Each tick matches the two and does nothing, so both are left out together.
"""

from __future__ import annotations

import functools
import itertools
import types
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ray.autoscaler.v2.instance_manager import reconciler
from ray.core.generated.autoscaler_pb2 import AutoscalingState
from ray.core.generated.instance_manager_pb2 import Instance, Status, StatusCode

from fakecluster.rayside import versions
from fakecluster.rayside.autoscaler.short_cuts.detours import Detours, Rays, detour
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.world import World

_STEPS = f"{reconciler.__name__}:Reconciler"


def _table_of(detours: Detours, manager: Any) -> _Table:
    table: _Table = detours.table or _Table(manager._instance_storage, detours.world)
    detours.table = table
    return table


@detour(f"{_STEPS}._get_im_instances")
def _read(detours: Detours, rays: Rays, instance_manager: Any) -> Any:
    """It decodes the whole table."""
    if isinstance(instance_manager, types.SimpleNamespace):  # that of `_manager_of`
        return rays(instance_manager)
    return _table_of(detours, instance_manager).read()


@detour(f"{_STEPS}._fill_autoscaling_state")
def _fill(detours: Detours, rays: Rays, instance_manager: Any, **rest: Any) -> None:
    """The report must get the failed launches that were set aside, once somebody reads it."""
    rays(instance_manager=instance_manager, **rest)
    table = _table_of(detours, instance_manager)
    if table.set_aside:
        failed = table.set_aside, len(table.set_aside), table.read()[0]
        detours.left_out.failed_launches = functools.partial(_failures, rays, rest, *failed)


@detour(f"{_STEPS}._gc_terminated_instances", optional=True)
def _collect(detours: Detours, rays: Rays, instance_manager: Any, **rest: Any) -> None:
    """It must see the failed launches that are due to go. Older releases keep them for good."""
    retention_s = rest["reconcile_config"].terminated_instance_gc_retention_s
    if retention_s >= 0:
        _table_of(detours, instance_manager).bring_back_failures(
            reconciler.time.time() - retention_s + 1
        )
    rays(instance_manager=instance_manager, **rest)


@detour(f"{_STEPS}._report_metrics")
def _end_tick(detours: Detours, rays: Rays, instance_manager: Any, **rest: Any) -> None:
    """After this last step of a tick, what has ended in it can be set aside."""
    table = _table_of(detours, instance_manager)
    if table.terminated and versions.recounts_terminated_instances():
        instance_manager = _manager_of([*table.read()[0], *table.terminated.values()])
    rays(instance_manager=instance_manager, **rest)
    table.set_failures_aside(reconciler.time.time())
    table.set_terminated_aside()


@detour("ray.autoscaler.v2.autoscaler:get_cluster_resource_state")
def _begin_tick(detours: Detours, rays: Rays, *arguments: Any, **rest: Any) -> Any:
    """This first step of a tick gets no dead node whose instance is set aside."""
    if table := detours.table:
        table.bring_back_terminated()
        detours.left_out.dead_nodes = table.terminated.keys()
    try:
        return rays(*arguments, **rest)
    finally:
        detours.left_out.dead_nodes = frozenset()


def _manager_of(instances: Sequence[Any]) -> Any:
    """An instance manager for one of Ray's steps that only reads."""
    state = types.SimpleNamespace(instances=instances, version=0)
    reply = types.SimpleNamespace(status=Status(code=StatusCode.OK), state=state)
    return types.SimpleNamespace(get_instance_manager_state=lambda request: reply)


def _failures(
    fill: Callable[..., None], arguments: Any, aside: list[Any], count: int, others: Sequence[Any]
) -> Any:
    """As Ray's own step reports them, given the whole table of that tick."""
    state = AutoscalingState()
    # Simulated ids count up, so this is the table's order.
    manager = _manager_of(sorted([*aside[:count], *others], key=lambda x: x.instance_id))
    fill(instance_manager=manager, **{**arguments, "autoscaling_state": state})
    return state.failed_instance_requests


def _failed_s(instance: Any) -> float:
    return float(instance.status_history[-1].timestamp_ns / 1e9)


class _Table:
    def __init__(self, storage: Any, world: World) -> None:
        self.storage, self._world = storage, world
        self._rows = storage._storage._tables[storage._table_name]  # Ray's, by id
        self._decoded: dict[str, Any] = {}
        self._known: set[str] = set()
        self._view: tuple[Sequence[Any], int] = (), -1
        self.set_aside: list[Any] = []  # oldest first; it only grows, or is replaced
        self.terminated: dict[str, Any] = {}  # by the id of its node
        self._oldest_dead: Node | None = None  # of those that the GCS lists

    def read(self) -> tuple[Sequence[Any], int]:
        version, rows, decoded = self.storage._storage.get_version(), self._rows, self._decoded
        if version != self._view[1]:
            for key in [key for key in decoded if key not in rows]:
                del decoded[key]
                self._known.remove(key)
            new = [*itertools.takewhile(lambda key: key not in self._known, reversed(rows))]
            self._known.update(new)
            changed = [key for key, each in decoded.items() if each.version != rows[key].version]
            if keys := [*changed, *reversed(new)]:
                decoded.update(self.storage.get_instances(keys)[0])
            self._view = tuple(decoded.values()), version
        return self._view

    def set_failures_aside(self, since_s: float) -> None:
        """Those of this tick. An older one was brought back, and is about to be deleted."""
        instances, version = self.read()
        failed = [each for each in instances if each.status == Instance.ALLOCATION_FAILED]
        if new := [each for each in failed if _failed_s(each) >= since_s - 0.001]:
            self.set_aside += (self._decoded.pop(each.instance_id) for each in new)
            self._view = tuple(self._decoded.values()), version

    def set_terminated_aside(self) -> None:
        """Those whose node and machine are gone, unless another instance has one of the two.

        None are during a fault, when Ray may be told of the past.
        """
        instances, version = self.read()
        ended = [each for each in instances if each.status == Instance.TERMINATED and each.node_id]
        if not ended or self._world.faults:
            return
        ids = Counter(x for each in instances for x in (each.cloud_instance_id, each.node_id))
        for each in ended:
            if ids[each.cloud_instance_id] == ids[each.node_id] == 1 and self._is_gone(each):
                self.terminated[each.node_id] = self._decoded.pop(each.instance_id)
        self._view = tuple(self._decoded.values()), version

    def _is_gone(self, instance: Any) -> bool:
        """Whether its machine is a simulated one that has ended, and had just this one node."""
        name = instance.cloud_instance_id
        nodes = [node for node in self._world.dead_nodes if node.instance_id == name]
        is_only_node = [(node.id, node.name) for node in nodes] == [(instance.node_id, name)]
        return is_only_node and name not in self._world.cloud.machines

    def bring_back_terminated(self) -> None:
        """All of them during a fault, and otherwise those whose node the GCS has forgotten."""
        world = self._world
        if self.terminated and (world.faults or world.dead_nodes[0] is not self._oldest_dead):
            self._oldest_dead = world.dead_nodes[0]
            kept = set() if world.faults else {node.id for node in world.dead_nodes}
            if back := [node_id for node_id in self.terminated if node_id not in kept]:
                self._restore([*map(self.terminated.pop, back)])

    def _restore(self, instances: Sequence[Any]) -> None:
        self._decoded.update((each.instance_id, each) for each in instances)
        # Simulated ids count up, so this is the table's order.
        self._decoded, self._view = dict(sorted(self._decoded.items())), ((), -1)

    def bring_back_failures(self, before_s: float) -> None:
        due = [*itertools.takewhile(lambda each: _failed_s(each) <= before_s, self.set_aside)]
        if due:
            self.set_aside = self.set_aside[len(due) :]
            self._restore(due)
