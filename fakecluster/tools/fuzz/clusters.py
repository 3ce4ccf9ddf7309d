"""Draws the cluster of a scenario: plain pools, a RayCluster, or settings for a user's file."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from fakecluster.rayside import versions
from fakecluster.spec.pools import ClusterSpec, Pool
from fakecluster.tools.fuzz.choices import Pick
from fakecluster.tools.fuzz.written_test import pool_source

_SETTLE_S = 1200
# Ray's own are 600 s and an hour, which would take most of a case's ticks.
_V2_TIMEOUTS = {
    "RAY_AUTOSCALER_RECONCILE_REQUEST_STATUS_TIMEOUT_S": 120,
    "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S": 200,
}
# v1 reads 1,000 waiting tasks. With this, a queue of 40 is as long to it, and costs far less.
_V1_SHORT_SIGHT = {"AUTOSCALER_MAX_RESOURCE_DEMAND_VECTOR_SIZE": 30}
_UPDATERS_PATIENCE_S = 1800


@dataclass(frozen=True)
class Subject:
    """What is fuzzed: a user's file with its `spec`, or else clusters that are drawn."""

    only_kuberay: bool = False
    path: str = ""
    spec: ClusterSpec | None = None
    release: tuple[int, int] = field(default_factory=versions.release)  # the oldest to run them


@dataclass(frozen=True)
class DrawnCluster:
    settings: tuple[str, ...]  # FakeCluster's arguments, as source
    pools: Sequence[Pool]  # at the size to which their nodes may grow
    hosts: Mapping[str, int] = field(default_factory=dict)  # of a replica, on KubeRay
    file_text: str = ""
    settle_s: float = _SETTLE_S
    is_resizable: bool = False

    @property
    def is_kuberay(self) -> bool:
        return bool(self.hosts)


def draw_cluster(pick: Pick, autoscaler: str, subject: Subject) -> DrawnCluster:
    if subject.spec is not None:
        return _from_file(pick, autoscaler, subject.path, subject.spec)
    is_kuberay, count = pick([False, True]) or subject.only_kuberay, pick([1, 2, 2, 3, 3, 4])
    # All four are drawn in any case, so that a scenario with fewer pools keeps its other choices.
    pools = [_pool(pick, name, autoscaler) for name in "abcd"][:count]
    if pick([False, False, False, True]) and count > 1:
        pools[1] = dataclasses.replace(pools[0], name="b")
    least = sum(pool.min_workers for pool in pools)
    settings: dict[str, Any] = {
        "update_interval_s": pick([20, 10]),
        "seed": pick([None, 1, 2, 3]),
        "autoscaler_env": _V2_TIMEOUTS if autoscaler == "v2" else _V1_SHORT_SIGHT,
    }
    if is_kuberay:
        may_resize = autoscaler == "v2" and subject.release >= (2, 56)
        return _ray_cluster(pick, autoscaler, pools, settings, may_resize)
    arguments = _arguments(
        autoscaler=autoscaler,
        idle_timeout_s=pick([60, 25]),
        max_workers=pick([None, None, None, least + 2, least + 6]),
        head_resources=pick([None, None, {"CPU": 1}]),
        upscaling_speed=pick([None, 100]),
        system_config=pick([None] * 4 + [{"maximum_gcs_dead_node_cached_count": 0}]),
        **settings,
    )
    listed = "".join(f"    {pool_source(pool)},\n" for pool in pools)
    return DrawnCluster((f"[\n{listed}]", *arguments), pools)


def _pool(pick: Pick, name: str, autoscaler: str) -> Pool:
    return Pool(
        name,
        cpus=pick([1, 2, 4, 8]),
        gpus=pick([0, 0, 0, 1, 2]),
        resources=pick([{}, {}, {}, {"ssd": 1}]),
        labels=pick([{}, {"zone": "x"}]) if autoscaler == "v2" else {},
        min_workers=pick([0, 0, 0, 1, 2]),
        max_workers=pick([2, 3, 5, 8]),
        boot_s=pick([0, 15, 50]),
        idle_timeout_s=pick([None, None, 40]) if autoscaler == "v2" else None,
    )


def _ray_cluster(
    pick: Pick, autoscaler: str, pools: list[Pool], settings: dict[str, Any], may_resize: bool
) -> DrawnCluster:
    is_resizable = pick([False, False, True]) and may_resize
    options = {"idleTimeoutSeconds": pick([60, 25])}
    # Under this variable a container may restart in place, and under `version: v2` it may not.
    head = _node({"CPU": pick([0, 0, 1])}, "")
    head["template"]["spec"]["containers"][0]["env"] = [
        {"name": "RAY_enable_autoscaler_v2", "value": str(int(autoscaler == "v2"))}
    ]
    spec: dict[str, Any] = {
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {**options, "upscalingMode": pick(["Default", "Conservative"])},
        "headGroupSpec": head,
        "workerGroupSpecs": [_group(pick, pool, autoscaler) for pool in pools],
    }
    hosts = {group["groupName"]: group["numOfHosts"] for group in spec["workerGroupSpecs"]}
    manifest: dict[str, Any] = {"apiVersion": "ray.io/v1", "kind": "RayCluster"}
    if is_resizable:
        first = pools[0]
        size = {"cpu": first.cpus, "memory": "1Gi"}
        [container] = spec["workerGroupSpecs"][0]["template"]["spec"]["containers"]
        container["resources"] = {"limits": size, "requests": dict(size)}
        caps = {"max-cpu": 2 * first.cpus, "max-memory": "2Gi", "resize-timeout": 45}
        annotation = json.dumps({"groups": {first.name: caps}})
        manifest["metadata"] = {"annotations": {"ray.io/ippr": annotation}}
        pools = [dataclasses.replace(first, cpus=2 * first.cpus), *pools[1:]]
    if pick([False, True]):
        spec["gcsFaultToleranceOptions"] = {"redisAddress": "redis:6379"}
    text = yaml.safe_dump(manifest | {"spec": spec}, sort_keys=False, default_flow_style=None)
    boots = {pool.name: pool.boot_s for pool in pools}
    arguments = _arguments(boot_s=boots, **settings)
    return DrawnCluster(arguments, pools, hosts, text, is_resizable=is_resizable)


def _group(pick: Pick, pool: Pool, autoscaler: str) -> dict[str, Any]:
    # v1 is known to go wrong with several hosts, and such a case shows little else.
    hosts = pick([1] * (6 if autoscaler == "v2" else 30) + [2, 4])
    optional = {"labels": dict(pool.labels), "idleTimeoutSeconds": pool.idle_timeout_s}
    return {
        "groupName": pool.name,
        "numOfHosts": hosts,
        "replicas": pick([0, 0, 1]),
        "minReplicas": pool.min_workers if hosts == 1 else min(pool.min_workers, 1),
        "maxReplicas": pool.max_workers if hosts == 1 else 2,
        **{key: value for key, value in optional.items() if value},
        **_node(pool.ray_resources, pick(["", "Never"])),
    }


def _node(resources: Mapping[str, float], restart_policy: str) -> dict[str, Any]:
    policy = {"restartPolicy": restart_policy} if restart_policy else {}
    pod = {"containers": [{"name": "ray"}], **policy}
    quantities = {name: str(amount) for name, amount in resources.items()}
    return {"resources": quantities, "template": {"spec": pod}}


def _from_file(pick: Pick, autoscaler: str, path: str, spec: ClusterSpec) -> DrawnCluster:
    """Draw settings for a user's file. Only v2's long timeouts and the tick interval change."""
    spec = dataclasses.replace(spec, autoscaler=autoscaler)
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
        settings,
        [*map(spec.as_grown, spec.pools)],
        hosts if spec.kuberay else {},
        settle_s=_SETTLE_S + sum(waits_s),
        is_resizable=bool(spec.resize_caps),
    )


def _arguments(**given: object) -> tuple[str, ...]:
    return tuple(f"{name}={value!r}" for name, value in given.items() if value is not None)
