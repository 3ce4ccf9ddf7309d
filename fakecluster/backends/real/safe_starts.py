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
from ray import cluster_utils
from ray._common.usage import usage_lib
from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray.autoscaler._private import constants as autoscaler_constants
from ray.dashboard import utils as dashboard_utils

from fakecluster import loopback
from fakecluster.backends.real import bytecode, nodes
from fakecluster.backends.real.cluster import RealCluster, Site
from fakecluster.backends.real.keeper import Keeper
from fakecluster.backends.real.machines import LocalMachine
from fakecluster.backends.real.spawner import Daemons, Spawner
from fakecluster.errors import NotOnRealRay
from fakecluster.rayside.autoscaler.config import spec_of_autoscaling_cluster
from fakecluster.rayside.stand_ins import do_nothing
from fakecluster.rayside.takeover import auth
from fakecluster.sim.patching.undo import Patches
from fakecluster.spec.pools import HEAD_POOL, ClusterSpec, Pool

# With no address in its environment, Ray in a subprocess would join any cluster on the machine.
_NO_ADDRESS = "fakecluster-has-no-cluster-running"
_ADDED_POOL = "worker"


class Guard:
    """Owns the clusters of one backend, whoever started them."""

    def __init__(
        self, keeper: Keeper, metrics_port: int, report: Callable[[Exception], None]
    ) -> None:
        spawner = Spawner(keeper, bytecode.environment())
        self._site = Site(keeper.folder, spawner, metrics_port, report, on_stop=self._stopped)
        self.clusters: list[RealCluster] = []
        self._adopted: weakref.WeakKeyDictionary[Any, tuple[RealCluster, LocalMachine]]
        self._adopted = weakref.WeakKeyDictionary()

    def install(self, undo: Patches) -> None:
        patch = undo.attribute
        patch(autoscaler_constants, "AUTOSCALER_METRIC_PORT", self._site.metrics_port)
        patch(services, "ConsolePopen", self._site.spawner.popen)
        patch(services, "find_gcs_addresses", _finder(self.clusters))
        patch(ray_constants, "ENABLE_RAY_CLUSTER", False)  # in case Ray was imported before us
        patch(ray_constants, "RAY_ADDRESS_ENVIRONMENT_VARIABLE", "RAY_ADDRESS")
        patch(usage_lib, "record_hardware_usage", do_nothing)
        patch(Node, "start_api_server", nodes.start_dashboard_if_asked)
        patch(Node, "__init__", self._adopting(Node.__init__))
        patch(Node, "kill_all_processes", self._releasing(Node.kill_all_processes))
        patch(dashboard_utils, "ray_address_to_api_server_url", _needing_extra())
        for name, method in self._autoscaling_cluster_methods().items():
            patch(cluster_utils.AutoscalingCluster, name, method)
        auth.switch_off(undo, is_real=True)
        self._announce()
        undo.callback(self._stop_all)

    def start(self, spec: ClusterSpec, env: Mapping[str, str] | None = None) -> RealCluster:
        cluster = RealCluster(spec, self._site)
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

    def _stop_all(self) -> None:
        with contextlib.ExitStack() as stops:
            stops.callback(self._site.spawner.kill, self._site.spawner.strays)
            for cluster in self.clusters:
                stops.callback(cluster.stop)

    def _announce(self) -> None:
        """Point "auto" at the newest cluster, here and in subprocesses."""
        os.environ["RAY_ADDRESS"] = self.clusters[-1].address if self.clusters else _NO_ADDRESS
        # In this process a bare ray.init() must still start a cluster, so hide the placeholder.
        ray_constants.RAY_ADDRESS_ENVIRONMENT_VARIABLE = (
            "RAY_ADDRESS" if self.clusters else "FAKECLUSTER_UNSET_ADDRESS"
        )

    def _adopting(self, initialize: Callable[..., None]) -> Callable[..., None]:
        def __init__(node: Any, ray_params: Any, head: bool = False, **options: Any) -> None:
            if isinstance(node, nodes.PoolNode) or options.get("connect_only"):
                return initialize(node, ray_params, head, **options)
            _confine(ray_params)
            daemons = Daemons(serves_jobs=bool(head and ray_params.include_dashboard))
            options |= {"shutdown_at_exit": False, "spawn_reaper": False}  # the keeper's job
            try:
                with self._site.spawner.collecting(daemons):
                    initialize(node, ray_params, head, **options)
            except BaseException:
                self._site.spawner.kill(daemons)
                raise
            self._adopt(node, daemons)

        return __init__

    def _adopt(self, node: Any, daemons: Daemons) -> None:
        pool = HEAD_POOL if node.head else _ADDED_POOL
        machine = LocalMachine(node.node_id, pool, is_head=node.head, daemons=daemons, booted=True)
        if node.head:
            resources = node.get_resource_and_label_spec().to_resource_dict()
            spec = ClusterSpec(head=Pool.from_ray(pool, resources, max_workers=0), autoscaler=None)
            cluster = RealCluster(spec, self._site)
            self._enrol(cluster, lambda: cluster.adopt(node, machine))
            self._adopted[node] = (cluster, machine)
            return
        for cluster in self.clusters:
            if cluster.address == node.gcs_address:
                self._adopted[node] = (cluster, cluster.machines.add(machine))
                cluster.host.observe()

    def _releasing(self, kill_all_processes: Callable[..., None]) -> Callable[..., None]:
        def release(node: Any, *args: Any, **options: Any) -> None:
            cluster, machine = self._adopted.pop(node, (None, None))
            if cluster and node.head:
                cluster.stop()
                return kill_all_processes(node, check_alive=False)
            kill_all_processes(node, *args, **options)
            if cluster and machine:
                cluster.host.observe()
                cluster.host.power_off(machine)

        return release

    def _autoscaling_cluster_methods(self) -> dict[str, Callable[..., None]]:
        def __init__(
            owner: Any,
            head_resources: Any,
            worker_node_types: Any,
            autoscaler_v2: bool = False,
            enable_token_auth: bool = False,
            **config: Any,
        ) -> None:
            owner._arguments = (head_resources, worker_node_types, autoscaler_v2, config)
            owner._cluster = None

        def start(owner: Any, _system_config: Any = None, override_env: Any = None) -> None:
            head, workers, v2, config = owner._arguments
            spec = spec_of_autoscaling_cluster(
                head, workers, v2, config, _system_config, override_env
            )
            self._stop_all()  # as its `ray stop` would, but to this test's clusters only
            owner._cluster = self.start(spec, override_env)
            # Ray's own takes so long that its tests count on these being up.
            owner._cluster.wait_for_min_workers()

        def shutdown(owner: Any) -> None:
            if owner._cluster:
                owner._cluster.stop()

        return {"__init__": __init__, "start": start, "shutdown": shutdown}


def _confine(ray_params: Any) -> None:
    nodes.refuse_tpus(ray_params.resources, "The node")
    if ray_params.node_ip_address not in (None, loopback.HOST, "localhost"):
        raise NotOnRealRay(
            f"A node at {ray_params.node_ip_address} would listen on every interface.\n"
            f"  The real backend runs all nodes on {loopback.HOST}."
        )
    ray_params.node_ip_address = loopback.HOST
    ray_params.dashboard_agent_listen_port = 0


def _finder(clusters: list[RealCluster]) -> Callable[[], set[str]]:
    """A finder of our own clusters. Ray's reads the command line of every process there is."""

    def find_gcs_addresses() -> set[str]:
        return {cluster.address for cluster in clusters}

    vars(find_gcs_addresses)["cache_clear"] = do_nothing
    return find_gcs_addresses


def _needing_extra() -> Callable[[str | None], str]:
    look_up = dashboard_utils.ray_address_to_api_server_url

    def ray_address_to_api_server_url(address: str | None) -> str:
        if utils.get_dashboard_dependency_error():
            raise NotOnRealRay(
                "On real Ray the state API needs Ray's dashboard packages.\n"
                '  Run: pip install "ray[default]"'
            )
        return str(look_up(address))

    return ray_address_to_api_server_url
