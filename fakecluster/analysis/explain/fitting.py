"""First-fit packing of what is asked for, into nodes that exist or could be launched."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fakecluster.record.snapshot import Ask, MachineState
from fakecluster.spec import labels
from fakecluster.spec.pools import Pool, is_implicit

_ROUNDING = 1e-6  # Ray counts in ten-thousandths
_MOST_BUNDLES_SEARCHED = 16
_MOST_TRIES = 200


@dataclass
class Room:
    """What is still free on one node."""

    name: str
    free: dict[str, float]
    labels: Mapping[str, str]

    def has(self, resource: str) -> float:
        return self.free.get(resource, is_implicit(resource))

    def copy(self) -> Room:
        return Room(self.name, dict(self.free), self.labels)


def empty_node(pool: Pool) -> Room:
    return Room(pool.name, pool.ray_resources, pool.labels)


def whole_node(machine: MachineState) -> Room:
    return Room(machine.name, grown(machine, machine.resources), machine.labels)


def grown(machine: MachineState, amounts: Mapping[str, float]) -> dict[str, float]:
    """The amounts with what a resize may yet add to the machine."""
    return {**amounts, **{name: amounts.get(name, 0) + x for name, x in machine.growth.items()}}


def selects(ask: Ask, node_labels: Mapping[str, str]) -> bool:
    return any(labels.matches(selector, node_labels) for selector in ask.selectors)


def how_many_fit(ask: Ask, room: Room) -> int:
    if not selects(ask, room.labels):
        return 0
    shares = (room.has(name) / amount for name, amount in ask.resources.items())
    return min([ask.count, *(math.floor(share + _ROUNDING) for share in shares)])


def pack(asks: Sequence[Ask], rooms: Iterable[Room], spread: bool) -> tuple[list[Ask], list[str]]:
    """Fill the rooms, with one item each if `spread`. Returns what is left, and the rooms used."""
    left, used = list(asks), []
    for room in rooms:
        if not left:
            break
        taken = 0
        for position, ask in enumerate(left):
            count = min(how_many_fit(ask, room), 1 - taken if spread else ask.count)
            if count > 0:
                taken += count
                left[position] = dataclasses.replace(ask, count=ask.count - count)
                for name, amount in ask.resources.items():
                    room.free[name] = room.has(name) - amount * count
        if taken:
            used.append(room.name)
            left = [ask for ask in left if ask.count]
    return left, used


def pack_into_new_nodes(
    asks: Sequence[Ask], allowed: Sequence[tuple[Pool, int]], limit: int, spread: bool
) -> list[Ask]:
    """What is left after at most `limit` launches, and at most so many from each pool."""

    def choices(ask: Ask) -> int:
        return sum(count for pool, count in allowed if how_many_fit(ask, empty_node(pool)))

    left = sorted(asks, key=lambda ask: (choices(ask), -sum(ask.resources.values())))
    spare = {pool.name: count for pool, count in allowed}
    for _ in range(limit):
        tries = [
            (pack(left, [empty_node(pool)], spread)[0], pool.name)
            for pool, _ in allowed
            if left
            and spare[pool.name] > 0
            and any(how_many_fit(a, empty_node(pool)) for a in left)
        ]
        if not tries:
            break
        left, name = min(tries, key=lambda attempt: total(attempt[0]))
        spare[name] -= 1
    return left


def fits_somehow(asks: Sequence[Ask], rooms: Sequence[Room], spread: bool) -> bool:
    """Whether a short search finds a place for every bundle."""
    asks = sorted(asks, key=lambda ask: -sum(ask.resources.values()))  # the hardest first
    if total(asks) > _MOST_BUNDLES_SEARCHED:
        return not pack(asks, [room.copy() for room in rooms], spread)[0]
    bundles = [dataclasses.replace(ask, count=1) for ask in asks for _ in range(ask.count)]
    tries = iter(range(_MOST_TRIES))

    def place(left: list[Ask], rooms: list[Room]) -> bool:
        for position, room in enumerate(rooms if left else ()):
            if how_many_fit(left[0], room) and next(tries, None) is not None:
                pack(left[:1], [filled := room.copy()], spread)
                others = [*rooms[:position], *rooms[position + 1 :]]
                if place(left[1:], others if spread else [filled, *others]):
                    return True
        return not left

    return place(bundles, [r for r in rooms if any(how_many_fit(ask, r) for ask in asks)])


def total(asks: Iterable[Ask]) -> int:
    return sum(ask.count for ask in asks)


def as_one(asks: Sequence[Ask]) -> Ask:
    """All the bundles of a STRICT_PACK group, which share a node."""
    resources: dict[str, float] = {}
    for ask in asks:
        for name, amount in ask.resources.items():
            resources[name] = resources.get(name, 0) + amount * ask.count
    constraints = dict.fromkeys(constraint for ask in asks for constraint in ask.selectors[0])
    return Ask(resources, (tuple(constraints),))
