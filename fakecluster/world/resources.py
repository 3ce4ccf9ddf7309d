"""Resource accounting in Ray's fixed point, device by device for accelerators."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

UNIT = 10_000
# Ray's unit-instance resources: a fraction must fit one device.
DEVICE_RESOURCES = frozenset({"GPU", "TPU", "neuron_cores", "NPU", "HPU", "RBLN"})

Amounts = tuple[tuple[str, int], ...]  # sorted by name, without zeros
DeviceShares = dict[str, dict[int, int]]  # resource -> device index -> amount


def to_amounts(resources: Mapping[str, float]) -> Amounts:
    fixed = ((name, round(amount * UNIT)) for name, amount in sorted(resources.items()))
    return tuple((name, amount) for name, amount in fixed if amount > 0)


def to_floats(amounts: Iterable[tuple[str, int]]) -> dict[str, float]:
    """Ray leaves out what is used up, and what a resumed task has overdrawn."""
    return {name: amount / UNIT for name, amount in amounts if amount > 0}


class Capacity:
    """What a node or a bundle has, and what of it is free."""

    __slots__ = ("devices", "free", "total")

    def __init__(self, total: Amounts, devices: DeviceShares | None = None) -> None:
        self.total = dict(total)
        self.free = dict(total)
        if devices is None:
            devices = {
                name: {
                    index: min(UNIT, amount - index * UNIT) for index in range(-(-amount // UNIT))
                }
                for name, amount in total
                if name in DEVICE_RESOURCES
            }
        self.devices = {name: dict(shares) for name, shares in devices.items()}

    def copy(self) -> Capacity:
        twin = Capacity(tuple(self.total.items()), self.devices)
        twin.free = dict(self.free)
        return twin

    def could_hold(self, need: Amounts) -> bool:
        total = self.total
        return all(total.get(name, 0) >= amount for name, amount in need)

    def fits(self, need: Amounts) -> bool:
        free = self.free
        for name, amount in need:
            if free.get(name, 0) < amount:
                return False
            if name in self.devices and self._pick_devices(name, amount) is None:
                return False
        return True

    def take(self, need: Amounts) -> DeviceShares:
        taken: DeviceShares = {}
        for name, amount in need:
            self.take_one(name, amount, taken)
        return taken

    def take_one(self, name: str, amount: int, taken: DeviceShares) -> None:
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

    def _pick_devices(self, name: str, amount: int) -> dict[int, int] | None:
        """Whole devices first, then the tightest fit (NodeResourceInstanceSet::TryAllocate)."""
        free = self.devices[name]
        whole, fraction = divmod(amount, UNIT)
        picked = dict.fromkeys([i for i, left in free.items() if left == UNIT][:whole], UNIT)
        if len(picked) < whole:
            return None
        if fraction:
            fitting = [i for i, left in free.items() if left >= fraction and i not in picked]
            if not fitting:
                return None
            picked[min(fitting, key=free.__getitem__)] = fraction
        return picked
