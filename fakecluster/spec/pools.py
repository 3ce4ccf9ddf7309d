"""Node pools, and the cluster that they make up."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from fakecluster.errors import unknown_name
from fakecluster.spec.machines import CLUSTER_AUTOSCALER, MACHINE_IDLE_S, POD_START_S, Packing
from fakecluster.spec.ray_job import RayJob
from fakecluster.spec.system import SystemSettings
from fakecluster.spec.units import is_amount, parse_bytes

HEAD_POOL = "ray.head.default"
AUTOSCALERS = ("v1", "v2")
UNBOUNDED = 2**31 - 1  # KubeRay's default maxReplicas
DEFAULT_DELAYS = {"worker_start_s": 0.0, "install_s": 10.0}
MAX_NODES = 10_000  # at once, in one simulated cluster
MAX_DEVICES = 10_000  # of one kind on one node, since each is accounted for by itself
MIN_STORE_BYTES = 75 * 2**20  # with a smaller object store Ray does not start
_STORE_SHARE, _MAX_DEFAULT_STORE_BYTES = 0.3, 200 * 10**9
# How Ray names what a placement group has reserved of a resource, in all or in one bundle.
GROUP_RESOURCE = re.compile(r"(.+?)_group_(?:(?P<index>\d{1,9})_)?(?P<id>[0-9a-f]{32,})")
_ON_ANY_NODE = ("memory", "object_store_memory", "node:")  # whether or not its pool says so


def default_store_bytes(memory_bytes: float) -> int:
    """The size that Ray gives the object store of a machine or a container with this memory."""
    return min(max(int(memory_bytes * _STORE_SHARE), MIN_STORE_BYTES), _MAX_DEFAULT_STORE_BYTES)


def is_implicit(resource: str) -> bool:
    """Every node has one of any such resource. Serve limits its replicas per node with them."""
    return resource.startswith("node:__internal_implicit_resource_")


@dataclass(frozen=True)
class Pool:
    """A kind of node, and how many of it the autoscaler may run.

    `memory` is bytes, or text with a unit; without it the autoscaler does not know the pool's
    memory, as in Ray. `resources` may also name CPU, GPU or memory, and then overrides them.
    """

    name: str
    _: KW_ONLY
    cpus: float = 1
    gpus: float = 0
    memory: int | str | None = None
    resources: Mapping[str, float] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    min_workers: int = 0
    max_workers: int = 10
    boot_s: float = 0
    idle_timeout_s: float | None = None  # only v2 reads a pool's own timeout
    usd_per_hour: float | None = None
    priority: int = 0  # v2 prefers the higher of two pools that fit equally well
    initial_workers: int | None = None  # KubeRay's replicas, in nodes; None: min_workers

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise ValueError(f"A pool's name must be text, not {self.name!r}.")
        if problems := self._problems():
            raise ValueError(f'Pool "{self.name}": ' + "; ".join(problems) + ".")

    def _problems(self) -> list[str]:
        amounts: dict[str, object] = {"cpus": self.cpus, "gpus": self.gpus, "boot_s": self.boot_s}
        amounts |= {f"resources[{name!r}]": amount for name, amount in self.resources.items()}
        optional = {"idle_timeout_s": self.idle_timeout_s, "usd_per_hour": self.usd_per_hour}
        amounts |= {name: amount for name, amount in optional.items() if amount is not None}
        problems = _amount_problems(amounts)
        counts = {"min_workers": self.min_workers, "max_workers": self.max_workers}
        if self.initial_workers is not None:
            counts["initial_workers"] = self.initial_workers
        if bad_counts := _count_problems(counts):
            problems += bad_counts
        elif self.min_workers > self.max_workers:
            problems.append(
                f"min_workers is {self.min_workers}, but max_workers is {self.max_workers}"
            )
        problems += [
            f"label {key!r}: {value!r} must be text on both sides"
            for key, value in self.labels.items()
            if not (isinstance(key, str) and isinstance(value, str))
        ]
        if self.memory is not None:
            try:
                parse_bytes(self.memory)
            except ValueError as error:
                problems.append(f"memory {error}")
        return problems

    @property
    def fixed_workers(self) -> int:
        """How many nodes the pool has when there is no autoscaler."""
        return self.min_workers if self.initial_workers is None else self.initial_workers

    @property
    def ray_resources(self) -> dict[str, float]:
        """The resources in Ray's spelling, as the autoscaler's configuration has them."""
        named: dict[str, float] = {"CPU": self.cpus}
        if self.gpus:
            named["GPU"] = self.gpus
        if self.memory is not None:
            named["memory"] = parse_bytes(self.memory)
        merged = {**named, **self.resources}
        # Ray's schema wants integers.
        return {name: int(amount) if amount % 1 == 0 else amount for name, amount in merged.items()}

    @classmethod
    def from_ray(cls, name: str, resources: Mapping[str, float], **settings: Any) -> Pool:
        """A pool with exactly these resources, given in Ray's spelling."""
        custom = dict(resources)
        cpus, gpus, memory = custom.pop("CPU", 0), custom.pop("GPU", 0), custom.pop("memory", None)
        memory_bytes = None if memory is None else int(memory)
        return cls(name, cpus=cpus, gpus=gpus, memory=memory_bytes, resources=custom, **settings)


@dataclass(frozen=True)
class Detected:
    """What Ray starts with on a pool's nodes, where the autoscaler has `read` other resources."""

    read: Mapping[str, float]
    resources: Mapping[str, float]
    labels: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class ClusterSpec:
    """All that a backend needs to start a cluster."""

    pools: tuple[Pool, ...] = ()
    # A launcher file may use one node type for the head and for workers: then `pools` has it too.
    head: Pool = field(default_factory=lambda: Pool(HEAD_POOL, cpus=0, max_workers=0))
    # None: nothing scales, and each pool keeps its fixed_workers.
    autoscaler: str | None = "v2"
    max_workers: int | None = None  # None: no limit beyond the pools' own
    # The most that all nodes may have together, the head included. The cloud launches no more.
    max_resources: Mapping[str, float] = field(default_factory=dict)
    idle_timeout_s: float = 300
    upscaling_speed: float = 1.0
    update_interval_s: float = 5
    system_config: Mapping[str, Any] = field(default_factory=dict)
    # What Ray's autoscaler reads from its environment, such as AUTOSCALER_MAX_LAUNCH_BATCH.
    autoscaler_env: Mapping[str, str | float] = field(default_factory=dict)
    # The environment of the processes on the head, and on the workers of each pool.
    head_variables: Mapping[str, str] = field(default_factory=dict)
    worker_variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    worker_start_s: float | None = None  # None: as the backend has it
    install_s: float | None = None  # of a runtime_env's packages, on each node
    # A RayCluster with the CRD's defaults applied: run through Ray's KubeRay providers.
    kuberay: Mapping[str, Any] | None = None
    gcs_fault_tolerance: bool = False  # a new head reads the old one's tables back
    # As under `ray up`, with these switches of the file's `provider` section. None: no updaters.
    launcher: Mapping[str, bool] | None = None
    detected: Mapping[str, Detected] = field(default_factory=dict)  # by pool
    # By pool: the size of the object store, where the pool's resources do not tell it.
    store_bytes: Mapping[str, int] = field(default_factory=dict)
    # By pool: the CPU and memory to which v2 may grow a pod in place (ray.io/ippr).
    resizable: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    # By pool: the machines that its pods are packed onto. Any other node is a machine itself.
    packing: Mapping[str, Packing] = field(default_factory=dict)
    node_autoscaler: str = CLUSTER_AUTOSCALER
    machine_idle_s: float | None = None  # None: as the node autoscaler has it
    pod_start_s: float = POD_START_S  # on a machine that is up
    ray_job: RayJob | None = None  # if the cluster is a RayJob's

    def __post_init__(self) -> None:
        amounts = {"idle_timeout_s": self.idle_timeout_s, "upscaling_speed": self.upscaling_speed}
        delays = {n: getattr(self, n) for n in (*DEFAULT_DELAYS, "machine_idle_s", "pod_start_s")}
        problems = _amount_problems(amounts | {n: s for n, s in delays.items() if s is not None})
        if not (is_amount(self.update_interval_s) and self.update_interval_s >= 0.001):
            problems.append(f"update_interval_s must be above 0, not {self.update_interval_s!r}")
        if self.max_workers is not None:
            problems += _count_problems({"max_workers": self.max_workers})
        try:
            SystemSettings.read(self.system_config)
        except ValueError as error:
            problems.append(str(error).rstrip("."))
        if self.autoscaler not in (*AUTOSCALERS, None):
            problems.append(f'autoscaler must be "v1", "v2" or None, not {self.autoscaler!r}')
        if self.node_autoscaler not in MACHINE_IDLE_S:
            problems.append(
                str(unknown_name("node autoscaler", self.node_autoscaler, MACHINE_IDLE_S)).rstrip(
                    "."
                )
            )
        if strangers := [pool for pool in self.pools if not isinstance(pool, Pool)]:
            problems.append(f"pools must hold Pool objects, not {strangers[0]!r}")
        else:
            names = [pool.name for pool in self.pools]
            repeated = sorted({name for name in names if names.count(name) > 1})
            problems += [f'two pools are named "{name}"' for name in repeated]
        if problems:
            raise ValueError("; ".join(problems) + ".")

    @property
    def worker_limit(self) -> int:
        """The cluster-wide maximum that the autoscaler is given."""
        if self.max_workers is not None:
            return self.max_workers
        return min(UNBOUNDED, sum(pool.max_workers for pool in self.pools))

    def passed_cap(self, workers: Mapping[str, int]) -> str | None:
        """A resource whose cap the head and so many workers of each pool would pass, if any."""
        nodes = [(self.head, 1), *((pool, workers.get(pool.name, 0)) for pool in self.pools)]
        for name, most in self.max_resources.items():
            if sum(pool.ray_resources.get(name, 0) * count for pool, count in nodes) > most:
                return name
        return None

    @property
    def longest_idle_timeout_s(self) -> float:
        return max([self.idle_timeout_s, *(pool.idle_timeout_s or 0 for pool in self.pools)])

    @property
    def empty_machine_s(self) -> float:
        """How long a machine stays once its last pod has gone."""
        stated_s = self.machine_idle_s
        return MACHINE_IDLE_S[self.node_autoscaler] if stated_s is None else stated_s

    @property
    def pool_names(self) -> list[str]:
        return [pool.name for pool in (self.head, *self.pools)]

    def pool(self, name: str) -> Pool:
        """The worker pool, or else the head's, with this name."""
        by_name = {pool.name: pool for pool in (self.head, *self.pools)}
        if name not in by_name:
            raise unknown_name("pool", name, by_name)
        return by_name[name]

    def variables_on(self, pool: str, is_head: bool) -> Mapping[str, str]:
        """What a node adds to the environment of its processes."""
        return self.head_variables if is_head else self.worker_variables.get(pool, {})

    @property
    def variable_names(self) -> frozenset[str]:
        """Those that any node sets."""
        return frozenset(self.head_variables).union(*self.worker_variables.values())

    def as_running(self, pool: Pool) -> Pool:
        """The pool with what a live node of it has, which the autoscaler may not know."""
        detected = self.detected.get(pool.name)
        if detected is None or detected.read != pool.ray_resources:  # it has been resized since
            return pool
        return Pool.from_ray(
            pool.name,
            detected.resources,
            labels={**detected.labels, **pool.labels},
            boot_s=pool.boot_s,
        )

    @property
    def resize_caps(self) -> Mapping[str, Mapping[str, float]]:
        """`resizable`, if the autoscaler that runs is the one that resizes."""
        return self.resizable if self.autoscaler == "v2" else {}

    def as_grown(self, pool: Pool) -> Pool:
        """The pool at the size to which its pods may grow, at which v2 counts a new one."""
        has, caps = pool.ray_resources, self.resize_caps.get(pool.name, {})
        grown = {name: cap for name, cap in caps.items() if cap > has.get(name, 0)}
        return dataclasses.replace(pool, resources={**pool.resources, **grown}) if grown else pool

    def could_hold(self, need: Mapping[str, float], pools: Iterable[Pool]) -> bool:
        """Whether an empty node of one of these pools could. What only a run can tell counts."""
        nodes = (self.as_grown(self.as_running(pool)).ray_resources for pool in pools)
        return any(
            all(
                amount <= has[name] + 1e-6 if name in has else name.startswith(_ON_ANY_NODE)
                for name, amount in need.items()
            )
            for has in nodes
        )

    @property
    def has_updaters(self) -> bool:
        """Whether the autoscaler sets each machine up, and starts Ray on it."""
        if self.launcher is None or self.autoscaler is None:
            return False
        return not self.launcher.get("disable_node_updaters")

    def hosts_per_replica(self, pool: str) -> int:
        """KubeRay's numOfHosts; 1 for any other pool."""
        groups = self.kuberay["spec"]["workerGroupSpecs"] if self.kuberay else ()
        return next((group["numOfHosts"] for group in groups if group["groupName"] == pool), 1)

    def with_defaults(self, **delays: float) -> ClusterSpec:
        unstated: dict[str, Any] = {
            name: seconds
            for name, seconds in {**DEFAULT_DELAYS, **delays}.items()
            if getattr(self, name) is None
        }
        return dataclasses.replace(self, **unstated)

    def with_prices(self, usd_per_hour: Mapping[str, float]) -> ClusterSpec:
        spec = self
        for pool in (self.head, *self.pools):
            if pool.name in usd_per_hour:
                spec = spec.with_pool(pool.name, usd_per_hour=usd_per_hour[pool.name])
        return spec

    def with_pool(self, name: str, **changes: Any) -> ClusterSpec:
        """A copy in which one pool has other settings."""
        changed = dataclasses.replace(self.pool(name), **changes)
        return dataclasses.replace(
            self,
            head=changed if self.head.name == name else self.head,
            pools=tuple(changed if pool.name == name else pool for pool in self.pools),
        )


def _amount_problems(amounts: Mapping[str, object]) -> list[str]:
    return [
        f"{name} must be a number of 0 or more, not {amount!r}"
        for name, amount in amounts.items()
        if not is_amount(amount)
    ]


def _count_problems(counts: Mapping[str, object]) -> list[str]:
    return [
        f"{name} must be a whole number of 0 or more, not {count!r}"
        for name, count in counts.items()
        if not (is_amount(count) and isinstance(count, int))
    ]
