"""What can go wrong, as data. A backend gives each fault its effect.

Where a fault takes a `pool`, None means every pool. A `node_id` is a node's id or its name,
such as "gpu-1".
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fakecluster.errors import unknown_name
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.spec.units import is_amount


@dataclass(frozen=True)
class Fault:
    """The base of all faults."""

    def __post_init__(self) -> None:
        for setting in dataclasses.fields(self):
            value = getattr(self, setting.name)
            numeric = str(setting.type).startswith(("int", "float"))
            left_out = value is None and setting.default is None
            if numeric and not left_out and not is_amount(value):
                raise ValueError(
                    f"{type(self).__name__}: {setting.name} must be a number of 0 or more, "
                    f"not {value!r}."
                )


@dataclass(frozen=True)
class Stockout(Fault):
    """The cloud refuses every launch with Ray's NodeLaunchException."""

    pool: str | None = None
    reason: str = "InsufficientInstanceCapacity"


@dataclass(frozen=True)
class Quota(Fault):
    """The cloud refuses launches beyond `max_nodes` running workers."""

    pool: str | None
    max_nodes: int


@dataclass(frozen=True)
class SlowLaunch(Fault):
    """Nodes launched meanwhile take `extra_s` longer to boot."""

    pool: str | None
    extra_s: float


@dataclass(frozen=True)
class LostLaunch(Fault):
    """The cloud accepts launches and then forgets them: no instance appears."""

    pool: str | None = None


@dataclass(frozen=True)
class NeverJoins(Fault):
    """Instances launched meanwhile run, but Ray never starts on them."""

    pool: str | None = None


@dataclass(frozen=True)
class FailedTermination(Fault):
    """The cloud keeps instances it is asked to end: with an error, or `silently`."""

    pool: str | None = None
    silently: bool = False


@dataclass(frozen=True)
class Crash(Fault):
    """A node dies without warning. With `keep_instance`, only Ray dies and the machine stays."""

    node_id: str
    keep_instance: bool = False


@dataclass(frozen=True)
class Preempt(Fault):
    """A node is drained for preemption, and the cloud takes it `notice_s` later."""

    node_id: str
    notice_s: float = 0


@dataclass(frozen=True)
class Evict(Fault):
    """Kubernetes deletes a pod, which gets SIGTERM and its grace period. Its machine stays."""

    node_id: str


@dataclass(frozen=True)
class SilentNode(Fault):
    """A worker freezes. It stays listed until it is healed, or Ray's health checks give up."""

    node_id: str


@dataclass(frozen=True)
class MemoryPressure(Fault):
    """This `fraction` of a node's memory is taken, by something that no kill frees.

    With `used_by`, each task, actor class or job of that name takes so much while it runs there.
    """

    node_id: str
    fraction: float = 1
    used_by: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fraction > 1:
            raise ValueError(
                f"MemoryPressure: fraction must be from 0 to 1, not {self.fraction:g}."
            )


@dataclass(frozen=True)
class AutoscalerRestart(Fault):
    """The autoscaler loses what it held in memory, and starts again after `down_s`.

    With `at_call`, it dies in the middle of a round: just before that one of its next calls to
    launch, to terminate or to write to Kubernetes, counting from 1.
    """

    down_s: float = 0
    at_call: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.at_call is not None and not (isinstance(self.at_call, int) and self.at_call):
            raise ValueError(f"AutoscalerRestart: at_call counts from 1, not {self.at_call!r}.")


@dataclass(frozen=True)
class StaleReports(Fault):
    """The GCS tells the autoscaler what was true `lag_s` ago: everything, or `demand_only`."""

    lag_s: float
    demand_only: bool = False


@dataclass(frozen=True)
class ConfigChange(Fault):
    """The autoscaler's configuration is edited while it runs. Healing reverts the edit.

    `pools` maps a pool's name to new settings (`{"max_workers": 2}`), to a new Pool, or to None
    to remove it.
    """

    pools: Mapping[str, Mapping[str, Any] | Pool | None] = field(default_factory=dict)
    max_workers: int | None = None
    idle_timeout_s: float | None = None
    upscaling_speed: float | None = None

    def applied_to(self, spec: ClusterSpec) -> ClusterSpec:
        """The cluster as it is after the edit."""
        pools = {pool.name: pool for pool in spec.pools}
        for name, change in self.pools.items():
            if isinstance(change, Pool):
                pools[name] = dataclasses.replace(change, name=name)
            elif change is None:
                pools.pop(spec.pool(name).name, None)
            else:
                known = [each.name for each in dataclasses.fields(Pool) if each.name != "name"]
                for setting in change:
                    if setting not in known:
                        raise unknown_name("pool setting", setting, known)
                pools[name] = dataclasses.replace(spec.pool(name), **change)
        settings: dict[str, Any] = {
            name: getattr(self, name)
            for name in ("max_workers", "idle_timeout_s", "upscaling_speed")
            if getattr(self, name) is not None
        }
        return dataclasses.replace(spec, pools=tuple(pools.values()), **settings)


@dataclass(frozen=True)
class SetReplicas(Fault):
    """Someone sets a KubeRay group's `replicas` by hand, and names no pod for deletion."""

    pool: str
    replicas: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.replicas, int):
            raise ValueError(f"SetReplicas: replicas must be whole, not {self.replicas!r}.")


@dataclass(frozen=True)
class ApiError(Fault):
    """Kubernetes answers the autoscaler's calls with an HTTP error: one in `every` so many."""

    status: int = 500
    writes_only: bool = False
    every: int = 1

    def __post_init__(self) -> None:
        if not (isinstance(self.every, int) and self.every >= 1):
            raise ValueError(f"ApiError: every must be 1 or more, not {self.every!r}.")
        if self.status not in range(400, 600):
            raise ValueError(f"ApiError: status must be from 400 to 599, not {self.status!r}.")


@dataclass(frozen=True)
class ApiTimeout(Fault):
    """The autoscaler's calls to Kubernetes time out. With `applied`, writes still take effect."""

    writes_only: bool = False
    applied: bool = False


@dataclass(frozen=True)
class StalePodList(Fault):
    """Kubernetes lists the pods for the autoscaler as they were `lag_s` ago."""

    lag_s: float


@dataclass(frozen=True)
class DeferredResize(Fault):
    """Other pods fill the machine, so a pod's requests can grow only to `cpus` and `memory`.

    `memory` is in bytes. With neither, a pod cannot grow at all.
    """

    pool: str | None = None
    cpus: float | None = None
    memory: float | None = None


@dataclass(frozen=True)
class InfeasibleResize(Fault):
    """As DeferredResize, but the machine itself is too small, so the kubelet does not retry."""

    pool: str | None = None
    cpus: float | None = None
    memory: float | None = None


@dataclass(frozen=True)
class StuckResize(Fault):
    """A resize stays in progress, and so times out; or it fails at once, `with_error`."""

    pool: str | None = None
    with_error: bool = False


@dataclass(frozen=True)
class PreemptionRate(Fault):
    """Workers are preempted at seeded random times, `per_node_hour` on average."""

    pool: str | None
    per_node_hour: float
    notice_s: float = 0


@dataclass(frozen=True)
class BootJitter(Fault):
    """Each launch takes a seeded random time longer, up to `max_extra_s`."""

    pool: str | None
    max_extra_s: float


@dataclass(frozen=True)
class SlowNode(Fault):
    """Training ranks on the node compute `factor` times slower."""

    node_id: str
    factor: float = 2


@dataclass(frozen=True)
class SlowLink(Fault):
    """Training ranks on the node exchange data with other nodes `factor` times slower."""

    node_id: str
    factor: float = 2


ENDING_A_NODE = (Crash, Preempt, Evict)
OF_RESIZING = (DeferredResize, InfeasibleResize, StuckResize)
OF_KUBERNETES = (Evict, SetReplicas, ApiError, ApiTimeout, StalePodList, *OF_RESIZING)
