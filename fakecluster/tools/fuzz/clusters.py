"""Draws the cluster of a scenario: plain pools, a RayCluster, or settings for a user's file."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import yaml

from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.tools.fuzz.written_test import pool_source

T = TypeVar("T")
_SETTLE_S = 1200
# Ray's own are 600 s and an hour, which would take most of a case's ticks.
_V2_TIMEOUTS = {
    "RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": 120,
    "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 300,
}
_UPDATERS_PATIENCE_S = 1800


class Pick(Protocol):
    def __call__(self, choices: Sequence[T]) -> T: ...


@dataclass(frozen=True)
class Subject:
    """What is fuzzed: a user's file with its `spec`, or else clusters that are drawn."""

    is_kuberay: bool = False
    path: str = ""
    spec: ClusterSpec | None = None


PLAIN_POOLS = Subject()


@dataclass(frozen=True)
class DrawnCluster:
    settings: tuple[str, ...]  # FakeCluster's arguments, as source
    pools: Sequence[Pool]
    hosts: Mapping[str, int] = field(default_factory=dict)  # of a replica, on KubeRay
    file_text: str = ""
    settle_s: float = _SETTLE_S

    @property
    def is_kuberay(self) -> bool:
        return bool(self.hosts)


def draw_cluster(pick: Pick, autoscaler: str, subject: Subject) -> DrawnCluster:
    if subject.spec is not None:
        return _from_file(pick, autoscaler, subject.path, subject.spec)
    pools = [_pool(pick, name, autoscaler) for name in "abc"[: pick([1, 2, 3])]]
    return (_ray_cluster if subject.is_kuberay else _plain)(pick, autoscaler, pools)


def _pool(pick: Pick, name: str, autoscaler: str) -> Pool:
    return Pool(
        name,
        cpus=pick([1, 2, 4]),
        gpus=pick([0, 0, 1, 2]),
        resources=pick([{}, {}, {"ssd": 1}]),
        labels=pick([{}, {"zone": "x"}]) if autoscaler == "v2" else {},
        min_workers=pick([0, 0, 1]),
        max_workers=pick([1, 2, 4]),
        boot_s=pick([0, 15, 50]),
        idle_timeout_s=pick([None, None, 40]),
    )


def _plain(pick: Pick, autoscaler: str, pools: Sequence[Pool]) -> DrawnCluster:
    least = sum(pool.min_workers for pool in pools)
    settings = _arguments(
        autoscaler=autoscaler,
        idle_timeout_s=pick([60, 25]),
        update_interval_s=pick([20, 10]),
        max_workers=pick([None, None, least + 1, least + 3]),
        head_resources=pick([None, None, {"CPU": 1}]),
        upscaling_speed=pick([None, 100]),
        seed=pick([None, 1, 2, 3]),
        autoscaler_env=_V2_TIMEOUTS if autoscaler == "v2" else None,
    )
    listed = "".join(f"    {pool_source(pool)},\n" for pool in pools)
    return DrawnCluster((f"[\n{listed}]", *settings), pools)


def _ray_cluster(pick: Pick, autoscaler: str, pools: Sequence[Pool]) -> DrawnCluster:
    hosts = {pool.name: pick([1, 1, 2, 4]) for pool in pools}
    if autoscaler == "v1":
        pools = [dataclasses.replace(pool, idle_timeout_s=None) for pool in pools]
    groups = [_group(pool, hosts[pool.name], pick([0, 0, 1])) for pool in pools]
    options = {
        "version": autoscaler,
        "idleTimeoutSeconds": pick([60, 25]),
        "upscalingMode": pick(["Default", "Conservative"]),
    }
    manifest = {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "spec": {
            "enableInTreeAutoscaling": True,
            "autoscalerOptions": options,
            "headGroupSpec": _node({"CPU": pick([0, 0, 1])}),
            "workerGroupSpecs": groups,
        },
    }
    settings = _arguments(
        update_interval_s=pick([20, 10]),
        seed=pick([None, 1, 2, 3]),
        autoscaler_env=_V2_TIMEOUTS if autoscaler == "v2" else None,
    )
    text = yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None)
    return DrawnCluster(settings, pools, hosts, text)


def _group(pool: Pool, hosts: int, replicas: int) -> dict[str, Any]:
    optional = {"labels": dict(pool.labels), "idleTimeoutSeconds": pool.idle_timeout_s}
    return {
        "groupName": pool.name,
        "numOfHosts": hosts,
        "replicas": replicas,
        "minReplicas": pool.min_workers,
        "maxReplicas": pool.max_workers if hosts == 1 else min(pool.max_workers, 2),
        **{key: value for key, value in optional.items() if value},
        **_node(pool.ray_resources),
    }


def _node(resources: Mapping[str, float]) -> dict[str, Any]:
    return {"resources": dict(resources), "template": {"spec": {"containers": [{"name": "ray"}]}}}


def _from_file(pick: Pick, autoscaler: str, path: str, spec: ClusterSpec) -> DrawnCluster:
    """Draw settings for a user's file. Only v2's long timeouts and the tick interval change."""
    unset = {n: s for n, s in _V2_TIMEOUTS.items() if n not in spec.autoscaler_env}
    settings = _arguments(
        config=path,
        autoscaler=autoscaler,
        update_interval_s=pick([20, 10]),
        seed=pick([None, *range(1, 100)]),
        autoscaler_env=unset if autoscaler == "v2" else None,
    )
    hosts = {pool.name: spec.hosts_per_replica(pool.name) for pool in spec.pools}
    waits_s = (
        spec.longest_idle_timeout_s,
        max(0, *(float(s) for n, s in spec.autoscaler_env.items() if n.endswith("_S")), 0),
        _UPDATERS_PATIENCE_S * spec.has_updaters,
    )
    return DrawnCluster(
        settings, spec.pools, hosts if spec.kuberay else {}, settle_s=_SETTLE_S + sum(waits_s)
    )


def _arguments(**given: object) -> tuple[str, ...]:
    return tuple(f"{name}={value!r}" for name, value in given.items() if value is not None)
