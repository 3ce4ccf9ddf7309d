"""Starts the Ray processes of one node, from inside this process."""

from __future__ import annotations

import os
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ray._private import ray_constants
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from ray.experimental import internal_kv

from fakecluster import loopback
from fakecluster.errors import NotOnRealRay
from fakecluster.spec.pools import ClusterSpec, Pool

_MEMORY_BYTES = 16 * 2**30  # only a number: the same as a simulated node has, on any host
_OBJECT_STORE_BYTES = 150 * 2**20  # as ray.cluster_utils.Cluster has it
_start_api_server = Node.start_api_server  # the guard turns the method off


def refuse_tpus(resources: Mapping[str, float] | None, owner: str) -> None:
    if (resources or {}).get("TPU"):
        raise NotOnRealRay(
            f"{owner} has a TPU resource, which makes real Ray ask a cloud metadata address.\n"
            "  Use the simulated backend, or give the resource another name."
        )


def check_spec(spec: ClusterSpec) -> None:
    """Refuse a cluster that has a node which real Ray cannot, or must not, start."""
    for pool in (spec.head, *spec.pools):
        refuse_tpus(pool.ray_resources, f'Pool "{pool.name}"')
        for name, amount in pool.ray_resources.items():
            if amount % 1:
                raise NotOnRealRay(
                    f'Pool "{pool.name}" has {amount:g} {name}, but real nodes hold whole '
                    "amounts only.\n  Use the simulated backend, or round the amount."
                )


def _default_labels(env: Mapping[str, str | None]) -> dict[str, str]:
    """The labels that `ray start` would derive, with `env` added to this process's environment.

    Ray's function reads os.environ, which nodes that boot together would share. So it runs with
    an `os` of its own. Given no accelerator manager, it probes no hardware and no cloud.
    """
    derive = ResourceAndLabelSpec._get_default_labels
    environ = {name: value for name, value in {**os.environ, **env}.items() if value is not None}
    scope = {**derive.__globals__, "os": types.SimpleNamespace(environ=environ)}
    return dict(types.FunctionType(derive.__code__, scope)(None))


def node_params(
    node_id: str, pool: Pool, folder: Path, env: Mapping[str, str | None]
) -> dict[str, Any]:
    """What the head and the workers of a pool have in common."""
    custom = {name: int(amount) for name, amount in pool.ray_resources.items()}
    return {
        "num_cpus": custom.pop("CPU", 0),
        "num_gpus": custom.pop("GPU", 0),
        "memory": custom.pop("memory", _MEMORY_BYTES),
        "object_store_memory": max(
            custom.pop("object_store_memory", _OBJECT_STORE_BYTES),
            ray_constants.OBJECT_STORE_MINIMUM_MEMORY_BYTES,
        ),
        "resources": custom,
        "labels": {**_default_labels(env), **pool.labels},
        "node_ip_address": loopback.HOST,
        # Ray names a socket by looking for a free name, so nodes that start together collide.
        "raylet_socket_name": str(folder / "sockets" / f"raylet-{node_id[:12]}"),
        "plasma_store_socket_name": str(folder / "sockets" / f"plasma-{node_id[:12]}"),
        "min_worker_port": 0,
        "max_worker_port": 0,
        "env_vars": {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": node_id},
    }


class PoolNode(Node):  # type: ignore[misc]
    """A node that has what its pool says, whatever hardware the host has.

    It calls `before_raylet` and `after_raylet` with itself. They may wait, or raise to give up.
    """

    cluster_id: Any
    _resource_and_label_spec: Any

    def __init__(
        self,
        params: Mapping[str, Any],
        *,
        head_node: PoolNode | None,
        before_raylet: Callable[[PoolNode], None] = lambda node: None,
        after_raylet: Callable[[PoolNode], None],
    ) -> None:
        self._head_node = head_node
        self._before_raylet = before_raylet
        self._after_raylet = after_raylet
        if head_node is not None:
            params = {
                **params,
                "gcs_address": head_node.gcs_address,
                "include_log_monitor": False,  # the head's reads every node's logs
                "webui": "",  # or Ray looks it up through the driver's client
                "dashboard_port": 0,
            }
        super().__init__(
            RayParams(**params), head=head_node is None, shutdown_at_exit=False, spawn_reaper=False
        )

    def start_ray_processes(self) -> None:
        self._before_raylet(self)
        super().start_ray_processes()
        self._after_raylet(self)

    def get_resource_and_label_spec(self) -> Any:
        if self._resource_and_label_spec is None:
            params = self._ray_params
            self._resource_and_label_spec = _DeclaredResources(
                num_cpus=params.num_cpus,
                num_gpus=params.num_gpus,
                memory=params.memory,
                object_store_memory=params.object_store_memory,
                resources=params.resources,
                labels=params.labels,
            ).resolve(is_head=self.head, node_ip_address=loopback.HOST)
        return self._resource_and_label_spec

    def _init_gcs_client(self) -> None:
        if self._head_node is None:
            super()._init_gcs_client()
        else:
            # Workers boot in the background, and must leave the driver's global client alone.
            self._gcs_client = self._head_node.get_gcs_client()
            self.cluster_id = self._head_node.cluster_id

    def _record_stats(self) -> None:
        """Usage statistics go through the driver's global client too."""


class _DeclaredResources(ResourceAndLabelSpec):  # type: ignore[misc]
    def _resolve_accelerator_resources(self, *_: object) -> None:
        pass

    def _resolve_labels(self, _accelerators: object) -> None:
        """`node_params` has merged the default labels, without those of the host's accelerators."""


def start_state_server(head_node: Any) -> None:
    head_node._ray_params.update(dashboard_host=loopback.HOST, dashboard_port=0)
    _start_api_server(head_node, include_dashboard=True, raise_on_failure=True)


def start_dashboard_if_asked(head_node: Any, *, include_dashboard: bool | None, **_: Any) -> None:
    if include_dashboard:
        start_state_server(head_node)


def start_monitor_again(head_node: Any) -> None:
    del head_node.all_processes["monitor"]
    internal_kv._initialize_internal_kv(head_node.get_gcs_client())  # Ray asks it: v1 or v2?
    head_node.start_monitor()


def daemon_pid(node: Any, kind: str) -> int | None:
    """The pid of a node's "raylet", "monitor" or "gcs_server", while that runs."""
    for started in node.all_processes.get(kind, ()):
        if started.process.poll() is None:
            return int(started.process.pid)
    return None


def require_daemon(node: Any, kind: str) -> None:
    """Raise, with the end of its logs, if a daemon has died."""
    if daemon_pid(node, kind) is None:
        logs = sorted(Path(node.get_logs_dir_path()).glob(f"{kind}*"), key=_modified_at)[-3:]
        tails = (log.read_text(errors="replace").splitlines()[-15:] for log in logs)
        raise RuntimeError(
            "\n".join([f"Real Ray's {kind} died.", *(line for tail in tails for line in tail)])
        )


def _modified_at(path: Path) -> float:
    return path.stat().st_mtime
