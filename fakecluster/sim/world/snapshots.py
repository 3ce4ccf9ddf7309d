"""Takes a Snapshot of the world, and changes nothing."""

from __future__ import annotations

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator

from fakecluster.record import events, snapshot
from fakecluster.record.events import Event
from fakecluster.record.snapshot import (
    Ask,
    AutoscalerState,
    MachineState,
    SharedMachineState,
    Snapshot,
    StoreState,
    Waiting,
)
from fakecluster.sim.kernel.clock import NS_PER_S
from fakecluster.sim.world import demand
from fakecluster.sim.world.cloud import Machine
from fakecluster.sim.world.groups import Group
from fakecluster.sim.world.kube.fleet import SharedMachine
from fakecluster.sim.world.kube.pods import RESIZABLE
from fakecluster.sim.world.leases import Lease, Obstacle, Request
from fakecluster.sim.world.nodes import Node
from fakecluster.sim.world.resources import UNIT, to_amounts, to_floats
from fakecluster.sim.world.world import World

_LEASES_NAMED = 100
_RESIZE_STATUS = "ray.io/ippr-status"  # where v2 keeps what it knows of a pod's resize


def take_snapshot(world: World, autoscaler: AutoscalerState) -> Snapshot:
    kept = {event.node for event in world.events if event.kind == events.TERMINATION_FAILED}
    machines = world.cloud.machines.values()
    return Snapshot(
        time_s=world.now,
        spec=world.spec,
        machines=tuple(_machine(world, each, each.name in kept) for each in machines),
        waiting=tuple(_waiting(world)),
        autoscaler=autoscaler,
        fleet=tuple(_shared_machine(world, each) for each in world.fleet.machines.values()),
        bad_launches=_bad_launches(world.events),
        obstacles=dict(world.operator.obstacles) if world.operator else {},
        errors=tuple(event for event in world.events if event.kind == events.AUTOSCALER_ERROR),
        faults=tuple(map(repr, world.faults)),
    )


def _machine(world: World, machine: Machine, termination_failed: bool) -> MachineState:
    node, now_ns = machine.node, world.kernel.clock.now_ns
    if node.alive:
        state = snapshot.DRAINING if node.drain else snapshot.ALIVE
    else:
        state = snapshot.DEAD if machine.joined else snapshot.BOOTING
    groups = {bundle.group: None for bundle in node.bundles}
    growth, resize_trouble = _growth(world, node)
    return MachineState(
        name=node.name,
        pool=node.pool,
        state=state,
        resources=node.size(),
        available={name: max(0, free) / UNIT for name, free in node.capacity.free.items()},
        labels=dict(node.labels),
        is_head=node.is_head,
        age_s=(now_ns - machine.launched_ns) / NS_PER_S,
        boot_left_s=max(0, machine.boot.due_ns - now_ns) / NS_PER_S if machine.boot else None,
        idle_s=(now_ns - node.idle_since_ns) / NS_PER_S if node.alive and not node.busy else 0,
        holders=(
            *((_kind(lease), lease.name, lease.requester) for lease in node.leases),
            *((snapshot.GROUP, _name(group), group.requester) for group in groups),
        ),
        store=_store(world, node),
        termination_failed=termination_failed,
        is_silent=node.alive and node.silence is not None,
        listed_for_s=world.health.seconds_left(node),
        growth=growth,
        resize_trouble=resize_trouble,
    )


def _store(world: World, node: Node) -> StoreState:
    if (store := world.stores.get(node)) is None:
        return StoreState()
    spilled = store.spilled if world.settings.scheduler_report_pinned_bytes_only else ()
    return StoreState(
        pinned_count=len(store.pinned),
        pinned_bytes=store.pinned_bytes,
        spilled_count=len(spilled),
        spilled_bytes=sum(stored.size_bytes for stored in spilled),
        copy_count=node.object_count - len(store.pinned) - len(spilled),
        requesters=_distinct(stored.requester for stored in (*store.pinned, *spilled)),
        argument_bytes=world.scheduler.inputs.pinned_bytes(node),
        fallback_bytes=store.fallback_bytes,
        waiting_count=len(store.queue),
    )


def _shared_machine(world: World, machine: SharedMachine) -> SharedMachineState:
    removal = machine.removal
    return SharedMachineState(
        name=machine.name,
        pool=machine.pool,
        pods=tuple(machine.pods),
        boot_left_s=max((machine.ready_s or 0) - world.now, 0),
        removal_in_s=world.seconds_at(removal.due_ns) - world.now if removal else None,
        is_preempted=machine.is_preempted,
    )


def _growth(world: World, node: Node) -> tuple[dict[str, float], str]:
    """What a resize may yet add to a node, and what keeps it from its group's maxima."""
    caps = dict(world.spec.resize_caps.get(node.pool, {}))
    if not (caps and world.operator and (pod := world.operator.api.pods.get(node.name))):
        return {}, ""
    noted, size, trouble = json.loads(pod.annotations.get(_RESIZE_STATUS, "{}")), node.size(), ""
    if noted.get("last-failed-at"):
        return {}, f"its resize failed ({noted['last-failed-reason']}), and v2 tries no other"
    for name, resource in RESIZABLE.items():
        if (room := noted.get(f"suggested-max-{name}")) is not None:
            caps[resource], trouble = room, "its machine had no room for more"
    if pod.restarts and noted.get("raylet-id", node.id) != node.id:
        return {}, "Ray has restarted in it at its first size, and v2 sees only the pod's"
    return {name: x for name, cap in caps.items() if (x := cap - size.get(name, 0)) > 0}, trouble


def _waiting(world: World) -> Iterator[Waiting]:
    reported = {*demand.reported_groups(world), *demand.reported_counts(world)}
    for group in world.groups.waiting:
        homeless = (bundle for bundle in group.bundles if bundle.node is None)
        yield Waiting(
            snapshot.GROUP,
            _asks((Request(b.amounts, b.amounts, (b.selector,)), 1) for b in homeless),
            names=(_name(group),),
            requesters=_distinct([group.requester]),
            strategy=group.strategy,
            placed_on=tuple(bundle.node.name for bundle in group.bundles if bundle.node),
            is_reported=group in reported,
        )
    for request, line in world.scheduler.waiting():
        named = list(itertools.islice(line, _LEASES_NAMED))
        first = named[0]
        target = world.nodes.get(request.affinity.node_id) if request.affinity else None
        stuck_on = {first.obstacle: first.queued_at.name} if first.queued_at else {}
        yield Waiting(
            _kind(first),
            _asks([(request, len(line))]),
            names=_distinct(lease.name for lease in named),
            requesters=_distinct(lease.requester for lease in named),
            group=_name(request.group) if request.group else "",
            group_state=request.group.state if request.group else "",
            has_label_strategy=bool(request.hard_labels),
            pinned_to=target.name if target else "",
            room_on=_room_for(world, request) if not (request.group or request.affinity) else "",
            split_on=stuck_on.get(Obstacle.SPLIT_DEVICES, ""),
            capped_on=stuck_on.get(Obstacle.WORKER_CAP, ""),
            passed_over_on=stuck_on.get(Obstacle.FAIR_SHARE, ""),
            store_full_on=stuck_on.get(Obstacle.STORE_FULL, ""),
            store_pinned_on=stuck_on.get(Obstacle.STORE_PINNED, ""),
            is_reported=line in reported,
        )
    if world.requested:
        asks = tuple(_with_requesters(world, ask) for ask in _asks(world.requested))
        yield Waiting(snapshot.REQUEST, asks, requesters=tuple(world.requesters))


def _with_requesters(world: World, ask: Ask) -> Ask:
    """A library may merge or round its bundles. A shape that none has is put down to all."""
    shape = to_amounts(ask.resources)
    names = [name for name, shapes in world.requesters.items() if shape in shapes]
    return dataclasses.replace(ask, requesters=tuple(names or world.requesters))


def _distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, names)))


def _asks(requests: Iterable[tuple[Request, int]]) -> tuple[Ask, ...]:
    counts: dict[Request, int] = {}
    for request, count in requests:
        counts[request] = counts.get(request, 0) + count
    return tuple(Ask(to_floats(r.need), r.selectors, count) for r, count in counts.items())


def _room_for(world: World, request: Request) -> str:
    for node in world.scheduler.nodes_for(request):
        if node.schedulable and node.capacity.fits(request.hold):
            return node.name
    return ""


def _bad_launches(history: Iterable[Event]) -> dict[str, tuple[Event, ...]]:
    by_pool: dict[str, list[Event]] = {}
    for event in history:
        if event.kind == events.LAUNCH_REQUESTED:
            by_pool.pop(event.pool, None)
        elif event.kind in (events.LAUNCH_FAILED, events.LAUNCH_LOST):
            by_pool.setdefault(event.pool, []).append(event)
    return {pool: tuple(failures) for pool, failures in by_pool.items()}


def _kind(lease: Lease) -> str:
    if lease.manual:
        return snapshot.JOB
    return snapshot.ACTOR if lease.request.is_actor else snapshot.TASK


def _name(group: Group) -> str:
    return group.name or group.purpose or group.id[:8]
