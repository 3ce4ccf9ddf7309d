"""As much of a Kubernetes API server as Ray's autoscaler uses: one RayCluster, and its pods."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fakecluster.errors import NotSimulated
from fakecluster.sim.world.cloud import Machine
from fakecluster.spec.pools import Pool

Manifest = dict[str, Any]
_PATCHABLE = ("replicas", "scaleStrategy")


@dataclass(eq=False)
class Pod:
    """A pod, with the `pool` that it was made from. It is Pending until it has a `machine`."""

    name: str
    pool: Pool
    replica: str  # the hosts of one replica share this
    host_index: int = 0
    machine: Machine | None = None
    terminating: bool = False

    def manifest(self) -> Manifest:
        is_head = self.machine is not None and self.machine.node.is_head
        labels = {
            "ray.io/node-type": "head" if is_head else "worker",
            "ray.io/group": self.pool.name,
        }
        if "TPU" in self.pool.resources:  # GKE's TPU webhook adds it, not the operator
            labels["replicaIndex"] = self.replica
        metadata: Manifest = {"name": self.name, "labels": labels}
        if self.terminating:
            metadata["deletionTimestamp"] = "set"  # Ray asks only whether there is one
        status: Manifest = {"phase": "Pending"}
        if self.machine is not None:
            runs = self.machine.joined or is_head
            status = {
                "phase": "Running" if runs else "Pending",
                "podIP": self.machine.node.ip,
                "containerStatuses": [{"state": {"running" if runs else "waiting": {}}}],
            }
        return {"metadata": metadata, "status": status}


class ApiServer:
    """Kubernetes in memory, with the `get`, `patch` and `delete` of Ray's client."""

    def __init__(self, ray_cluster: Manifest, on_edit: Callable[[], None]) -> None:
        self.ray_cluster = copy.deepcopy(ray_cluster)
        self.pods: dict[str, Pod] = {}  # by name, oldest first
        self.patches = 0  # received so far, whether or not they changed anything
        self._applied = ray_cluster
        self._on_edit = on_edit
        self._path = f"rayclusters/{ray_cluster['metadata']['name']}"

    @property
    def groups(self) -> dict[str, Manifest]:
        return _groups(self.ray_cluster)

    def get(self, path: str) -> Manifest:
        if path == self._path:
            copied: Manifest = json.loads(json.dumps(self.ray_cluster))
            return copied
        if not path.startswith("pods?"):
            raise _unknown_request("GET", path)
        items = [pod.manifest() for pod in self.pods.values()]
        return {"metadata": {"resourceVersion": "0"}, "items": items}

    def patch(
        self, path: str, payload: Sequence[Mapping[str, Any]], content_type: str = ""
    ) -> Manifest:
        if path != self._path or isinstance(payload, Mapping):
            raise _unknown_request("PATCH", path)
        self.patches += 1
        names = list(self.groups)
        for operation in payload:
            index, _, key = operation["path"].removeprefix("/spec/workerGroupSpecs/").partition("/")
            if operation["op"] != "replace" or key not in _PATCHABLE:
                raise _unknown_request("PATCH", f"{path}{operation['path']}")
            self.edit(names[int(index)], key, copy.deepcopy(operation["value"]))
        return self.get(path)

    def delete(self, path: str) -> Manifest:
        raise _unknown_request("DELETE", path)

    def edit(self, group: str, key: str, value: object) -> None:
        if self.groups[group][key] != value:
            self.groups[group][key] = value
            self._on_edit()

    def apply(self, ray_cluster: Manifest) -> None:
        """Take an edited manifest. What the autoscaler wrote stays, unless the edit is to that."""
        live, before = self.groups, _groups(self._applied)
        self._applied, self.ray_cluster = ray_cluster, copy.deepcopy(ray_cluster)
        for name, group in self.groups.items():
            for key in _PATCHABLE:
                if name in before and group[key] == before[name][key]:
                    group[key] = live[name][key]


def _groups(ray_cluster: Manifest) -> dict[str, Manifest]:
    return {group["groupName"]: group for group in ray_cluster["spec"]["workerGroupSpecs"]}


def _unknown_request(method: str, path: str) -> NotSimulated:
    return NotSimulated(f"The simulated Kubernetes API does not answer {method} {path}.")
