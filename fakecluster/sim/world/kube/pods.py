"""A pod, and how the API server shows it."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any

from fakecluster.record.kubernetes import PodInfo
from fakecluster.sim.kernel.clock import Timer
from fakecluster.sim.world.cloud import CRASHED, FIRST_HEAD, Machine
from fakecluster.sim.world.nodes import Node
from fakecluster.spec.pools import Pool
from fakecluster.spec.quantities import parse_quantity

Manifest = dict[str, Any]
Resources = dict[str, dict[str, Any]]  # a container's limits and requests
RESIZABLE = {"cpu": "CPU", "memory": "memory"}  # with Ray's names for them


@dataclass
class BackOff:
    """How long the kubelet waits before it starts a container again, each time that it exits."""

    delay_s: float = 0
    started_s: float = 0

    def next_delay_s(self, now_s: float) -> float:
        """None at first, then 10 s, doubling up to 5 minutes. Ten good minutes forgive it all."""
        delay_s = 0 if now_s - self.started_s > 600 else self.delay_s
        self.delay_s, self.started_s = min(2 * delay_s or 10, 300), now_s + delay_s
        return delay_s


@dataclass(eq=False)
class Pod:
    """A pod, with the `pool` that it was made from. It is Pending until it has a `machine`."""

    name: str
    pool: Pool
    replica: str  # the hosts of one replica share this
    template: Manifest  # the spec in its group's template
    host_index: int = 0
    machine: Machine | None = None
    is_head: bool = False
    terminating: bool = False
    is_evicted: bool = False  # it is Terminating too, but Ray still drains in it
    restarts: int = 0
    probe: Timer | None = None  # until the liveness probe gives up on a raylet that has left
    killed_with: Node | None = None  # the node whose end the liveness probe has noticed
    back_off: BackOff = field(default_factory=BackOff)
    annotations: dict[str, str] = field(default_factory=dict)
    resize: Manifest | None = None  # the condition of a resize that has not ended

    def __post_init__(self) -> None:
        stated = self.template["containers"][0].get("resources", {})
        limits = stated.get("limits", {})
        # Each is replaced whole, and never edited, so that an older list of pods stays as it was.
        self.wanted: Resources = {"limits": limits, "requests": limits | stated.get("requests", {})}
        self.granted = self.wanted

    @property
    def restarts_in_place(self) -> bool:
        return bool(self.template.get("restartPolicy") != "Never")

    @property
    def has_exited(self) -> bool:
        """After a drain the container runs on, because `ray start --block` expects that exit."""
        node = self.machine.node if self.machine else None
        if node is None:
            return False
        return (node.death == CRASHED and node.silence is None) or node is self.killed_with

    @property
    def has_failed(self) -> bool:
        return self.has_exited and not self.restarts_in_place

    @property
    def phase(self) -> str:
        if self.has_failed:
            return "Failed"
        has_started = self.machine is not None and (self.machine.joined or self.name == FIRST_HEAD)
        return "Running" if has_started else "Pending"

    def manifest(self) -> Manifest:
        labels = {
            "ray.io/node-type": "head" if self.is_head else "worker",
            "ray.io/group": self.pool.name,
        }
        if "TPU" in self.pool.resources:  # GKE's TPU webhook adds it, not the operator
            labels["replicaIndex"] = self.replica
        metadata: Manifest = {"name": self.name, "labels": labels, "annotations": self.annotations}
        if self.terminating or self.is_evicted:
            metadata["deletionTimestamp"] = "set"  # Ray asks only whether there is one
        status: Manifest = {"phase": (phase := self.phase)}
        if self.machine is not None:
            runs = phase == "Running" and not self.has_exited
            state = "terminated" if self.has_failed else "running" if runs else "waiting"
            container = {"name": "ray", "state": {state: {}}, "resources": self.granted}
            status["podIP"], status["containerStatuses"] = self.machine.node.ip, [container]
            status["conditions"] = [self.resize] if self.resize else []
        spec = {"containers": [{"name": "ray", "resources": self.wanted}]}
        return {"metadata": metadata, "spec": spec, "status": status}

    def info(self) -> PodInfo:
        size = size_of(self.granted)
        return PodInfo(
            name=self.name,
            group=self.pool.name,
            phase="Terminating" if self.terminating or self.is_evicted else self.phase,
            restarts=self.restarts,
            cpus=size.get("CPU"),
            memory=int(size["memory"]) if "memory" in size else None,
            resize=self.resize.get("reason", "InProgress") if self.resize else "",
            annotations=copy.copy(self.annotations),
        )


def size_of(resources: Resources) -> dict[str, float]:
    """A container's CPU and memory, by Ray's names: its limit, or else its request."""
    stated = resources["requests"] | resources["limits"]
    return {ray: parse_quantity(stated[name]) for name, ray in RESIZABLE.items() if name in stated}
