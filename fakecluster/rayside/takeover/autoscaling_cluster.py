"""Ray's AutoscalingCluster, which would read a file that the wheel lacks, and run `ray stop`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ray.cluster_utils

from fakecluster.rayside.autoscaler.config import (
    autoscaling_cluster_defaults,
    spec_of_autoscaling_cluster,
)
from fakecluster.rayside.core.addresses import DEFAULT_GCS_PORT
from fakecluster.rayside.core.session import Origin
from fakecluster.sim.patching.table import PatchTable
from fakecluster.spec import system
from fakecluster.spec.pools import HEAD_POOL, ClusterSpec

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host

PATCHES = PatchTable()
# About what a node of Ray's own fake cluster takes: long enough for one tick to see it pending.
_BOOT_S = 1.9


@PATCHES.function("ray.cluster_utils:AutoscalingCluster.start")
def _start(
    cluster: Any, _system_config: Any = None, override_env: Any = None, *, host: Host
) -> None:
    """Start a simulated cluster, where Ray's would run `ray stop` and `ray start`."""
    config = cluster._config
    variables = {"RAY_FAKE_CLUSTER": "1"}
    if cluster._autoscaler_v2:
        variables["RAY_enable_autoscaler_v2"] = "1"
    variables |= override_env or {}
    spec = spec_of_autoscaling_cluster(
        cluster._head_resources,
        config["available_node_types"],
        wants_v2({**os.environ, **variables}, _system_config),
        config,
        _system_config,
        override_env,
    )
    host.stop(host.session)
    host.start(with_boot_times(spec), host.settings.seed, origin_of(lambda: config, variables))


@PATCHES.function("ray.cluster_utils:AutoscalingCluster.shutdown")
def _shutdown(_: object, *, host: Host) -> None:
    """Stop the simulated cluster, where Ray's would run `ray stop`."""
    host.stop(host.session)


def wants_v2(variables: Mapping[str, str], system_config: Mapping[str, Any] | None) -> bool:
    config = {**system.in_environment(variables), **(system_config or {})}
    return system.SystemSettings.read(config).enable_autoscaler_v2


def with_boot_times(spec: ClusterSpec) -> ClusterSpec:
    pools = tuple(dataclasses.replace(pool, boot_s=_BOOT_S) for pool in spec.pools)
    return dataclasses.replace(spec, pools=pools)


def origin_of(read_config: Callable[[], Mapping[str, Any]], variables: Mapping[str, str]) -> Origin:
    """Only a provider of the user's own is run. Any other is replaced by the simulated cloud."""
    is_own = read_config().get("provider", {}).get("type") == "external"
    return Origin(variables, gcs_port=DEFAULT_GCS_PORT, own_config=read_config if is_own else None)


@PATCHES.function("ray.cluster_utils:AutoscalingCluster._generate_config")
def _generate_config(
    _: Any, head_resources: Any, worker_node_types: Any, autoscaler_v2: bool = False, **more: Any
) -> dict[str, Any]:
    """Ray's would read a file that the wheel lacks."""
    provider: dict[str, Any] = {"type": "fake_multinode"}
    flags = ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"]
    provider |= dict.fromkeys(flags, True)
    if autoscaler_v2:
        provider |= {"launch_multiple": True, "head_node_id": ray.cluster_utils.FAKE_HEAD_NODE_ID}
    head = {"resources": head_resources, "node_config": {}, "max_workers": 0}
    return {
        **autoscaling_cluster_defaults(provider),
        "available_node_types": {**worker_node_types, HEAD_POOL: head},
        **more,
    }
