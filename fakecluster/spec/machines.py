"""The machines that a cloud sells, and how a group's pods are packed onto them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

ON_DEMAND, SPOT = "on-demand", "spot"
KARPENTER, CLUSTER_AUTOSCALER = "karpenter", "cluster-autoscaler"
# How long each keeps an empty machine by default. Karpenter waits for its next loop, checks again
# 15 s later, and drains for 5 s.
MACHINE_IDLE_S = {KARPENTER: 25.0, CLUSTER_AUTOSCALER: 600.0}
POD_START_S = 10.0
GPU_DEVICE = "nvidia.com/gpu"
RAY_NAME_OF = {"cpu": "CPU", "memory": "memory", GPU_DEVICE: "GPU"}

Thousandths = Mapping[str, int]  # by Kubernetes' names for resources, such as cpu and pods


@dataclass(frozen=True, kw_only=True)
class Offering:
    """What a pool buys from its cloud. Equal offerings have the same price."""

    instance_type: str = ""
    market: str = ON_DEMAND
    region: str = ""
    gpus: float = 0
    gpu_model: str = ""
    has_added_gpus: bool = False  # they are attached to the type, and are no part of it
    description: str = ""  # without an instance type: all else that the file says of the machine
    zones: tuple[str, ...] = field(default=(), compare=False)

    @property
    def name(self) -> str:
        """As --price and --machine write it, such as `g5.xlarge:spot`."""
        return self.instance_type + (f":{self.market}" if self.market != ON_DEMAND else "")


@dataclass(frozen=True)
class MachineType:
    """A kind of machine under pods: its whole `size`, and the `room` that the system leaves."""

    name: str  # that of its offering
    size: Thousandths
    room: Thousandths


@dataclass(frozen=True, kw_only=True)
class Packing:
    """What one pod of a group asks of which machines."""

    machine_type: MachineType
    requests: Thousandths
    labels: frozenset[str]  # what else its machine must be, by node selectors and affinity
    read: Mapping[str, float]  # the pool's resources in the file

    def requests_at(self, resources: Mapping[str, float]) -> dict[str, int]:
        """The requests of a pod of the pool, whose resources may have been edited since."""
        edited = {
            name: round(resources.get(ray_name, 0) * 1000)
            for name, ray_name in RAY_NAME_OF.items()
            if resources.get(ray_name, 0) != self.read.get(ray_name, 0)
        }
        return {**self.requests, **edited}

    def pods_per_machine(self, resources: Mapping[str, float]) -> int:
        room, requests = self.machine_type.room, self.requests_at(resources)
        return min(room.get(name, 0) // amount for name, amount in requests.items() if amount)


def format_amount(name: str, amount: float) -> str:
    """For a message. `amount` is in thousandths."""
    is_bytes = name.endswith(("memory", "storage"))
    return f"{amount / 1000 / 2**30:,.4g}Gi" if is_bytes else f"{amount / 1000:,.10g}"


def shortfall(machine_type: MachineType, requests: Thousandths) -> str | None:
    """Why even an empty machine cannot hold such a pod, if it cannot."""
    for name, amount in requests.items():
        if amount > (room := machine_type.room.get(name, 0)):
            asked, whole, left = (
                format_amount(name, each) for each in (amount, machine_type.size.get(name, 0), room)
            )
            has = whole if whole == left else f"{whole}, of which {left} is for pods"
            return f'requests {asked} of {name}, and "{machine_type.name}" has {has}'
    return None
