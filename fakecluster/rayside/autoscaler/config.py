"""Between our ClusterSpec and the configuration that Ray's autoscaler reads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fakecluster.spec.pools import HEAD_POOL, ClusterSpec, Pool

_NO_COMMANDS = (
    "cluster_synced_files",
    "initialization_commands",
    "setup_commands",
    "head_setup_commands",
    "worker_setup_commands",
    "head_start_ray_commands",
    "worker_start_ray_commands",
)

# What AutoscalingCluster takes from fake_multi_node/example.yaml, which Ray's wheel lacks.
_TEST_CLUSTER_MAX_WORKERS = 8
_TEST_CLUSTER_IDLE_MINUTES = 0.1
_TEST_CLUSTER_INTERVAL_S = 1


def autoscaling_config(spec: ClusterSpec, provider: Mapping[str, Any]) -> dict[str, Any]:
    """A launcher configuration with no commands and no files, for this `provider` section."""
    node_types = {pool.name: _node_type(pool) for pool in spec.pools}
    node_types.setdefault(
        spec.head.name, {**_node_type(spec.head), "min_workers": 0, "max_workers": 0}
    )
    return {
        "cluster_name": "fakecluster",
        "max_workers": spec.worker_limit,
        "idle_timeout_minutes": spec.idle_timeout_s / 60,
        "upscaling_speed": spec.upscaling_speed,
        "provider": dict(provider),
        "available_node_types": node_types,
        "head_node_type": spec.head.name,
        "auth": {},
        "docker": {},
        "file_mounts": {},
        **{key: [] for key in _NO_COMMANDS},
    }


def autoscaling_cluster_defaults(provider: Mapping[str, Any]) -> dict[str, Any]:
    spec = ClusterSpec(
        max_workers=_TEST_CLUSTER_MAX_WORKERS, idle_timeout_s=60 * _TEST_CLUSTER_IDLE_MINUTES
    )
    return {**autoscaling_config(spec, provider), "cluster_name": "fake_multinode"}


def _node_type(pool: Pool) -> dict[str, Any]:
    node_type = {
        "resources": pool.ray_resources,
        "labels": dict(pool.labels),
        "node_config": {},
        "min_workers": pool.min_workers,
        "max_workers": pool.max_workers,
    }
    if pool.idle_timeout_s is not None:
        node_type["idle_timeout_s"] = pool.idle_timeout_s
    if pool.priority:
        node_type["priority"] = pool.priority
    return node_type


def spec_of_autoscaling_cluster(
    head_resources: Mapping[str, float],
    worker_node_types: Mapping[str, Mapping[str, Any]],
    autoscaler_v2: bool,
    config: Mapping[str, Any],
    system_config: Mapping[str, Any] | None = None,
    override_env: Mapping[str, str] | None = None,
) -> ClusterSpec:
    """The cluster that `AutoscalingCluster(..., **config).start(...)` asks for."""
    max_workers = config.get("max_workers", _TEST_CLUSTER_MAX_WORKERS)
    env = dict(override_env or {})
    head_pool = config.get("head_node_type", HEAD_POOL)
    pools = tuple(
        Pool.from_ray(
            name,
            node_type.get("resources", {}),
            labels=node_type.get("labels", {}),
            min_workers=node_type.get("min_workers", 0),
            max_workers=node_type.get("max_workers", max_workers),
            idle_timeout_s=node_type.get("idle_timeout_s"),
            priority=node_type.get("priority", 0),
        )
        for name, node_type in worker_node_types.items()
        if name != head_pool
    )
    return ClusterSpec(
        pools=pools,
        head=Pool.from_ray(head_pool, head_resources, max_workers=0),
        autoscaler="v2" if autoscaler_v2 else "v1",
        max_workers=max_workers,
        idle_timeout_s=60 * config.get("idle_timeout_minutes", _TEST_CLUSTER_IDLE_MINUTES),
        upscaling_speed=config.get("upscaling_speed", 1.0),
        update_interval_s=float(env.pop("AUTOSCALER_UPDATE_INTERVAL_S", _TEST_CLUSTER_INTERVAL_S)),
        system_config=dict(system_config or {}),
        autoscaler_env={name: value for name, value in env.items() if "AUTOSCALER_" in name},
    )
