"""Resource accounting in Ray's fixed point, device by device for accelerators."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping

from fakecluster.errors import NotSimulated
from fakecluster.spec.pools import MAX_DEVICES, is_implicit

UNIT = 10_000

Amounts = tuple[tuple[str, int], ...]  # sorted by name, without zeros
DeviceShares = dict[str, dict[int, int]]  # resource -> device index -> amount


def to_amounts(resources: Mapping[str, float]) -> Amounts:
    fixed = ((name, round(amount * UNIT)) for name, amount in sorted(resources.items()))
    return tuple((name, amount) for name, amount in fixed if amount > 0)


def to_floats(amounts: Iterable[tuple[str, int]]) -> dict[str, float]:
    """Ray leaves out what is used up, and what a resumed task has overdrawn."""
    return {name: amount / UNIT for name, amount in amounts if amount > 0}


def split_into_devices(total: Amounts, names: Collection[str]) -> DeviceShares:
    for name, amount in total:
        if name in names and amount > MAX_DEVICES * UNIT:
            raise NotSimulated(f"A simulated node has at most {MAX_DEVICES:,} of {name}.")
    return {
        name: {index: min(UNIT, amount - index * UNIT) for index in range(-(-amount // UNIT))}
        for name, amount in total
        if name in names
    }


class Capacity:
    """What a node or a bundle has, and what of it is free.

    An implicit resource stands in `total` and `free` only while it is in use.
    """

    __slots__ = ("devices", "free", "total")

    def __init__(self, total: Amounts, devices: DeviceShares) -> None:
        self.total = dict(total)
        self.free = dict(total)
        self.devices = {name: dict(shares) for name, shares in devices.items()}

    def copy(self) -> Capacity:
        twin = Capacity(tuple(self.total.items()), self.devices)
        twin.free = dict(self.free)
        return twin

    def could_hold(self, need: Amounts) -> bool:
        return _covers(self.total, need)

    def seems_to_fit(self, need: Amounts) -> bool:
        """By the sums, which are all that a raylet looks at when it chooses a node."""
        return _covers(self.free, need)

    def fits(self, need: Amounts) -> bool:
        """Device by device, as when the work starts."""
        if not _covers(self.free, need):
            return False
        return not self.devices or all(
            self._pick_devices(name, amount) is not None
            for name, amount in need
            if name in self.devices
        )

    def take(self, need: Amounts) -> DeviceShares:
        taken: DeviceShares = {}
        for name, amount in need:
            self.take_one(name, amount, taken)
        return taken

    def take_one(self, name: str, amount: int, taken: DeviceShares) -> None:
        if name not in self.free:
            self.total[name] = self.free[name] = UNIT
        self.free[name] -= amount
        if name in self.devices:
            taken[name] = self._pick_devices(name, amount) or {}
            for index, share in taken[name].items():
                self.devices[name][index] -= share

    def give_back(self, need: Amounts, taken: DeviceShares) -> None:
        for name, amount in need:
            self.give_back_one(name, amount, taken)

    def give_back_one(self, name: str, amount: int, taken: DeviceShares) -> None:
        self.free[name] += amount
        if name in taken:
            for index, share in taken[name].items():
                self.devices[name][index] += share
        elif self.free[name] == UNIT and is_implicit(name):
            del self.total[name], self.free[name]

    def _pick_devices(self, name: str, amount: int) -> dict[int, int] | None:
        """Whole devices first, then the tightest fit (NodeResourceInstanceSet::TryAllocate)."""
        free = self.devices[name]
        whole, fraction = divmod(amount, UNIT)
        unused = (index for index, left in free.items() if left == UNIT)
        picked = dict.fromkeys(itertools.islice(unused, whole), UNIT)
        if len(picked) < whole:
            return None
        if fraction:
            fitting = [i for i, left in free.items() if left >= fraction and i not in picked]
            if not fitting:
                return None
            picked[min(fitting, key=free.__getitem__)] = fraction
        return picked


def _covers(stock: Mapping[str, int], need: Amounts) -> bool:
    for name, amount in need:
        if stock.get(name, 0) < amount and (name in stock or amount > UNIT * is_implicit(name)):
            return False
    return True
