"""What keeps each worker's machine."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from fakecluster.analysis.explain import fitting
from fakecluster.analysis.explain.stores import objects_that_keep
from fakecluster.analysis.explain.supply import autoscaler_trouble
from fakecluster.record.explanation import Cause, HeldNode, on_behalf_of, some_of
from fakecluster.record.snapshot import (
    ALIVE,
    BOOTING,
    DEAD,
    DRAINING,
    GROUP,
    REQUEST,
    Ask,
    MachineState,
    Snapshot,
)
from fakecluster.spec.pools import ClusterSpec
from fakecluster.spec.units import format_clock

_WHILE_PENDING = {
    "v1": "v1 applies no idle timeout to a node that has not joined",
    "v2": (
        "v2 keeps a pending node until its allocation times out, unless "
        "RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S is set (Ray 2.60 and later)"
    ),
}


def held_nodes(snapshot: Snapshot, awaited: Collection[str]) -> Iterator[HeldNode]:
    """`awaited` are the machines that pending work counts on."""
    floors = _floors(snapshot)
    for_groups = _wanted_by_groups(snapshot) if snapshot.spec.autoscaler == "v1" else awaited
    for machine in snapshot.machines:
        if not machine.is_head:
            causes = list(_contents(machine))
            if not causes and machine.name in floors:
                causes.append(floors[machine.name])
            if not causes and machine.state == ALIVE and machine.name in for_groups:
                causes.append(
                    Cause("pending_group", "idle, but kept for a pending placement group")
                )
            if machine.state == BOOTING:
                causes.insert(0, _boot(snapshot, machine, bool(causes) or machine.name in awaited))
            yield HeldNode(machine.name, machine.pool, tuple(causes or [_idle(snapshot, machine)]))


def held_machines(snapshot: Snapshot) -> Iterator[HeldNode]:
    """What keeps each of the machines under pods."""
    for machine in snapshot.fleet:
        causes = [Cause("preempted", "the cloud is taking it back")] * machine.is_preempted
        if machine.boot_left_s:
            causes.append(Cause("booting", f"booting, {machine.boot_left_s:.0f} s to go"))
        if machine.removal_in_s is None:
            causes.append(Cause("pod", f"holds {some_of(machine.pods)}"))
        else:
            keeper, left_s = snapshot.spec.node_autoscaler, machine.removal_in_s
            causes.append(Cause("empty", f"empty, and {keeper} keeps it {left_s:.0f} s more"))
        yield HeldNode(machine.name, machine.pool, tuple(causes))


def timeout_s(spec: ClusterSpec, pool: str) -> float:
    own_s = next((each.idle_timeout_s for each in spec.pools if each.name == pool), None)
    return own_s if own_s is not None and spec.autoscaler == "v2" else spec.idle_timeout_s


def _contents(machine: MachineState) -> Iterator[Cause]:
    if machine.termination_failed:
        yield Cause("termination_failed", "the cloud has failed to terminate it")
    elif machine.state == DEAD:
        yield Cause("ray_stopped", "Ray has ended on it, and the machine is not yet terminated")
    elif machine.state == DRAINING:
        yield Cause("draining", "it is draining")
    if machine.is_silent:
        left_s = machine.listed_for_s
        until = "for good" if left_s is None else f"for {left_s:.0f} s more"
        yield Cause("silent", f"it does not answer, and the GCS lists it as alive {until}")
    yield from machine.shown
    by_kind: dict[tuple[str, str], Counter[str]] = {}
    for kind, name, requester in machine.holders:
        by_kind.setdefault((kind, requester), Counter())[name] += 1
    for (kind, requester), names in by_kind.items():
        listed = [name if count == 1 else f"{name} x{count}" for name, count in names.items()]
        text = f"{kind}{'s' * (names.total() > 1)} {some_of(listed)}"
        yield Cause(kind.replace(" ", "_"), text + on_behalf_of([requester] if requester else []))
    yield from objects_that_keep(machine)


def _floors(snapshot: Snapshot) -> dict[str, Cause]:
    """The machines that would be kept even if idle. Busy ones count first, as they stay anyway."""
    spec = snapshot.spec
    usable = [m for m in snapshot.machines if m.state in (ALIVE, BOOTING)]
    if spec.autoscaler is None:
        return {m.name: Cause("no_autoscaler", "there is no autoscaler") for m in usable}
    usable.sort(key=lambda m: (not m.is_head, m.state == BOOTING, not m.shown, m.idle_s))
    minimums = {pool.name: pool.min_workers for pool in spec.pools}
    floors, kept = {}, Counter[str]()
    for machine in usable:
        if not machine.is_head and kept[machine.pool] < minimums.get(machine.pool, 0):
            kept[machine.pool] += 1
            text = f'min_workers={minimums[machine.pool]} of pool "{machine.pool}"'
            floors[machine.name] = Cause("min_workers", text)
    usable.sort(key=lambda m: (not m.is_head, m.name not in floors))
    asks = [ask for waiting in snapshot.waiting if waiting.kind == REQUEST for ask in waiting.asks]
    if spec.autoscaler == "v1":
        asks = [dataclasses.replace(ask, selectors=((),)) for ask in asks]
    by_name = {m.name: m for m in usable}
    rooms = (fitting.whole_node(m) for m in usable)
    for name in fitting.pack(asks, rooms, spread=False)[1]:
        floors.setdefault(name, _requested(by_name[name], asks))
    idle = (m for m in usable if not (m.is_head or m.holders or m.store.keeps_node or m.shown))
    spent = sum(m.name in floors and floors[m.name].code == REQUEST for m in idle)
    unspent = fitting.total(asks) - spent
    late = [m.name for m in usable if m.name not in floors and _has_outstayed(snapshot, m, asks)]
    return floors | {name: _requested(by_name[name], asks) for name in late[:unspent]}


def _requested(machine: MachineState, asks: Sequence[Ask]) -> Cause:
    """Name the libraries whose bundles the machine could hold, or else the user's own call."""
    suited = (ask for ask in asks if fitting.how_many_fit(ask, fitting.whole_node(machine)))
    names = list(dict.fromkeys(name for ask in suited for name in ask.requesters))
    if not names:
        return Cause(REQUEST, "request_resources counts on it")
    return Cause(REQUEST, f"requested by {some_of(names)}")


def _wanted_by_groups(snapshot: Snapshot) -> set[str]:
    """v1 keeps a node for any bundle that it could hold, even if the rest can never be placed."""
    alive = sorted((m for m in snapshot.machines if m.state == ALIVE), key=lambda m: m.idle_s)
    alive.sort(key=lambda m: not m.is_head)
    rooms = [fitting.whole_node(m) for m in alive]
    wanted = []
    for group in (waiting for waiting in snapshot.waiting if waiting.kind == GROUP):
        spread = group.strategy == "STRICT_SPREAD"
        asks = [fitting.as_one(group.asks)] if group.strategy == "STRICT_PACK" else group.asks
        asks = [Ask(ask.resources, count=ask.count) for ask in asks]
        left, used = fitting.pack(asks, rooms, spread)
        wanted += [] if spread and left else used
        wanted += [m.name for m in alive if _has_outstayed(snapshot, m, asks)]
    return set(wanted)


def _has_outstayed(snapshot: Snapshot, machine: MachineState, asks: Sequence[Ask]) -> bool:
    """Ray packs otherwise than we do: if it keeps a node that suits a bundle, that is why."""
    spec = snapshot.spec
    late_s = machine.idle_s - timeout_s(spec, machine.pool) - 2 * spec.update_interval_s
    if machine.is_head or late_s <= 0 or autoscaler_trouble(snapshot):
        return False
    return any(fitting.how_many_fit(ask, fitting.whole_node(machine)) for ask in asks)


def _boot(snapshot: Snapshot, machine: MachineState, is_needed: bool) -> Cause:
    if shown := machine.held_up or machine.untimed:
        code, text = shown.code, shown.text
    elif machine.boot_left_s is None:
        code, text = "never_joined", f"Ray has not started after {format_clock(machine.age_s)}"
    else:
        code, text = "booting", f"booting, {machine.boot_left_s:.0f} s to go"
    if is_needed or snapshot.spec.autoscaler is None:
        return Cause(code, text)
    rule = _WHILE_PENDING[snapshot.spec.autoscaler]
    return Cause("pending_unneeded", f"{text}; no demand needs it any more, but {rule}")


def _idle(snapshot: Snapshot, machine: MachineState) -> Cause:
    if machine.untimed:
        return autoscaler_trouble(snapshot) or machine.untimed
    limit_s = timeout_s(snapshot.spec, machine.pool)
    if (left_s := limit_s - machine.idle_s) > 0:
        return Cause("idle_timeout", f"idle, with {left_s:.0f} s left of its {limit_s:g} s timeout")
    if trouble := autoscaler_trouble(snapshot):
        return trouble
    return Cause(
        "overdue",
        f"idle for {machine.idle_s:.0f} s, past its {limit_s:g} s timeout; the autoscaler has "
        "not removed it",
    )
