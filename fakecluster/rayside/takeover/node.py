"""Stands in for `ray._private.node.Node`, which `ray.init()` and `Cluster.add_node()` start."""

from __future__ import annotations

import dataclasses
import functools
import os
import pathlib
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import yaml
from ray._private.parameter import RayParams
from ray._private.resource_and_label_spec import ResourceAndLabelSpec

from fakecluster.rayside import settings
from fakecluster.rayside.autoscaler.config import spec_of_autoscaling_cluster
from fakecluster.rayside.autoscaler.monitored_session import MonitoredSession
from fakecluster.rayside.core import addresses
from fakecluster.rayside.core.gcs import GcsClient
from fakecluster.rayside.core.reports import SESSION_NAME
from fakecluster.rayside.core.session import Origin
from fakecluster.rayside.libraries.network import Network
from fakecluster.rayside.stand_ins import StandIn
from fakecluster.rayside.takeover import autoscaling_cluster, raylets
from fakecluster.sim.runtime import devices
from fakecluster.sim.world import nodes
from fakecluster.sim.world.cloud import HEAD_IP
from fakecluster.spec import system
from fakecluster.spec.pools import (
    HEAD_POOL,
    MIN_STORE_BYTES,
    ClusterSpec,
    Pool,
    default_store_bytes,
)

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host


# About what a real raylet takes, so that work submitted before has been placed by then.
_START_S = 1.0


def start_node(host: Host, params: Any, head: bool, connect_only: bool) -> Node:
    if connect_only:
        session = host.running_session()
        return Node(host, session, session.world.head, owned=False)
    variables = params.env_vars or {}
    resources = _resources(params)
    if "memory" in resources:  # the store is a share of the machine, whatever `memory` says
        resources.setdefault(nodes.OBJECT_STORE, default_store_bytes(nodes.DEFAULT_MEMORY_BYTES))
    labels = {
        **settings.default_labels(has_tpus="TPU" in resources),
        **(params.labels or {}),
        **ResourceAndLabelSpec._load_env_labels(),
    }

    def identify(node: nodes.Node) -> None:
        node.ray_name = params.node_name or node.ip
        _identify(node, {**os.environ, **variables})

    if head:
        spec, origin = _cluster_of(params, resources, labels)
        if spec.autoscaler is None:  # an autoscaler knows the head by the names that we give it
            origin = origin._replace(identify_head=identify)
        session = host.start(spec, host.settings.seed, origin)
        node = session.world.head
        Network.current.place_dashboard(params.include_dashboard, params.dashboard_port)
    else:
        host.kernel.round_trip(_START_S)
        session = host.running_session()
        named = variables.get("RAY_NODE_TYPE_NAME")
        pool = next((p.name for p in session.world.spec.pools if p.name == named), "worker")
        machine = session.world.cloud.create(pool, resources, labels, _own_ip(params))
        identify(node := machine.node)
        session.world.cloud.join(machine)
    session.runtime.workers.node_env_vars[node] = {**_inherited(host, resources), **variables}
    return Node(host, session, node, owned=True)


def _own_ip(params: Any) -> str:
    """A worker may choose among the loopback addresses. The head's is only Ray's default."""
    ip = params.node_ip_address or ""
    return ip if ip.startswith("127.") and ip != HEAD_IP else ""


def resources_of_init(options: Mapping[str, Any]) -> dict[str, float]:
    """What a node gets from these keywords of `ray.init`. Raises as Ray does if they are wrong."""
    names = ("num_cpus", "num_gpus", "resources", "object_store_memory", "_memory")
    return _resources(RayParams(**{name.lstrip("_"): options.get(name) for name in names}))


def _resources(params: Any) -> dict[str, float]:
    asked = {
        "CPU": os.cpu_count() if params.num_cpus is None else params.num_cpus,
        "GPU": params.num_gpus,
        "memory": params.memory,
        nodes.OBJECT_STORE: params.object_store_memory,
        **(params.resources or {}),
        **ResourceAndLabelSpec._load_env_resources(),
    }
    resources = {name: amount for name, amount in asked.items() if amount is not None}
    if nodes.HEAD_RESOURCE in resources:
        raise ValueError(f"{nodes.HEAD_RESOURCE} is a reserved resource name.")
    for name, amount in resources.items():
        if name not in ("memory", nodes.OBJECT_STORE) and (amount < 0 or amount % 1):
            rule = "be nonnegative" if amount < 0 else "all be whole numbers"
            raise ValueError(f"Resource quantities must {rule}, but {name} is {amount}.")
    store_bytes = params.object_store_memory
    if store_bytes is not None and store_bytes < MIN_STORE_BYTES:
        raise ValueError(
            f"Attempting to cap object store memory usage at {int(store_bytes)} bytes, but the "
            f"minimum allowed is {MIN_STORE_BYTES} bytes."
        )
    return resources


def _identify(node: nodes.Node, variables: Mapping[str, str]) -> None:
    """What a raylet reads of itself from its environment."""
    node.instance_id = variables.get("RAY_CLOUD_INSTANCE_ID", "")
    node.type_name = variables.get("RAY_NODE_TYPE_NAME", "")
    node.instance_type = variables.get("RAY_CLOUD_INSTANCE_TYPE_NAME", "")
    node.own_settings = system.of_a_node(variables)
    node.set_id(variables.get("RAY_OVERRIDE_NODE_ID_FOR_TESTING") or node.id)


def _inherited(host: Host, resources: Mapping[str, float]) -> dict[str, str]:
    """All the environment of a `ray start`; otherwise only the names of this node's devices.

    Where this machine names too few, real Ray would not start. A simulated node numbers its own.
    """
    variables = {} if host.kernel.on_strand() else dict(os.environ)
    for resource, names in devices.names_in(os.environ).items():
        variables.pop(devices.VARIABLES[resource], None)
        if len(names) >= resources.get(resource, 0):
            variables[devices.VARIABLES[resource]] = ",".join(names)
    return variables


def _cluster_of(
    params: Any, resources: Mapping[str, float], labels: Mapping[str, str]
) -> tuple[ClusterSpec, Origin]:
    system_config = params._system_config or {}
    if not params.autoscaling_config:
        pool = Pool.from_ray(HEAD_POOL, resources, labels=labels, max_workers=0)
        spec = ClusterSpec(head=pool, autoscaler=None, system_config=system_config)
        return spec, Origin(gcs_port=params.gcs_server_port)
    path = pathlib.Path(params.autoscaling_config).expanduser().absolute()
    parse = functools.lru_cache(maxsize=1)(yaml.safe_load)  # Ray reads the file at every tick
    config = parse(path.read_bytes())
    is_v2 = autoscaling_cluster.wants_v2(os.environ, system_config)
    interval = os.environ.get("AUTOSCALER_UPDATE_INTERVAL_S", "5")
    spec = spec_of_autoscaling_cluster(
        resources,
        config["available_node_types"],
        is_v2,
        {"idle_timeout_minutes": 5, **config},
        system_config,
        {"AUTOSCALER_UPDATE_INTERVAL_S": interval},
    )
    spec = dataclasses.replace(spec, head=dataclasses.replace(spec.head, labels=labels))
    origin = autoscaling_cluster.origin_of(lambda: parse(path.read_bytes()), {})
    return autoscaling_cluster.with_boot_times(spec), origin._replace(
        gcs_port=params.gcs_server_port
    )


class Node(StandIn):
    """Ray's Node. Killing an `owned` one ends the node, and not only a driver's view of it."""

    redis_address = None
    webui_url = addresses.DASHBOARD
    dashboard_agent_listen_port = 3  # nothing listens there either
    session_name = SESSION_NAME
    max_bytes = backup_count = 0  # log files do not rotate

    def __init__(
        self, host: Host, session: MonitoredSession, node: nodes.Node, owned: bool
    ) -> None:
        self._host = host
        self._session = session
        self._node = node
        self._owned = owned
        self.node_id = self.unique_id = node.id
        self.node_ip_address = node.ip
        self.node_manager_port = addresses.raylet_port(node)
        self.node_labels = node.labels
        system_config = session.world.spec.system_config
        self._ray_params = types.SimpleNamespace(temp_dir=None, _system_config=system_config)
        self.head = self.is_head()
        self.address = self.gcs_address = session.address
        self.cluster_id = session.cluster_id
        self.temp_dir = host.folder
        self.raylet_socket_name = self._raylet_socket_name = f"raylet-{node.name}"
        self.plasma_store_socket_name = f"plasma-{node.name}"

    @property
    def address_info(self) -> dict[str, Any]:
        return {
            "node_ip_address": self.node_ip_address,
            "address": self.address,
            "gcs_address": self.address,
            "redis_address": None,
            "webui_url": self.webui_url,
            "session_dir": self.temp_dir,
            "object_store_address": self.plasma_store_socket_name,
            "raylet_socket_name": self.raylet_socket_name,
        }

    @property
    def all_processes(self) -> dict[str, list[Any]]:
        raylet = raylets.RayletProcess(self._host, self._node)
        return {"raylet": [types.SimpleNamespace(process=raylet)]}

    def get_session_dir_path(self) -> str:
        return self.temp_dir

    get_temp_dir_path = get_session_dir_path

    def get_logs_dir_path(self) -> str:
        return self._session.logs_folder

    def get_gcs_client(self) -> GcsClient:
        return GcsClient(self._session)

    def is_head(self) -> bool:
        return self._owned and self._node.is_head

    def any_processes_alive(self) -> bool:
        return (self._node.has_raylet or self.is_head()) and not self._session.world.stopped

    remaining_processes_alive = any_processes_alive

    def check_version_info(self) -> None:
        """Every simulated node runs the one Ray that is installed."""

    def destroy_external_storage(self) -> None:
        """Do nothing: a spilled object is written to no file."""

    def kill_all_processes(
        self, check_alive: bool = True, allow_graceful: bool = False, wait: bool = False
    ) -> None:
        if self.is_head():
            self._host.stop(self._session)
        else:
            self._end_raylet(allow_graceful)

    def kill_raylet(self, check_alive: bool = True) -> None:
        self._end_raylet(graceful=False)

    def _end_raylet(self, graceful: bool) -> None:
        if self._owned and not self._session.world.stopped:
            raylets.end(self._host, self._node, graceful)
