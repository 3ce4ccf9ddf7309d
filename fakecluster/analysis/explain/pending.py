"""The cause of each demand that waits."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from fakecluster.analysis.explain import fitting, shapes
from fakecluster.analysis.explain.fitting import Room
from fakecluster.analysis.explain.stores import wait_for_store
from fakecluster.analysis.explain.supply import Supply, autoscaler_trouble
from fakecluster.analysis.explain.views import undeclared
from fakecluster.record.explanation import Cause, PendingDemand, on_behalf_of, some_of
from fakecluster.record.snapshot import ALIVE, BOOTING, GROUP, JOB, REQUEST, Ask, Snapshot, Waiting
from fakecluster.spec.labels import as_expressions
from fakecluster.spec.pools import Pool, is_implicit
from fakecluster.spec.system import SystemSettings
from fakecluster.spec.units import format_clock

# Of the pools that have the right shape, the one whose obstacle comes first is the main cause.
_MOST_TELLING = (
    "launch_failed",
    "launch_lost",
    "never_joined",
    "throttled",
    "booting",
    "not_launched",
    "cluster_max",
    "pool_max",
    "no_autoscaler",
)
# By whether there are node updaters: v2's limit on a boot, its variable and its default.
_BOOT_LIMITS = {
    False: ("allocation", "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S", 3600),
    True: ("install", "RAY_AUTOSCALER_RECONCILE_RAY_INSTALL_STATUS_TIMEOUT_S", 1800),
}
_GREEDY = Cause(
    "greedy_placement",
    "the live nodes have room in total, so the autoscaler sees no need to launch; but the GCS "
    "places one bundle after another, and finds no place for the last",
)


class PendingWork:
    """Demands take the room on booting nodes, those first that the fewest pools could hold."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        pools = tuple(map(snapshot.spec.as_grown, snapshot.spec.pools))
        self._spec = spec = dataclasses.replace(snapshot.spec, pools=pools)
        self._supply = Supply(snapshot)
        self._machines = {machine.name: machine for machine in snapshot.machines}
        usable = [m for m in snapshot.machines if m.state in (ALIVE, BOOTING)]
        self._usable = sorted(usable, key=lambda m: (m.state == BOOTING, m.boot_left_s is None))
        self._free = {
            m.name: Room(m.name, fitting.grown(m, m.available), m.labels) for m in self._usable
        }
        # A live node has more than its pool says: its memory, its address and its id.
        self._kinds = [
            *(Room(m.pool, fitting.grown(m, m.resources), m.labels) for m in usable),
            *map(fitting.empty_node, spec.pools),
        ]
        self.awaited: set[str] = set()  # the machines that some demand counts on

    def explain_all(self) -> tuple[PendingDemand, ...]:
        waiting = self._snapshot.waiting
        order = sorted(range(len(waiting)), key=lambda at: self._choice(waiting[at]))
        explained = {at: self._explain(waiting[at]) for at in order}
        return tuple(filter(None, (explained[at] for at in range(len(waiting)))))

    def _choice(self, waiting: Waiting) -> tuple[int, bool]:
        nodes = map(fitting.empty_node, self._spec.pools)
        able = sum(all(fitting.how_many_fit(ask, node) for ask in waiting.asks) for node in nodes)
        return able, waiting.kind != GROUP

    def _explain(self, waiting: Waiting) -> PendingDemand | None:
        """None for a `request_resources` that is met."""
        if cause := wait_for_store(self._snapshot, waiting) or _own_cause(waiting):
            return _demand(waiting, waiting.asks[0], cause, {})
        asks = [fitting.as_one(waiting.asks)] if waiting.strategy == "STRICT_PACK" else waiting.asks
        if waiting.kind == REQUEST and self._spec.autoscaler == "v1":
            asks = [Ask(ask.resources, count=ask.count) for ask in asks]
        for ask in asks:
            if cause := self._pinned(ask):
                return _demand(waiting, ask, cause, {})
            if cause := shapes.why_nothing_fits(ask, self._kinds):
                if hidden := undeclared(self._snapshot, ask):
                    return _demand(waiting, ask, hidden, {})
                return _demand(waiting, ask, self._with_remark(waiting, cause), self._pools(ask))
        if not waiting.is_reported and self._could_launch(asks[0]):
            return _demand(waiting, asks[0], self._unreported(waiting), self._pools(asks[0]))
        rooms, spread = self._rooms(waiting), waiting.strategy == "STRICT_SPREAD"
        live = [
            Room(m.name, dict(m.available), m.labels) if m.growth else room
            for room in rooms
            if (m := self._machines[room.name]).state == ALIVE
        ]
        if waiting.kind == GROUP and fitting.fits_somehow(asks, live, spread):
            self.awaited.update(fitting.pack(asks, live, spread)[1])
            return _demand(waiting, asks[0], _GREEDY, {})
        if waiting.kind == REQUEST and fitting.fits_somehow(asks, rooms[: len(live)], False):
            return None
        before = [room.copy() for room in rooms] if waiting.kind == GROUP else []
        left, used = fitting.pack(asks, rooms, spread)
        booting = [name for name in used if self._machines[name].state == BOOTING]
        if not left and not booting:
            if waiting.kind == REQUEST:
                return None
            if growing := [name for name in used if self._machines[name].growth]:
                self.awaited.update(used)
                cause = Cause("resizing", f"it fits once v2 has resized {some_of(growing)}")
                return _demand(waiting, asks[0], autoscaler_trouble(self._snapshot) or cause, {})
        ask = (left or asks)[0]
        pools = self._pools(ask)
        if booting and not left:
            cause = self._boot_cause(booting)
            coming = {self._machines[name].pool for name in booting}
            pools |= {name: cause for name in pools if name in coming}
            pools = _without_untried(pools)
        else:
            hopeless = self._too_many(waiting, left)
            hopeless = hopeless and (undeclared(self._snapshot, ask) or hopeless)
            cause = hopeless or self._main_obstacle(waiting, ask, pools)
            if hopeless:
                self._free.update((room.name, room) for room in before)
                used = booting if self._spec.autoscaler == "v1" else []  # v1 launches for part
                pools = _without_untried(pools)
            elif booting:
                also = self._boot_cause(booting)
                code = cause.code if also.code == "booting" else also.code
                cause = also if also == cause else Cause(code, f"{also}; for the rest, {cause}")
        self.awaited.update(booting if waiting.kind == REQUEST and used else used)
        return _demand(waiting, ask, cause, pools)

    def _pinned(self, ask: Ask) -> Cause | None:
        """Only one node has the resource that is named after its address."""
        for name in (n for n in ask.resources if n.startswith("node:") and not is_implicit(n)):
            for machine in (m for m in self._usable if name in m.resources):
                lacks = [
                    f"{machine.resources.get(each, 0):g} of the {amount:g} {each}"
                    for each, amount in ask.resources.items()
                    if amount > machine.resources.get(each, 0) and not is_implicit(each)
                ]
                if lacks:
                    text = f"{name} ties it to {machine.name}, which has {some_of(lacks)}"
                    return Cause("node_affinity", text)
        return None

    def _could_launch(self, ask: Ask) -> bool:
        return any(cause.code == "not_launched" for cause in self._pools(ask).values())

    def _unreported(self, waiting: Waiting) -> Cause:
        setting, what = "max_resource_shapes_per_load_report", "kinds of work from one node"
        if waiting.kind == GROUP:
            setting, what = "max_placement_group_load_report_size", "pending groups"
        limit = getattr(SystemSettings.read(self._spec.system_config), setting)
        return Cause(
            "unreported",
            f"the autoscaler is told of at most {limit:,} {what} ({setting}), and this is past "
            "the limit; what no live node could hold comes last",
        )

    def _rooms(self, waiting: Waiting) -> list[Room]:
        if waiting.kind == REQUEST:  # it counts whole nodes, busy or not
            return [fitting.whole_node(m) for m in self._usable]
        barred = waiting.placed_on if waiting.strategy == "STRICT_SPREAD" else ()
        return [
            self._free[m.name] if m.state == BOOTING or m.growth else self._free[m.name].copy()
            for m in self._usable
            # A group waits for all its bundles; other work would have taken room on a live node.
            if m.name not in barred and (m.state == BOOTING or m.growth or waiting.kind == GROUP)
        ]

    def _pools(self, ask: Ask) -> dict[str, Cause]:
        causes = {}
        for pool in self._spec.pools:
            misfit = shapes.misfit(ask, fitting.empty_node(pool))
            if misfit and self._spec.autoscaler is None:
                live = (room for room in self._kinds if room.name == pool.name)
                misfit = None if any(fitting.how_many_fit(ask, r) for r in live) else misfit
            causes[pool.name] = misfit or self._supply.obstacle(pool)
        return causes

    def _boot_cause(self, names: Sequence[str]) -> Cause:
        machines = [self._machines[name] for name in names]
        verb = "is" if len(names) == 1 else "are"
        if held_up := next((machine.held_up for machine in machines if machine.held_up), None):
            return held_up
        if any(machine.untimed for machine in machines):
            return Cause("booting", f"{some_of(names)} {verb} booting")
        stuck = [
            m for m in machines if m.boot_left_s is None and m.age_s >= self._usual_boot_s(m.pool)
        ]
        if stuck:
            return Cause(
                "never_joined",
                f"Ray has not started on {some_of([m.name for m in stuck])} after "
                f"{format_clock(stuck[0].age_s)}, and the autoscaler still counts on it",
            )
        left_s = max(
            self._usual_boot_s(m.pool) - m.age_s if m.boot_left_s is None else m.boot_left_s
            for m in machines
        )
        limit, variable, default_s = _BOOT_LIMITS[self._spec.has_updaters]
        limit_s = float(self._spec.autoscaler_env.get(variable, default_s))
        boot_s = min(m.age_s + (m.boot_left_s or 0) for m in machines)
        if self._spec.autoscaler == "v2" and boot_s > limit_s + self._spec.update_interval_s:
            return Cause(
                "booting",
                f"{some_of(names)} {verb} booting, which takes {boot_s:.0f} s, but v2 gives up on "
                f"a machine at its {limit} timeout of {limit_s:.0f} s",
            )
        return Cause("booting", f"{some_of(names)} {verb} booting, {left_s:.0f} s to go")

    def _usual_boot_s(self, pool: str) -> float:
        return next((each.boot_s for each in self._spec.pools if each.name == pool), 0)

    def _too_many(self, waiting: Waiting, left: Sequence[Ask]) -> Cause | None:
        """For demands that are met whole or not at all, and that the maxima rule out."""
        supply, spread = self._supply, waiting.strategy == "STRICT_SPREAD"
        is_whole = waiting.kind == GROUP or (waiting.kind, self._spec.autoscaler) == (REQUEST, "v2")
        if not (is_whole and left) or waiting.strategy == "STRICT_PACK":
            return None
        allowed = [(pool, supply.launches_left(pool)) for pool in self._spec.pools]
        over = fitting.pack_into_new_nodes(left, allowed, supply.launches_left(), spread)
        if not over:
            return None
        wanted = fitting.total(waiting.asks)
        fit = f"only {wanted - fitting.total(over):,} of its {wanted:,} bundles"
        limits = self._limits(over[0])
        if waiting.kind == REQUEST:
            text = f"{fit} fit {limits}"
            return self._with_remark(waiting, Cause("request_too_large", text))
        if spread:
            text = f"STRICT_SPREAD needs a node for each bundle, and {fit} find one {limits}"
            return Cause("cannot_spread", text)
        text = f"a group is placed whole, and {fit} find room {limits}"
        return Cause("group_too_large", text + self._shortfall(waiting, allowed))

    def _shortfall(self, waiting: Waiting, allowed: Sequence[tuple[Pool, int]]) -> str:
        """In total, with every node that could still be launched."""
        short = []
        for name in dict.fromkeys(name for ask in waiting.asks for name in ask.resources):
            wanted = sum(ask.resources.get(name, 0) * ask.count for ask in waiting.asks)
            free = sum(m.available.get(name, 0) for m in self._usable)
            free += sum(pool.ray_resources.get(name, 0) * count for pool, count in allowed)
            if wanted > free and name != "memory":  # a pool need not state its memory
                short.append(f"{wanted - free:g} {name}")
        return f"; it is short of {some_of(short)}" if short else ""

    def _limits(self, ask: Ask) -> str:
        spec, supply = self._spec, self._supply
        if spec.autoscaler is None:
            return "on a cluster with no autoscaler"
        pools = [pool for pool in spec.pools if not shapes.misfit(ask, fitting.empty_node(pool))]
        if supply.launches_left() < sum(map(supply.launches_left, pools)):
            return f"within the cluster's max_workers={spec.worker_limit}"
        maxima = [f'max_workers={pool.max_workers} of pool "{pool.name}"' for pool in pools]
        return f"within {some_of(maxima)}" if maxima else "on the nodes that are up"

    def _with_remark(self, waiting: Waiting, cause: Cause) -> Cause:
        if (waiting.kind, self._spec.autoscaler) != (REQUEST, "v2"):
            return cause
        remark = "v2 finds the whole request infeasible and launches nothing for it"
        return Cause(cause.code, f"{remark}: {cause}")

    def _main_obstacle(self, waiting: Waiting, ask: Ask, pools: Mapping[str, Cause]) -> Cause:
        obstacles = [cause for cause in pools.values() if cause.code in _MOST_TELLING]
        if not obstacles:
            return undeclared(self._snapshot, ask) or self._only_live_nodes(ask, pools)
        cause = min(obstacles, key=lambda each: _MOST_TELLING.index(each.code))
        untried = [f'"{name}"' for name, each in pools.items() if each.code == "not_launched"]
        if cause.code in ("launch_failed", "launch_lost") and untried:
            stubborn = f"the autoscaler keeps to that pool, and has not tried {some_of(untried)}"
            return Cause(cause.code, f"{cause}; {stubborn}")
        if cause.code in ("not_launched", "cluster_max") and self._misleads_v1(ask):
            return Cause(
                "selector_ignored",
                "v1 ignores label selectors, so it counts on nodes that lack these labels; use v2, "
                "or a custom resource",
            )
        is_refused = waiting.kind == REQUEST and self._snapshot.autoscaler.refuses_request
        if cause.code == "not_launched" and is_refused:
            text = "larger nodes could meet it, but v2 fills the maxima with the tightest fit"
            return self._with_remark(waiting, Cause("request_refused", text))
        if cause.code == "not_launched":
            split = None if waiting.kind in (GROUP, REQUEST) else self._fragmented(ask)
            return autoscaler_trouble(self._snapshot) or split or cause
        return cause

    def _fragmented(self, ask: Ask) -> Cause | None:
        for machine in self._usable:
            if machine.state == ALIVE and fitting.how_many_fit(ask, self._free[machine.name]):
                return Cause(
                    "fragmented",
                    f"{machine.name} has enough free in total, so the autoscaler sees no need to "
                    "launch; but it is split over devices that are partly in use",
                )
        return None

    def _misleads_v1(self, ask: Ask) -> bool:
        plain = dataclasses.replace(ask, selectors=((),))
        return self._spec.autoscaler == "v1" and any(
            fitting.how_many_fit(plain, room) and not fitting.selects(ask, room.labels)
            for room in self._kinds
        )

    def _only_live_nodes(self, ask: Ask, pools: Mapping[str, Cause]) -> Cause:
        if any(cause.code == "memory_unknown" for cause in pools.values()):
            return Cause(
                "memory_unknown",
                "no live node has the memory free, and the autoscaler launches nothing for it "
                "from a pool that does not say how much memory it has",
            )
        able = [m.name for m in self._usable if fitting.how_many_fit(ask, fitting.whole_node(m))]
        return Cause("busy", f"only {some_of(able)} can hold it, and has no room now")


def _without_untried(pools: Mapping[str, Cause]) -> dict[str, Cause]:
    """Where one more node would not help, it misleads to say that a pool could add one."""
    return {name: cause for name, cause in pools.items() if cause.code != "not_launched"}


def _own_cause(waiting: Waiting) -> Cause | None:
    """What no launch would change."""
    if waiting.group:
        group = f"placement group {waiting.group}"
        if waiting.group_state == "CREATED":
            return Cause("bundle_full", f"its bundles in {group} have no room")
        state = "was removed" if waiting.group_state == "REMOVED" else "is not placed"
        return Cause("group_not_placed", f"{group} {state}")
    if waiting.capped_on:
        return Cause(
            "worker_cap",
            f"{waiting.capped_on} has as many tasks of this function as CPUs for them, blocked in "
            "ray.get or ray.wait; it waits longer before each further one, and the rest are demand",
        )
    if waiting.passed_over_on and waiting.room_on:
        return Cause(
            "fair_share",
            f"it is queued at {waiting.passed_over_on}, where its function runs more than its "
            f"share and other work waits, so it is not given the room on {waiting.room_on}",
        )
    if waiting.split_on and waiting.room_on:
        return Cause(
            "fragmented",
            f"Ray chose {waiting.split_on}, which has enough free in total, but split over devices "
            f"that are partly in use; it waits there, though {waiting.room_on} has room",
        )
    if waiting.pinned_to:
        text = f"its node affinity ties it to {waiting.pinned_to}, which has no room"
        return Cause("node_affinity", text)
    if waiting.room_on and waiting.kind != JOB:
        return Cause("not_placed", f"{waiting.room_on} has room, but has not been given it")
    if waiting.room_on:
        text = f"{waiting.room_on} has room, but the order of jobs puts another first"
        return Cause("job_order", text)
    if waiting.has_label_strategy:
        return Cause(
            "selector_ignored",
            "no node with room meets its NodeLabelSchedulingStrategy, of which the autoscaler is "
            "not told; use label_selector",
        )
    return None


def _demand(waiting: Waiting, ask: Ask, cause: Cause, pools: dict[str, Cause]) -> PendingDemand:
    bundles = some_of([f"{each.count:,} x {shapes.ask_text(each)}" for each in waiting.asks])
    names = some_of(waiting.names)
    if waiting.kind == GROUP:
        summary = f"placement group {names} ({waiting.strategy}): {bundles}"
    elif waiting.kind == REQUEST:
        summary = f"{'a request' if waiting.requesters else 'request_resources'}: {bundles}"
    elif not names:
        summary = f"{bundles}: tasks or actors"
    else:
        summary = f"{bundles}: {waiting.kind}{'s' * (ask.count > 1)} {names}"
    return PendingDemand(
        kind=waiting.kind,
        summary=summary + on_behalf_of(waiting.requesters),
        count=fitting.total(waiting.asks),
        names=waiting.names,
        resources=dict(ask.resources),
        label_selector=as_expressions(ask.selectors[0]),
        cause=cause,
        pools=pools,
    )
