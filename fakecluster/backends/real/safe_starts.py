"""Makes Ray's own ways of starting a cluster safe on a shared machine.

`ray.init()` and `cluster_utils.Cluster` run as Ray wrote them, down to its `Node`.
`AutoscalingCluster` is replaced, because it runs `ray stop` and uses fixed ports.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray._private import ray_constants, utils

from fakecluster import loopback
from fakecluster.backends.real import bytecode, nodes
from fakecluster.backends.real.cluster import RealCluster, Site
from fakecluster.backends.real.keeper import Keeper
from fakecluster.backends.real.machines import LocalMachine
from fakecluster.backends.real.spawner import Daemons, Spawner
from fakecluster.errors import NotOnRealRay
from fakecluster.rayside.autoscaler.config import spec_of_autoscaling_cluster
from fakecluster.rayside.stand_ins import RayPatchTable, do_nothing
from fakecluster.rayside.takeover import auth
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.pools import HEAD_POOL, ClusterSpec, Pool

# With no address in its environment, Ray in a subprocess would join any cluster on the machine.
_NO_ADDRESS = "fakecluster-has-no-cluster-running"
_ADDED_POOL = "worker"
PATCHES = RayPatchTable()
PATCHES.silence("ray._common.usage.usage_lib:record_hardware_usage", "Nothing is to be reported.")
PATCHES.value("ray._private.ray_constants:ENABLE_RAY_CLUSTER", False, "Nodes stay on loopback.")
PATCHES.value(
    "ray._private.ray_constants:RAY_ADDRESS_ENVIRONMENT_VARIABLE",
    "RAY_ADDRESS",
    "`Guard._announce` changes it, and this puts it back.",
)
PATCHES.value(
    "ray._private.node:Node.start_api_server",
    nodes.start_dashboard_if_asked,
    "It is slow to start.",
)


class Guard:
    """Owns the clusters of one backend, whoever started them."""

    def __init__(
        self, keeper: Keeper, metrics_port: int, report: Callable[[Exception], None]
    ) -> None:
        spawner = Spawner(keeper, bytecode.environment())
        self.site = Site(keeper.folder, spawner, metrics_port, report, on_stop=self._stopped)
        self.clusters: list[RealCluster] = []
        self.adopted: weakref.WeakKeyDictionary[Any, tuple[RealCluster, LocalMachine]]
        self.adopted = weakref.WeakKeyDictionary()

    def install(self, undo: Patches) -> None:
        PATCHES.apply(undo, guard=self)
        auth.switch_off(undo, is_real=True)
        self._announce()
        undo.callback(self.stop_all)

    def start(self, spec: ClusterSpec, env: Mapping[str, str] | None = None) -> RealCluster:
        cluster = RealCluster(spec, self.site)
        return self._enrol(cluster, lambda: cluster.start(env or {}))

    def _enrol(self, cluster: RealCluster, start: Callable[[], None]) -> RealCluster:
        try:
            start()
        except BaseException:
            cluster.stop()
            raise
        self.clusters.append(cluster)
        self._announce()
        return cluster

    def _stopped(self, cluster: RealCluster) -> None:
        if cluster in self.clusters:
            self.clusters.remove(cluster)
            ray._common.utils.reset_ray_address()
            self._announce()

    def stop_all(self) -> None:
        with contextlib.ExitStack() as stops:
            stops.callback(self.site.spawner.kill, self.site.spawner.strays)
            for cluster in self.clusters:
                stops.callback(cluster.stop)

    def _announce(self) -> None:
        """Point "auto" at the newest cluster, here and in subprocesses."""
        os.environ["RAY_ADDRESS"] = self.clusters[-1].address if self.clusters else _NO_ADDRESS
        # In this process a bare ray.init() must still start a cluster, so hide the placeholder.
        ray_constants.RAY_ADDRESS_ENVIRONMENT_VARIABLE = (
            "RAY_ADDRESS" if self.clusters else "FAKECLUSTER_UNSET_ADDRESS"
        )

    def adopt(self, node: Any, daemons: Daemons) -> None:
        pool = HEAD_POOL if node.head else _ADDED_POOL
        machine = LocalMachine(node.node_id, pool, is_head=node.head, daemons=daemons, booted=True)
        if node.head:
            resources = node.get_resource_and_label_spec().to_resource_dict()
            spec = ClusterSpec(head=Pool.from_ray(pool, resources, max_workers=0), autoscaler=None)
            cluster = RealCluster(spec, self.site)
            self._enrol(cluster, lambda: cluster.adopt(node, machine))
            self.adopted[node] = (cluster, machine)
            return
        for cluster in self.clusters:
            if cluster.address == node.gcs_address:
                self.adopted[node] = (cluster, cluster.machines.add(machine))
                cluster.host.observe()


@PATCHES.computed("ray.autoscaler._private.constants:AUTOSCALER_METRIC_PORT")
def _metrics_port(*, guard: Guard) -> int:
    """Ray's default is a fixed port."""
    return guard.site.metrics_port


@PATCHES.computed("ray._private.services:ConsolePopen")
def _popen(*, guard: Guard) -> object:
    """Each daemon must be known, so that it can be ended."""
    return guard.site.spawner.popen


@PATCHES.function("ray._private.node:Node.__init__")
def _start_node(
    node: Any, ray_params: Any, head: bool = False, *, guard: Guard, original: Any, **options: Any
) -> Any:
    """Confine the node to loopback, and make it one of the guard's."""
    if isinstance(node, nodes.PoolNode) or options.get("connect_only"):
        return original(node, ray_params, head, **options)
    _confine(ray_params)
    daemons = Daemons(serves_jobs=bool(head and ray_params.include_dashboard))
    options |= {"shutdown_at_exit": False, "spawn_reaper": False}  # the keeper's job
    try:
        with guard.site.spawner.collecting(daemons):
            original(node, ray_params, head, **options)
    except BaseException:
        guard.site.spawner.kill(daemons)
        raise
    return guard.adopt(node, daemons)


@PATCHES.function("ray._private.node:Node.kill_all_processes")
def _end_node(node: Any, *args: Any, guard: Guard, original: Any, **options: Any) -> Any:
    """Record the node's end. A head takes its cluster with it."""
    cluster, machine = guard.adopted.pop(node, (None, None))
    if cluster and node.head:
        cluster.stop()
        return original(node, check_alive=False)
    original(node, *args, **options)
    if cluster and machine:
        cluster.host.observe()
        cluster.host.power_off(machine)


@PATCHES.function("ray.cluster_utils:AutoscalingCluster.__init__")
def _keep_arguments(
    owner: Any,
    head_resources: Any,
    worker_node_types: Any,
    autoscaler_v2: bool = False,
    enable_token_auth: bool = False,
    **config: Any,
) -> None:
    """Ray's would read a file that the wheel lacks."""
    owner._arguments = (head_resources, worker_node_types, autoscaler_v2, config)
    owner._cluster = None


@PATCHES.function("ray.cluster_utils:AutoscalingCluster.start")
def _start_cluster(
    owner: Any, _system_config: Any = None, override_env: Any = None, *, guard: Guard
) -> None:
    """Ray's would run `ray stop`, and use fixed ports."""
    head, workers, v2, config = owner._arguments
    spec = spec_of_autoscaling_cluster(head, workers, v2, config, _system_config, override_env)
    guard.stop_all()  # as its `ray stop` would, but to this test's clusters only
    owner._cluster = guard.start(spec, override_env)
    # Ray's own takes so long that its tests count on these being up.
    owner._cluster.wait_for_min_workers()


@PATCHES.function("ray.cluster_utils:AutoscalingCluster.shutdown")
def _stop_cluster(owner: Any) -> None:
    """Ray's would run `ray stop`."""
    if owner._cluster:
        owner._cluster.stop()


def _confine(ray_params: Any) -> None:
    nodes.refuse_tpus(ray_params.resources, "The node")
    if ray_params.node_ip_address not in (None, loopback.HOST, "localhost"):
        raise NotOnRealRay(
            f"A node at {ray_params.node_ip_address} would listen on every interface.\n"
            f"  The real backend runs all nodes on {loopback.HOST}."
        )
    ray_params.node_ip_address = loopback.HOST
    ray_params.dashboard_agent_listen_port = 0


@PATCHES.function("ray._private.services:find_gcs_addresses")
def _find_addresses(*, guard: Guard) -> set[str]:
    """Ray's own finder reads the command line of every process on the machine."""
    return {cluster.address for cluster in guard.clusters}


vars(_find_addresses)["cache_clear"] = do_nothing


@PATCHES.function("ray.dashboard.utils:ray_address_to_api_server_url")
def _dashboard_url(address: str | None, *, original: Any) -> str:
    """Say which packages are missing, where Ray would look for a dashboard that never started."""
    if utils.get_dashboard_dependency_error():
        raise NotOnRealRay(
            "On real Ray the state API needs Ray's dashboard packages.\n"
            '  Run: pip install "ray[default]"'
        )
    return str(original(address))
