"""Stands in for `ray._private.node.Node`, which `ray.init()` and `Cluster.add_node()` start."""

from __future__ import annotations

import os
import types
from typing import TYPE_CHECKING, Any

from fakecluster.rayside import raylets
from fakecluster.rayside.ducks import Duck
from fakecluster.rayside.gcs import GcsClient
from fakecluster.rayside.reports import SESSION_NAME
from fakecluster.spec.pools import HEAD_POOL, ClusterSpec, Pool
from fakecluster.world import nodes

if TYPE_CHECKING:
    from fakecluster.rayside.host import Host
    from fakecluster.rayside.session import Session


def start_node(host: Host, params: Any, head: bool, connect_only: bool) -> Node:
    if connect_only:
        session = host.running_session()
        return Node(host, session, session.world.head, owned=False)
    asked = {
        "CPU": os.cpu_count() if params.num_cpus is None else params.num_cpus,
        "GPU": params.num_gpus,
        "memory": params.memory,
        nodes.OBJECT_STORE: params.object_store_memory,
        **(params.resources or {}),
    }
    resources = {name: amount for name, amount in asked.items() if amount is not None}
    labels = params.labels or {}
    if head:
        pool = Pool.from_ray(HEAD_POOL, resources, labels=labels, max_workers=0)
        spec = ClusterSpec(head=pool, autoscaler=None, system_config=params._system_config or {})
        session = host.start(spec, host.settings.seed)
        node = session.world.head
    else:
        session = host.running_session()
        node = session.world.cloud.add("worker", resources, labels).node
    node.ray_name = params.node_name or node.ip
    session.runtime.workers.node_env_vars[node] = params.env_vars or {}
    return Node(host, session, node, owned=True)


class Node(Duck):
    """`owned`: killing its processes ends the node, rather than only a driver's view of it."""

    webui_url = redis_address = None
    session_name = SESSION_NAME

    def __init__(self, host: Host, session: Session, node: nodes.Node, owned: bool) -> None:
        self._host = host
        self._session = session
        self._node = node
        self._owned = owned
        self.node_id = self.unique_id = node.id
        self.node_ip_address = node.ip
        self.node_labels = node.labels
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
            "webui_url": None,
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

    def get_gcs_client(self) -> GcsClient:
        return GcsClient(self._session)

    def is_head(self) -> bool:
        return self._owned and self._node.is_head

    def any_processes_alive(self) -> bool:
        return self._node.alive and not self._session.world.stopped

    remaining_processes_alive = any_processes_alive

    def destroy_external_storage(self) -> None:
        """Nothing is ever spilled."""

    def kill_all_processes(self, allow_graceful: bool = False, **_: object) -> None:
        if self._owned and not self._session.world.stopped:
            raylets.end(self._host, self._node, allow_graceful)

    def kill_raylet(self, check_alive: bool = True) -> None:
        self.kill_all_processes()
