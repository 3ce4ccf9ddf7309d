"""A RayCluster and its pods at one moment, and what the autoscaler has written to them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fakecluster.errors import unknown_name


@dataclass(frozen=True)
class PodInfo:
    """A pod. `cpus` and `memory` are what its Ray container has now, or None if it states none."""

    name: str
    group: str
    phase: str  # Pending, Running, Failed or Terminating
    restarts: int
    cpus: float | None
    memory: int | None
    resize: str  # of a resize that has not ended: Deferred, Infeasible, InProgress or Error
    annotations: Mapping[str, str]


@dataclass(frozen=True)
class ApiWrite:
    """A PATCH or a DELETE of the autoscaler's, and the HTTP status that it was given."""

    time_s: float
    method: str
    path: str
    body: Any
    status: int | None  # None: the answer never came


@dataclass(frozen=True)
class KubernetesView:
    """Copies: changing them changes nothing in the cluster."""

    ray_cluster: Mapping[str, Any]
    pods: tuple[PodInfo, ...]  # the head first, then oldest first
    writes: tuple[ApiWrite, ...]

    def group(self, name: str) -> Mapping[str, Any]:
        """A worker group's entry in the RayCluster, with the `replicas` that it has now."""
        groups = {each["groupName"]: each for each in self.ray_cluster["spec"]["workerGroupSpecs"]}
        if name not in groups:
            raise unknown_name("group", name, groups)
        entry: Mapping[str, Any] = groups[name]
        return entry

    def pod(self, name: str) -> PodInfo:
        pods = {pod.name: pod for pod in self.pods}
        if name not in pods:
            raise unknown_name("pod", name, pods)
        return pods[name]
